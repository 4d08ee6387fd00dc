"""Ways to put input through the decoders, and to look at what comes out."""

import json
import tempfile
from collections import defaultdict
from datetime import datetime

import numpy as np
import polars as pl

from stream.config import Config
from stream.decode.decoder import events_decoder
from stream.decode.json import JsonParser
from stream.files.intake import Intake
from tests.drive import NOW_US

EVENT = {"user": "u", "ts": "2026-03-02T08:15:00Z", "type": "gate"}


def us(text):
    """The instant of ISO text that has an offset."""
    return round(datetime.fromisoformat(text).timestamp() * 1e6)


def write(folder, name, content, encoding="utf-8"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
    return path


def encoded(message):
    return message if isinstance(message, bytes) else json.dumps(message).encode()


def decode(messages, timezone="UTC", **layout):
    """Decode messages, given as bytes or as JSON values, into lists of dicts by frame."""
    decoder = events_decoder(Config({"timezone": timezone, "input": layout}))
    origin = pl.Series(["topic"] * len(messages))
    parsed = JsonParser(decoder.fields).messages(
        [*map(encoded, messages)], origin, np.arange(len(messages))
    )
    return defaultdict(list, {k: v.to_dicts() for k, v in decoder.check(parsed, NOW_US).items()})


def read(*events, side=None, timezone="UTC", settings=None, **layout):
    """Read sources as a run does, into lists of dicts by frame."""
    config = Config({"timezone": timezone, "input": layout, **(settings or {})})
    found = defaultdict(list)
    with tempfile.TemporaryFile() as scratch:
        intake = Intake(events, side or {}, config, scratch, NOW_US, lambda *_: None)
        for frames in [*intake.others, *({"events": rows} for rows in intake.events(""))]:
            for name, rows in frames.items():
                found[name] += rows.to_dicts()
    assert intake.rows_read == sum(map(len, found.values()))
    return found


def pick(rows, *fields):
    return [row[fields[0]] if len(fields) == 1 else tuple(row[f] for f in fields) for row in rows]


def kinds(found):
    return [row["reason"].partition(":")[0] for row in found["rejected"]]
