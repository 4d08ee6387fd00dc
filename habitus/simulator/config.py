"""The `habitus.toml` that describes a simulated campus to the engine."""

from habitus.simulator.calendar import TIMEZONE, Term

_TERM = """\
[[terms]]
name = "{name}"
start = {start}
end = {end}
"""

_CONFIG = """\
# Settings for a simulated campus. None of its students are real.
timezone = "{timezone}"

{terms}
[behaviors.library]
types = ["library_gate"]
features = ["count_by_hour"]
hours = [7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22]

[behaviors.dorm]
types = ["dorm"]
features = ["count_by_hour"]
hours = [12, 17, 18, 19, 20, 21, 22, 23]

[behaviors.canteen]
types = ["canteen"]
features = ["sum_by_slot"]
slots = ["00:00", "10:30", "15:00"]

[behaviors.store]
types = ["store"]
features = ["count", "sum"]

[behaviors.bathroom]
types = ["bathroom"]
features = ["count", "sum"]

[behaviors.recharge]
types = ["recharge"]
features = ["count", "sum"]

[behaviors.borrow]
types = ["borrow"]
features = ["count"]

[friendship]
types = ["library_gate", "canteen"]

[tasks.grade]
kind = "regression"
behaviors = ["library", "dorm"]
observe_days = {observe_days}
risk = {{ below = 60 }}

[tasks.books]
kind = "regression"
behaviors = ["library", "dorm", "borrow"]
observe_days = {observe_days}

[tasks.aid]
kind = "classification"
behaviors = ["canteen", "store", "bathroom", "recharge"]
observe_days = {observe_days}
risk = {{ label = "full" }}
"""


def config_text(terms: tuple[Term, ...]) -> str:
    """Return the settings; each task observes the first half of a term."""
    tables = (
        _TERM.format(name=term.name, start=term.days[0].date, end=term.days[-1].date)
        for term in terms
    )
    observe_days = max(1, len(terms[0].days) // 2)
    return _CONFIG.format(timezone=TIMEZONE, terms="\n".join(tables), observe_days=observe_days)
