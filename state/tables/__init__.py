"""The kinds of table. Each lives in memory and knows how to save what has changed."""

from state.tables.base import Reach, Table
from state.tables.day_log import DayLog
from state.tables.document import Document
from state.tables.lists import UserLists
from state.tables.names import Names
from state.tables.rows import Rows, UserRows

__all__ = ["DayLog", "Document", "Names", "Reach", "Rows", "Table", "UserLists", "UserRows"]
