"""CPU time of mfSGP's day step and of a nowcast, as the population grows tenfold.

python -m benchmarks.activity [USERS...]
"""

import sys
import time
from statistics import median

import numpy as np

from operators.activity import Activity
from operators.activity.personal import WINDOW_DAYS
from operators.base import Day, Events, World
from operators.settings import Settings
from state.scope import Scope
from state.tables import Names, Rows

_FIRST_DAY = 20_000
_TIMED_DAYS = 3
_GROUP_SIZE = 7
_NOON = 12


def seconds_per_day(user_count: int, *, with_friends: bool) -> tuple[float, float]:
    """Time the close and the noon nowcast once the window is full.

    Users share a daily mood with their group. Each has eight friends: the group, and two others.
    """
    rng, scope = np.random.default_rng(0), Scope("daily")
    names = scope.add(Names("users"))
    operator = Activity(World(Settings(), scope, names, Names("types")))
    codes = names.intern([f"user{number}" for number in range(user_count)])
    for table in scope:
        table.fit_users(user_count)
    users, group = codes[np.argsort(names.keys)], codes // _GROUP_SIZE
    friends = Rows("friends", {"user": np.int32, "friend": np.int32})
    friends.append(user=codes, friend=rng.permutation(codes))
    for step in range(1, _GROUP_SIZE // 2 + 1):
        mates = group * _GROUP_SIZE + (codes + step) % _GROUP_SIZE
        friends.append(user=codes, friend=mates % user_count)

    habit, closes, nowcasts = rng.normal(size=user_count), [], []
    for offset in range(WINDOW_DAYS + _TIMED_DAYS):
        mood = 2 * rng.normal(size=user_count)[group]
        actors = np.repeat(codes[habit + mood + rng.normal(size=user_count) > 0], 2)
        minute, blank = rng.integers(7 * 60, 23 * 60, len(actors)), np.zeros_like(actors)
        objects = names.keys[rng.choice(codes, len(actors))]
        events = Events(actors, blank, blank, blank, minute, objects, blank, blank)
        # Filling the window needs no friends; choosing λ takes only a few days.
        is_social = with_friends and offset >= WINDOW_DAYS - _TIMED_DAYS
        upstream = {"friendship": friends} if is_social else {}
        morning = Day(_FIRST_DAY + offset, events[minute < _NOON * 60], events[:0], users)

        started = time.process_time()
        operator.on_hour(morning, _NOON, upstream)
        at_noon = time.process_time()
        operator.on_day(Day(morning.number, events, events[:0], users), upstream)
        nowcasts.append(at_noon - started)
        closes.append(time.process_time() - at_noon)
    assert (operator.social.strength > 0) == with_friends, "the field was not at work"
    return median(closes[-_TIMED_DAYS:]), median(nowcasts[-_TIMED_DAYS:])


def main() -> None:
    sizes = [int(argument) for argument in sys.argv[1:]] or [10_000, 100_000, 1_000_000]
    print("friends      users  close, s  µs a user  ratio  nowcast, µs a user")
    for with_friends in (False, True):
        costs_us = []
        for size in sizes:
            close_s, nowcast_s = seconds_per_day(size, with_friends=with_friends)
            costs_us.append(1e6 * close_s / size)
            print(
                f"{8 * with_friends:7} {size:10,} {close_s:9.3f} {costs_us[-1]:10.2f} "
                f"{costs_us[-1] / costs_us[0]:6.2f} {1e6 * nowcast_s / size:19.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
