"""Which event types make up which behaviour."""

from collections.abc import Iterable

from operators.settings import Settings


def behavior_types(settings: Settings, types: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Return the configured behaviours. If there are none, each of `types` is one."""
    return settings.behavior_types() or {name: (name,) for name in types}
