"""How symbols are written in files."""

import json
import re
from collections.abc import Iterable

import polars as pl

# A separator anywhere, or a first character that begins a quoted symbol or a spreadsheet formula.
_NEEDS_QUOTES = re.compile(r'[ |.\x00-\x1f]|^["=+\-@\s]')
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def spell(symbols: Iterable[str]) -> pl.Series:
    """JSON-quote the symbols that could be misread."""
    spelled = [json.dumps(s, ensure_ascii=False) if _NEEDS_QUOTES.search(s) else s for s in symbols]
    return pl.Series(spelled, dtype=pl.String)


def xml_safe(text: str) -> str:
    """Spell out, as JSON would, the characters that XML 1.0 cannot hold even when escaped."""
    return _NOT_XML.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
