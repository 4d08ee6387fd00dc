"""What the dashboard reads from the state, besides a user and the status."""

from typing import Any

from operators.base import World
from operators.rate import Rate
from operators.settings import Behavior
from state.scope import Scope
from state.store import Store
from state.tables import Names
from stream.config import Config
from stream.engine.stored import stored_config


def overdue_rows(store: Store, limit: int) -> list[dict[str, Any]]:
    """List the most overdue users, loading only the names and the rate operator's tables."""
    config, scope = stored_config(store), Scope("daily")
    if Rate.name not in config.engine.operators:
        return []
    rate = Rate(World(config.settings, scope, scope.add(Names("users")), scope.add(Names("types"))))
    scope.load(store)
    return rate.overdue(limit).to_dicts()


def behavior_columns(config: Config) -> dict[str, list[str]]:
    return {name: _columns(behavior) for name, behavior in config.settings.behaviors.items()}


def _columns(behavior: Behavior) -> list[str]:
    columns = {
        "count": ["count"],
        "sum": ["sum"],
        "count_by_hour": [f"{hour}h" for hour in behavior.hours],
        "sum_by_slot": [f"from {slot}" for slot in behavior.slots],
    }
    return [name for key, names in columns.items() if key in behavior.features for name in names]
