"""Handing output records to subscribers, without ever waiting for one."""

import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

Records = pl.DataFrame | list[bytes]
"""Rows that are yet to be encoded, or JSON documents."""

MOST_WAITING = 200_000
"""Past this many records, a subscriber loses the oldest. The newest batch is always kept whole."""


class Subscription:
    """The records that one subscriber has yet to take."""

    def __init__(self) -> None:
        self.ended = False
        """No more records will come."""
        self._lock = threading.Lock()
        self._batches: deque[Records] = deque()
        self._waiting = self._missed = 0

    def offer(self, records: Records) -> None:
        with self._lock:
            self._batches.append(records)
            self._waiting += len(records)
            while self._waiting > MOST_WAITING and len(self._batches) > 1:
                dropped = len(self._batches.popleft())
                self._waiting -= dropped
                self._missed += dropped

    def take(self, most: int) -> tuple[int, Records]:
        """Return how many records were dropped since the last call, and those that follow them."""
        with self._lock:
            missed, self._missed = self._missed, 0
            batch = self._batches.popleft() if self._batches else []
            if len(batch) > most:
                self._batches.appendleft(batch[most:])
            self._waiting -= min(len(batch), most)
            return missed, batch[:most]


class Broadcast:
    """The subscriptions to every output. Publishing copies and encodes nothing."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._subscriptions: dict[str, list[Subscription]] = defaultdict(list)

    @contextmanager
    def subscribe(self, name: str) -> Iterator[Subscription]:
        subscription = Subscription()
        with self._lock:
            self._subscriptions[name].append(subscription)
        try:
            yield subscription
        finally:
            with self._lock:
                self._subscriptions[name].remove(subscription)

    def subscribers(self, name: str | None = None) -> list[Subscription]:
        """List the subscriptions to one output, or to any."""
        with self._lock:
            return [
                s for key, each in self._subscriptions.items() for s in each if name in (key, None)
            ]

    def publish(self, name: str, records: Records) -> None:
        for subscription in self.subscribers(name):
            subscription.offer(records)

    def end(self, name: str | None = None) -> None:
        for subscription in self.subscribers(name):
            subscription.ended = True


def json_lines(records: Records) -> list[bytes]:
    if isinstance(records, pl.DataFrame):
        return records.write_ndjson().encode().splitlines()
    return records
