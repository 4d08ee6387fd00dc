"""A small simulated campus as state, with the last term's outcomes withheld."""

import tomllib

import polars as pl

import habitus

QUICK = {"members": 2, "max_epochs": 2}
LAST = "term-3"


def settings_of(campus):
    settings = tomllib.loads(campus.config) | {"operators": ["features", "friendship"]}
    for task in settings["tasks"].values():
        task["training"] = QUICK
    return settings


def build(campus, folder, **changed):
    """Run the campus into `folder`. `changed` replaces its events, settings or side tables."""
    inputs = {
        "events": campus.events(),
        "config": settings_of(campus),
        "outcomes": campus.outcomes.filter(pl.col("term") != LAST),
        **{name: getattr(campus, name) for name in ("profiles", "context", "friends")},
    }
    return habitus.run(**inputs | changed, state=folder, final=True)
