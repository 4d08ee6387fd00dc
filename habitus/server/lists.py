"""Lists of users to act on, as JSON values or as CSV."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from starlette.responses import Response

Row = dict[str, Any]
RISK_COLUMNS = ("user", "task", "term", "day", "p_risk", "value", "low", "high", "label", "model")
OVERDUE_COLUMNS = ("user", "behavior", "rate", "silent_days", "due_days")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "'")


def csv_response(rows: Sequence[Row], columns: Sequence[str], name: str) -> Response:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns)
    writer.writerows([_inert(row.get(column)) for column in columns] for row in rows)
    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return Response(text.getvalue(), headers=headers, media_type="text/csv")


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
