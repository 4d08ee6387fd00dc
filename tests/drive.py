"""The real engine, driven by hand: events in arrival order, with restarts where a test wants."""

import json
from collections import defaultdict

import numpy as np
import polars as pl

from state.embedded import EmbeddedStore
from stream.config import Config
from stream.decode.decoder import events_decoder, side_decoders
from stream.decode.json import JsonParser
from stream.engine.reader import Reader
from stream.files.runner import file_record
from stream.lookup import describe_user

NOW_US = 1_790_000_000_000_000  # September 2026. Later events are rejected.


class Drive:
    """Both readers on one source that delivers events in the order given, unsorted.

    `config` is a dict of settings. `folder` (pytest's tmp_path) is needed for `restart` and
    `describe`. A day closes once an event passes its end by `lateness`; events of closed days
    are late.
    """

    def __init__(self, config=None, folder=None):
        self.config = Config(config or {})
        self.store = EmbeddedStore(folder / "state.sqlite") if folder else None
        self.readers = {name: Reader(name, self.config, self.store) for name in self.config.readers}
        self._outputs = defaultdict(list)

    def feed(self, events, batch_size=None):
        """Deliver event dicts (`ts` as ISO text or epoch seconds), then note the source's end.

        That note confirms the stream's first events, if there are two, and any leap of over two
        days that three events have made. Until then no day closes.
        """
        decoder, size = events_decoder(self.config), batch_size or max(len(events), 1)
        for start in range(0, len(events), size):
            self.apply(file_record(NOW_US, frames=frames(events[start : start + size], decoder)))
        return self.apply(file_record(NOW_US, at_end=True))

    def declare(self, friends):
        """Deliver dicts with `user`, `friend` and perhaps `since`."""
        decoder = side_decoders(self.config)["friends"]
        return self.apply(file_record(NOW_US, frames=frames(friends, decoder)))

    def finish(self):
        """Close every day up to the newest event's."""
        return self.apply(file_record(NOW_US, final=True))

    def apply(self, *records):
        for reader in self.readers.values():
            for name, rows in reader.apply(records):
                self._outputs[name].append(rows)
        return self

    def restart(self):
        """Commit, drop everything in memory, and load it again."""
        self.store.commit(*(reader.checkpoint() for reader in self.readers.values()))
        self.readers = {name: Reader(name, self.config, self.store) for name in self.config.readers}
        return self

    def describe(self, user):
        """Commit, and look a user up as `habitus user` does."""
        return describe_user(user, self.restart().store)

    def records(self, name):
        """Return all the records of an output so far, as dicts."""
        return [row for rows in self._outputs[name] for row in rows.to_dicts()]

    def operator(self, name):
        """Return a live operator. Its `world.users.find` and `.texts` translate user codes."""
        return next(r.operators[name] for r in self.readers.values() if name in r.operators)

    @property
    def ledger(self):
        return self.readers["daily"].ledger


def frames(rows, decoder, origin="test", first_offset=0, arrival_us=NOW_US):
    """Decode dicts as a router decodes messages."""
    messages = [json.dumps(row).encode() for row in rows]
    offsets = first_offset + np.arange(len(rows))
    parsed = JsonParser(decoder.fields).messages(messages, pl.Series([origin] * len(rows)), offsets)
    return decoder.check(parsed, arrival_us)
