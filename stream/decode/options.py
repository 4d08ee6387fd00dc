"""The `[input]` settings."""

import polars as pl

from operators.settings import Section


class Input(Section, frozen=True):
    """The column or JSON key that holds each field of an event."""

    user: str = "user"
    ts: str = "ts"
    type: str = "type"
    object: str = "object"
    value: str = "value"
    session: str = "session"
    id: str = "id"
    ts_format: str | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding)
        except LookupError:
            raise ValueError(f"encoding: no such encoding: {self.encoding!r}") from None
        if self.ts_format is not None:
            try:
                pl.Series([""]).str.to_datetime(self.ts_format, strict=False)
            except pl.exceptions.PolarsError as error:
                raise ValueError(f"ts_format: {str(error).splitlines()[0]}") from None
