"""Failures that the user can act on. They live on the lowest floor so that all can raise them."""


class HabitusError(Exception):
    """A failure whose message is one line that names the cause."""


class SettingsError(HabitusError):
    """A setting is wrong. The message names its key."""


class InputError(HabitusError):
    """A whole file or frame cannot be used. Single bad rows go to `rejected` instead."""


class UnavailableError(HabitusError):
    """A server does not answer, or cannot take writes for now."""


class StateError(HabitusError):
    """The stored state cannot be used as asked."""


class MissingExtraError(HabitusError):
    """The train extra is not installed. Habitus is not on PyPI, so the advice names the clone."""

    def __init__(self, work: str) -> None:
        super().__init__(f"{work} needs the train extra: in the clone, run pip install '.[train]'")


class FencedError(StateError):
    """A commit was refused, because the store does not hold the commit that it builds on."""

    def __init__(self, scope: str) -> None:
        super().__init__(f"the {scope} state was changed by another process, or lost a commit")
