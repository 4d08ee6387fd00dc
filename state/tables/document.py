"""A small structured value."""

from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import msgspec

from state.store import Changes, Entries, Wanted
from state.tables.base import Reach, Table

Value = TypeVar("Value", bound=msgspec.Struct)


class Document(Table, Generic[Value]):
    """One struct of finite numbers and texts, as `document.value`, stored whole at each commit."""

    def __init__(self, name: str, value: Value) -> None:
        super().__init__(name)
        self.value = value

    def wanted(self, outline: Any, reach: Reach) -> Wanted:
        return {}

    def load(self, outline: Any, found: Mapping[str, Entries]) -> None:
        self.value = msgspec.convert(outline, type(self.value), str_keys=True)

    def save(self, changes: Changes) -> Any:
        return msgspec.to_builtins(self.value, str_keys=True)
