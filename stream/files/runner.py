"""The embedded runner: files through the same readers that workers run, in one process."""

import tempfile
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain

import polars as pl

from operators.days import day_text
from state.errors import StateError
from state.store import Store
from stream.config import Config
from stream.engine.ledger import Tally
from stream.engine.reader import Reader
from stream.files.intake import Intake, Progress
from stream.files.outputs import Sink
from stream.files.sources import Source
from stream.journal import Record, Span

_LANE = "files/0"
_RECORDS_AHEAD = 3  # How far one reader may run ahead of the other.


@dataclass(frozen=True)
class Summary(Tally):
    """What a run did."""

    records: dict[str, int]
    """The number of records published, by output."""
    open_day: str | None
    """The first day that has not closed."""
    seconds: float


def run(
    events: Sequence[Source],
    side: Mapping[str, Source],
    config: Config,
    sink: Sink,
    store: Store | None = None,
    *,
    final: bool = True,
    progress: Progress = lambda stage, share: None,
) -> Summary:
    """Run the sources. The state changes once, at the end, after the outputs are safe."""
    started = time.perf_counter()
    *live, daily = readers = [Reader(name, config, store) for name in config.readers]
    if any(reader.position.journal for reader in readers):
        raise StateError(
            "workers own this state, or a server does; use `habitus send`, or push over HTTP"
        )
    before = daily.ledger.tally()
    schemas = live[0].emits | daily.emits

    with tempfile.TemporaryFile() as scratch:
        now_us = time.time_ns() // 1000
        intake = Intake(events, side, config, scratch, now_us, progress)
        sink.open(schemas, parent=daily.world.scope.commit_id)
        published = _feed([live, [daily]], _records(intake, now_us, final), sink)
    sink.finish()
    if store is not None:
        store.commit(*(reader.checkpoint() for reader in readers))

    open_day = daily.ledger.open_day
    return Summary(
        **vars(daily.ledger.tally().since(before)),
        records={name: published[name] for name in schemas},
        open_day=day_text(open_day) if open_day else None,
        seconds=round(time.perf_counter() - started, 3),
    )


def file_record(
    arrival_us: int,
    frames: dict[str, pl.DataFrame] | None = None,
    *,
    at_end: bool = False,
    final: bool = False,
) -> Record:
    """Make a record of the one lane that all files share."""
    span = Span(_LANE, "", 0, 0, arrival_us if at_end else None)
    closing: dict[str, int] | None = {} if final else None
    return Record.holding(frames or {}, arrival_us=arrival_us, spans=(span,), final=closing)


def _records(intake: Intake, now_us: int, final: bool) -> Iterator[Record]:
    for frames in intake.others:
        yield file_record(now_us, frames=frames)
    for events in intake.events("Running"):
        yield file_record(now_us, frames={"events": events})
    yield file_record(now_us, at_end=True, final=final)


def _feed(
    groups: Sequence[Sequence[Reader]], records: Iterator[Record], sink: Sink
) -> Counter[str]:
    """Give each group of readers a thread, and count the records that they publish."""

    def apply(readers: Sequence[Reader], record: Record) -> Counter[str]:
        counts: Counter[str] = Counter()
        for name, rows in chain.from_iterable(reader.apply([record]) for reader in readers):
            sink.write(name, rows)
            counts[name] += len(rows)
        return counts

    published: Counter[str] = Counter()
    pending: deque[Future[Counter[str]]] = deque()
    with ExitStack() as stack:
        threads = [ThreadPoolExecutor(1) for _ in groups]
        for thread in threads:
            stack.callback(thread.shutdown, cancel_futures=True)
        for record in records:
            pending += (t.submit(apply, g, record) for t, g in zip(threads, groups, strict=True))
            while len(pending) > _RECORDS_AHEAD * len(groups):
                published += pending.popleft().result()
        return sum((future.result() for future in pending), published)
