"""Taking each source offset once, however often routers have journalled it."""

import msgspec
import numpy as np
import polars as pl

from state.scope import Scope
from state.tables import Document
from stream.decode.parsed import places
from stream.journal import Record, Span
from stream.rejections import rejections

_GAP = "lost: offsets {} to {} were deleted or skipped before being read"
_REWOUND = "lost: the broker dropped messages; any that took their offsets before this were missed"


class _Progress(msgspec.Struct):
    next_offsets: dict[str, int] = {}
    rewinds: dict[str, int | None] = {}
    """Each lane's last `rewound_from`, which routers repeat."""
    finals: list[dict[str, int]] = []
    """Requests for a final close that wait for their offsets."""


class Offsets:
    def __init__(self, scope: Scope) -> None:
        self._progress = scope.add(Document("gate.offsets", _Progress()))

    def take(self, record: Record) -> Record:
        """Return what is new in a record, with `final` set only if a final close is due now."""
        progress = self._progress.value
        events, frames = record.events, dict(record.frames)
        for span in record.spans:
            expected = progress.next_offsets.get(span.lane, span.start)
            if span.rewound_from not in (None, progress.rewinds.get(span.lane)):
                progress.rewinds[span.lane], expected = span.rewound_from, span.start
                _report(frames, span, span.start, _REWOUND)
            elif span.start < expected:  # A retry, a restart or a zombie.
                is_new = (pl.col("origin") != span.origin) | (pl.col("offset") >= expected)
                frames = {name: rows.filter(is_new) for name, rows in frames.items()}
                is_old = events.comes_from(span.origin) & (events.numbers["offset"] < expected)
                events = events[~is_old]
            elif span.start > expected:  # Routers await each acknowledgement: none will fill it.
                _report(frames, span, expected, _GAP.format(expected, span.start - 1))
            progress.next_offsets[span.lane] = max(expected, span.end)

        asked = progress.finals + ([] if record.final is None else [record.final])
        progress.finals = [
            final
            for final in asked
            if any(progress.next_offsets.get(lane, 0) < end for lane, end in final.items())
        ]
        return msgspec.structs.replace(
            record,
            events=events,
            frames={name: rows for name, rows in frames.items() if len(rows)},
            final={} if len(progress.finals) < len(asked) else None,
        )


def _report(frames: dict[str, pl.DataFrame], span: Span, offset: int, reason: str) -> None:
    lost = rejections(places(span.origin, np.array([offset])), pl.lit(reason), pl.Series([""]))
    frames["rejected"] = pl.concat([lost, frames["rejected"]]) if "rejected" in frames else lost
