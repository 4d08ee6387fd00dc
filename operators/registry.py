"""Every operator, under the name that the `operators` setting gives it."""

from collections.abc import Sequence
from pkgutil import resolve_name

from operators.activity import Activity
from operators.attributes import Attributes
from operators.base import Operator
from operators.declared import Declared
from operators.features import Features
from operators.friendship import Friendship
from operators.rate import Rate
from operators.sequence import NextAction, Transitions
from operators.volume import Volume
from state.errors import SettingsError

# They run in this order, so each comes after those that it reads.
MODELS: dict[str, tuple[type[Operator], ...]] = {
    "features": (Features,),
    "sequence": (NextAction, Transitions),
    "friendship": (Friendship,),
    "activity": (Activity,),
    "rate": (Rate,),
}
ALWAYS: tuple[type[Operator], ...] = (Declared, Attributes, Volume)


def load_operators(listed: Sequence[str]) -> list[type[Operator]]:
    """Resolve the `operators` setting. A user's own, named `module:Class`, run last."""
    kinds = [*ALWAYS, *(kind for name in MODELS if name in listed for kind in MODELS[name])]
    for name in dict.fromkeys(listed):
        if name not in MODELS:
            kind = _import_operator(name)
            if any(kind.name == other.name or kind.emits.keys() & other.emits for other in kinds):
                raise SettingsError(f"operators: {name} has the name or an output of another")
            kinds.append(kind)
    return kinds


def _import_operator(name: str) -> type[Operator]:
    if ":" not in name:
        raise SettingsError(f"operators: {name!r} is not {', '.join(MODELS)} or a module:Class")
    try:
        kind = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingsError(f"operators: cannot import {name}: {error}") from error
    if not (isinstance(kind, type) and issubclass(kind, Operator) and hasattr(kind, "name")):
        raise SettingsError(f"operators: {name} is not a subclass of habitus.Operator with a name")
    return kind
