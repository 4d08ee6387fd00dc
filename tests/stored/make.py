"""Store a small state of this version, from simulated data: `python -m tests.stored.make`.

Run it once for each release, and never change the folder of an earlier one. The folder also gets
the events that follow the state, and what one unbroken run made of them.
"""

import json
import shutil
from importlib.metadata import version
from pathlib import Path

import polars as pl

import habitus

DAY_LEVEL = ("features", "friendships", "activity", "rates")
_STUDENTS, _TERM_DAYS = 12, 14


def day_level(results):
    """Return each day-level output as JSON values, by id and version."""
    return {
        name: {
            f"{record['id']} v{record['version']}": record
            for record in map(json.loads, getattr(results, name).write_ndjson().splitlines())
        }
        for name in DAY_LEVEL
    }


def make(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    campus = habitus.simulate(_STUDENTS, _TERM_DAYS, terms=2)
    config = folder / "habitus.toml"
    # So few students give the automatic threshold too little to go on.
    config.write_text(campus.config.replace("[friendship]\n", "[friendship]\nthreshold = 10\n"))
    side = {name: getattr(campus, name) for name in ("profiles", "outcomes", "friends", "context")}
    *closed, open_day, next_day, last_day = campus.days()
    half = len(open_day) // 2
    first = pl.concat([*closed, open_day[:half]])
    rest = pl.concat([open_day[half:], next_day, last_day])

    results = habitus.run(first, config=config, state=folder / "state", **side)
    stored = day_level(results)
    unbroken = day_level(habitus.run([first, rest], config=config, **side))
    assert all(stored.values()), "an operator has published nothing, so its tables may be empty"
    user = next(iter(stored["friendships"].values()))["user"]
    expected = {
        "applied": results.summary.applied,
        "user": habitus.user(user, state=folder / "state"),
        "records": {
            name: {key: record for key, record in records.items() if key not in stored[name]}
            for name, records in unbroken.items()
        },
    }
    rest.write_csv(folder / "rest.csv", datetime_format="%FT%TZ")
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    make(Path(__file__).with_name(version("habitus")))
