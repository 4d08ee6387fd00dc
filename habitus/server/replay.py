"""A simulated campus, played through a server so that the dashboard has something to show."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import polars as pl

from habitus.server.access import Tokens
from habitus.server.running import Server, serving
from habitus.simulator import Campus
from state.connect import open_store
from state.errors import HabitusError
from stream.config import Config
from stream.files import runner
from stream.files.outputs import Frames
from stream.files.sources import Source

log = logging.getLogger(__name__)

_PUSH_EVERY_S = 0.25
_RESCORE_EVERY_S = 20.0
_DAYS_INTO_LAST_TERM = 7


def replay_demo(
    campus: Campus,
    config: Config,
    state: Path,
    *,
    port: int = 8700,
    day_s: float = 15.0,
    tokens: Tokens = Tokens(),  # noqa: B008
    on_start: Callable[[Server], None] = lambda server: None,
) -> None:
    """Serve on loopback until the server's `stop` is set.

    All up to a week into the last term is run at once, into the empty `state`. The rest is pushed
    at `day_s` seconds a day. With the train extra, tasks are trained and then re-scored meanwhile.
    """
    days, term = list(campus.days()), config.settings.terms[-1]
    past = len(days) - (term.end - term.start).days - 1 + _DAYS_INTO_LAST_TERM
    side: dict[str, Source] = {
        "friends": campus.friends,
        "profiles": campus.profiles,
        "context": campus.context,
        "outcomes": campus.outcomes.filter(pl.col("term") != term.name),
    }
    with closing(open_store(state, config.engine.namespace)) as store:
        runner.run([pl.concat(days[:past])], side, config, Frames(), store, final=False)

    with serving(config, state, port=port, tokens=tokens) as server:
        on_start(server)
        threading.Thread(target=_keep_scoring, args=(server, config), daemon=True).start()
        site = server.site
        for events in _portions(days[past:], round(day_s / _PUSH_EVERY_S) or 1):
            if server.stop.is_set():
                return
            site.backend.push(site.decoder.decode(events.write_ndjson().encode())[0], wait=False)
            time.sleep(_PUSH_EVERY_S)
        log.info("The simulated term has ended; the dashboard stays up")
        server.wait()


def _portions(days: list[pl.DataFrame], per_day: int) -> Iterator[pl.DataFrame]:
    for day in days:
        yield from day.iter_slices(len(day) // per_day + 1)


def _keep_scoring(server: Server, config: Config) -> None:
    store, tasks = server.site.store, config.settings.tasks
    try:
        from stream.scoring import score, train

        for task in tasks:
            train.train(store, config, task)
            score.score(store, config, task)
            log.info("Trained and scored %s", task)
        while not server.stop.wait(_RESCORE_EVERY_S):
            for task in tasks:
                score.score(store, config, task)
    except HabitusError as error:
        if not server.stop.is_set():
            log.warning("No scores, since %s", error)
