"""A simulated campus, played through a server so that the dashboard has something to show."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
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

    with (
        serving(config, state, port=port, tokens=tokens) as server,
        ThreadPoolExecutor(1, "scoring") as background,
    ):
        on_start(server)
        scoring = background.submit(_keep_scoring, server, config)
        try:
            _play(days[past:], day_s, server)
            server.wait()
        finally:
            server.stop.set()
    scoring.result()


def _play(days: list[pl.DataFrame], day_s: float, server: Server) -> None:
    backend, decoder = server.site.backend, server.site.decoder
    for day in days:
        for events in day.iter_slices(int(len(day) * _PUSH_EVERY_S / day_s) + 1):
            if server.stop.is_set():
                return
            backend.check()
            backend.push(decoder.decode(events.write_ndjson().encode())[0], wait=False)
            time.sleep(_PUSH_EVERY_S)
    log.info("The simulated term has ended; the dashboard stays up")


def _keep_scoring(server: Server, config: Config) -> None:
    def end_if_stopped(stage: str, share: float) -> None:
        if server.stop.is_set():
            raise HabitusError("the server is stopping")

    store, tasks = server.site.store, config.settings.tasks
    try:
        from stream.scoring import score, train

        for task in tasks:
            train.train(store, config, task, progress=end_if_stopped)
            score.score(store, config, task, progress=end_if_stopped)
            log.info("Trained and scored %s", task)
        while not server.stop.wait(_RESCORE_EVERY_S):
            for task in tasks:
                score.score(store, config, task, progress=end_if_stopped)
    except HabitusError as error:
        if not server.stop.is_set():
            log.warning("No scores, since %s", error)
