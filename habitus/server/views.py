"""What the dashboard reads from the state, besides a user and the status."""

from typing import Any

from habitus.rates import stored_rates
from operators.rate import Rate
from operators.settings import Behavior
from state.store import Store
from stream.config import Config
from stream.engine.stored import stored_config


def overdue_rows(store: Store, limit: int) -> list[dict[str, Any]]:
    """List the most overdue users: nobody, if rates are off."""
    if Rate.name not in stored_config(store).engine.operators:
        return []
    return stored_rates(store).overdue(limit).to_dicts()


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
