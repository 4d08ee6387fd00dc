"""What every table can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from state.arrays import Array
from state.store import Changes, Entries, Wanted

Read = Callable[[Wanted], Mapping[str, Entries]]


@dataclass(frozen=True)
class Reach:
    """How much of the stored state to load. The default is what a reader needs to carry on."""

    user: int | None = None
    """Load only what describes this user. Such state must not be committed."""
    history: bool = False
    """Also load the days that are kept only for training."""
    documents_only: bool = False
    """Load nothing but the documents, which costs the same for state of any size."""

    @property
    def whole(self) -> bool:
        return self.user is None and not self.documents_only


class Table(ABC):
    """Named state. Users appear in it as their integer codes.

    A table's *outline* is a little JSON, such as its length, that says what the store holds.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.partial: Read | None = None
        """If only a part of the state has been loaded: a way to read more of it."""

    @abstractmethod
    def wanted(self, outline: Any, reach: Reach) -> Wanted:
        """Say which entries `load` needs."""

    @abstractmethod
    def load(self, outline: Any, found: Mapping[str, Entries]) -> None:
        """Fill this empty table."""

    @abstractmethod
    def save(self, changes: Changes) -> Any:
        """Add what has changed since the last save or load, and return the outline."""

    def recall(self, read: Read) -> None:  # noqa: B027
        """Bring into memory, until the next save, what is held in the store alone."""

    def fit_users(self, count: int) -> None:  # noqa: B027
        """Make room for the user codes below `count`."""

    def retire(self, users: Array) -> None:  # noqa: B027
        """Reset the live state of users who have been silent for long. Their history stays."""

    def forget(self, users: Array) -> None:
        """Remove all that is held about these users, so that their codes can be used again."""
        self.retire(users)

    def age(self, open_day: int, *, stored: bool) -> None:  # noqa: B027
        """Let go of what is too old. `stored` tells whether there is a store to keep history."""
