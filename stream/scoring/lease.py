"""The right to re-score a task periodically, which one process holds at a time."""

import threading
import time
import uuid
from contextlib import suppress
from typing import Self

import msgspec

from state.errors import HabitusError
from state.store import Changes, Store
from stream.scoring.shelf import Shelf

LEASE_S = 10.0


class _Claim(msgspec.Struct, frozen=True):
    holder: str = ""
    beat: int = 0


class Lease:
    """Within its context, a thread claims the lease and renews it.

    A claim lapses once a rival has seen it unchanged for `term_s`, so no clocks need agree.
    """

    def __init__(self, store: Store, task: str, term_s: float = LEASE_S) -> None:
        self._shelf, self._task, self._term_s = Shelf(store, "leases", _Claim), task, term_s
        self._id = uuid.uuid4().hex
        self._seen, self._seen_at = _Claim(), 0.0
        self._lock, self._leaving = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._keep_claiming, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        self._thread.join()
        with suppress(HabitusError):  # If the store is away, the claim lapses by itself.
            self._shelf.change(self._release)

    def claim(self) -> bool:
        """Take or renew the lease if nobody else holds it, and tell whether this process does."""
        with self._lock:
            return self._shelf.change(self._claim)

    def _keep_claiming(self) -> None:
        while not self._leaving.wait(self._term_s / 5):
            with suppress(HabitusError):  # The job's own next claim reports it.
                self.claim()

    def _claim(self, claims: dict[str, _Claim], _: Changes) -> bool:
        claim, now = claims.get(self._task, _Claim()), time.monotonic()
        if claim != self._seen:
            self._seen, self._seen_at = claim, now
        free = claim.holder in ("", self._id) or now - self._seen_at >= self._term_s
        if free:
            claims[self._task] = _Claim(self._id, claim.beat + 1)
        return free

    def _release(self, claims: dict[str, _Claim], _: Changes) -> None:
        if claims.get(self._task, _Claim()).holder == self._id:
            claims[self._task] = _Claim()
