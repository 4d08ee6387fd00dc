"""The activity operator on its own, day by day, against its slow twin and dense algebra."""

import numpy as np
import pytest

from operators.activity import Activity
from operators.activity.field import Field
from operators.activity.graph import link
from operators.activity.probit import slope_and_curvature
from operators.activity.social import STRENGTHS
from operators.activity.ties import tie_terms
from operators.base import Day, Events, World
from operators.settings import Settings
from state.arrays import digests
from state.embedded import EmbeddedStore
from state.scope import Scope
from state.tables import Names, Reach, Rows
from tests.operators.activity_twin import Twin, W, couplings, g_w, propagate

MONDAY = 20_003


class Bench:
    """Closes days on one operator. Names get their codes in the order given."""

    def __init__(self, names=(), store=None, reach=Reach()):  # noqa: B008
        self.scope = Scope("daily")
        self.users = self.scope.add(Names("users"))
        self.operator = Activity(World(Settings(), self.scope, self.users, Names("types")))
        if store:
            self.scope.load(store, reach)
        self.users.intern(names)
        for table in self.scope:
            table.fit_users(len(self.users))
        self.live = set()

    def close(self, day, events, inferred=(), declared=(), hours=None):
        """Take (user, object) events, inferred pairs, and declared (user, friend, since)."""
        actors = self.users.find([user for user, _ in events])
        self.live |= set(actors.tolist())
        zeros = np.zeros(len(events), np.int32)
        minute = (zeros if hours is None else 60 * np.array(hours)).astype(np.int16)
        objects = digests([(thing or "").encode() for _, thing in events])
        objects[[thing is None for _, thing in events]] = 0
        columns = Events(actors, zeros, zeros, zeros + day, minute, objects, objects, zeros * 1.0)
        users = np.array(sorted(self.live, key=self.users.keys.__getitem__), np.int32)
        upstream = {"friendship": self._edges(inferred), "declared": self._edges(declared)}
        upstream["declared"]["since"][:] = [since for *_, since in declared]
        closing = Day(day, columns, columns[:0], users)
        records = self.operator.on_day(closing, upstream)["activity"]
        return dict(records.select("user", "p").iter_rows())

    def remove(self, name, how):
        code = self.users.find([name])
        self.live.remove(code[0])
        for table in self.scope:
            getattr(table, how)(code)
        if how == "forget":
            self.operator.restore()

    def _edges(self, pairs):
        rows = Rows("edges", dict.fromkeys(("user", "friend", "since"), np.int32))
        user, friend = (self.users.find([pair[end] for pair in pairs]) for end in (0, 1))
        rows.append(user=user, friend=friend)
        return rows


def story(seed, user_count, day_count):
    """Return names, and the days of cliques with shared moods, latecomers and changing friends."""
    rng = np.random.default_rng(seed)
    names = [f"u{index}" for index in range(user_count)]
    things = [None, None, "gym", "hall", *names]
    habit = rng.normal(size=user_count)
    joins = rng.integers(-day_count, day_count // 2, user_count)
    cliques = [(names[i], names[j]) for i in range(user_count - 3) for j in range(i // 4 * 4, i)]
    declared = [
        (*rng.choice(names[:-2], 2, replace=False), MONDAY + rng.integers(day_count))
        for _ in range(user_count // 3)
    ]
    days = []
    for offset in range(day_count):
        mood = 2 * rng.normal(size=user_count)[np.arange(user_count) // 4]
        active = (habit + mood + rng.normal(size=user_count) > 0) & (joins <= offset)
        events = [
            (names[user], things[rng.integers(len(things))])
            for user in np.flatnonzero(active & (offset % 13 != 9))
            for _ in range(rng.integers(1, 5))
        ]
        inferred = [pair for pair in cliques if rng.random() < 0.9 and offset != 20]
        days.append((MONDAY + offset, events, inferred, declared))
    return names, days


def assert_close(actual, expected):
    """Compare as far as the single precision of the state allows."""
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def assert_same_state(bench, twin, day):
    operator, people = bench.operator, twin.people.values()
    rows, codes = operator.personal.rows, bench.users.find([*twin.people])
    days = sorted(range(day - W + 1, day + 1), key=lambda d: d % W)
    windows = {"outcomes": "x", "features": "features", "surprises": "y"}
    for column, symbol in (windows | {"readings": "s", "precisions": "tau"}).items():
        assert_close(rows[column][codes], [[getattr(p, symbol)[d] for d in days] for p in people])
    sums = {"lag_sums": "c", "mean_features": "mean_features", "active_days": "a"}
    counts = {"known_days": "n", "gap_days": "gap", "age_days": "age"}
    for column, symbol in (sums | counts).items():
        assert_close(rows[column][codes], [getattr(person, symbol) for person in people])
    assert_close(rows["variance"][codes], [twin.v[name] for name in twin.people])
    assert_close(operator.readout.forecasts["terms"][codes], [twin.psi[i] for i in twin.people])

    edges = operator.social.edges
    ends = (bench.users.texts(edges[end]) for end in ("user", "friend"))
    pairs = [*map(frozenset, zip(*ends, strict=True))]
    assert len(pairs) == len(twin.terms)
    assert_close(edges["terms"].ravel(), np.ravel([twin.terms[pair] for pair in pairs]))
    assert_close(edges["expected"], [twin.expected[pair] for pair in pairs])

    for table, expected in (
        (operator.personal.population, (twin.a, twin.n)),
        (operator.social.fit, (twin.gram, twin.moments, twin.merits)),
        (operator.readout.fit, (twin.beta, twin.precision, twin.b)),
    ):
        for column, value in zip(table.columns().values(), expected, strict=True):
            assert_close(column[0], value)


@pytest.mark.parametrize(
    ("seed", "user_count", "day_count"), [(0, 24, 66), (1, 80, 33), (2, 6, 40)]
)
def test_every_step_equals_the_twin(seed, user_count, day_count):
    names, days = story(seed, user_count, day_count)
    bench, twin, strengths = Bench(names), Twin(), set()
    for day, events, inferred, declared in days:
        pairs = inferred + [(i, j) for i, j, since in declared if since <= day + 1]
        expected, actual = (
            twin.close(day, events, pairs),
            bench.close(day, events, inferred, declared),
        )
        assert [*actual] == [*expected]
        assert_close([*actual.values()], [*expected.values()])
        assert_same_state(bench, twin, day)
        strengths.add(bench.operator.social.strength)
        if day % 11 == 0 and twin.people:  # They come back as strangers, often on the next day.
            leaver = next(iter(twin.people))
            twin.remove(leaver)
            bench.remove(leaver, "retire" if day % 2 else "forget")
    assert len(strengths) > 1


def test_an_outage_and_a_long_silence_equal_the_twin():
    names = [f"u{index}" for index in range(40)]
    pairs = [*zip(names[::2], names[1::2], strict=True)]
    bench, twin, rng = Bench(names), Twin(), np.random.default_rng(0)
    for offset in range(45):
        hours = range(0 if 12 <= offset < 43 else 1 if offset == 10 else 5)
        visits = [(name, hour) for name in names for hour in hours if rng.random() < 0.3]
        events = [(name, None) for name, _ in visits]
        expected = twin.close(MONDAY + offset, events, pairs, outage=offset == 10)
        actual = bench.close(MONDAY + offset, events, pairs, hours=[hour for _, hour in visits])
        assert_close([*actual.values()], [*expected.values()])
        assert_same_state(bench, twin, MONDAY + offset)


def test_state_depends_neither_on_codes_nor_on_restarts(tmp_path):
    names, days = story(3, 150, 32)
    store = EmbeddedStore(tmp_path / "state.sqlite")
    steady, shaken = Bench(names), Bench(["stranger", *reversed(names)])
    for day, events, inferred, declared in days:
        turned = [(friend, user) for user, friend in reversed(inferred)]
        assert steady.close(day, events, inferred, declared) == shaken.close(
            day, events, turned, declared[::-1]
        )
        store.commit(shaken.scope.checkpoint())
        live, shaken = shaken.live, Bench(store=store)
        shaken.live = live
    one, other = (
        b.operator.readout.forecasts["score"][b.users.find(names)] for b in (steady, shaken)
    )
    assert one.tobytes() == other.tobytes()


def test_a_user_is_described_from_their_own_rows(tmp_path):
    names, days = story(4, 300, 3)
    bench, store = Bench([*names, "stranger"]), EmbeddedStore(tmp_path / "state.sqlite")
    name, p = [bench.close(*day) for day in days][-1].popitem()
    store.commit(bench.scope.checkpoint())
    user, stranger = bench.users.find([name, "stranger"]).tolist()
    described = Bench(store=store, reach=Reach(user=user)).operator.describe(user)
    assert described == {"activity": {"day": "2024-10-10", "p": p}}
    assert bench.operator.describe(stranger) == bench.operator.describe(10_000) == {}


def random_field(seed, user_count=200):
    rng = np.random.default_rng(seed)
    first = np.repeat(np.arange(user_count), 4)
    second = (first + rng.integers(1, 12, len(first))) % user_count  # Many short cycles.
    first, second = np.unique(np.sort([first, second], axis=0), axis=1)
    ties, variance = rng.uniform(0.001, 1, len(first)), rng.uniform(0.5, 4.1, user_count)
    omega = dict(zip(zip(first, second, strict=True), ties, strict=True))
    return Field(link(first, second, user_count), ties, variance), omega, variance, rng


@pytest.mark.parametrize("strength", STRENGTHS)
@pytest.mark.parametrize("seed", range(2))
def test_belief_propagation_is_near_the_dense_solve(seed, strength):
    field, omega, variance, rng = random_field(seed)
    mean, precision = rng.normal(0, 2, len(variance)), np.diag(1 / variance)
    for i, row in couplings(omega, strength).items():
        for j, coupling in row.items():
            precision[i, i] += coupling
            precision[i, j] -= coupling
    mu, nu = field.marginals(strength, mean)
    covariance = np.linalg.inv(precision)
    np.testing.assert_allclose(mu, covariance @ (mean / variance), atol=0.004)
    # Cycles make the variances low, and never high.
    ratio = nu / covariance.diagonal()
    assert ratio.min() > (0.93 if strength <= 1 else 0.8)
    assert ratio.max() < 1.001


@pytest.mark.parametrize("strength", STRENGTHS)
def test_a_nowcast_equals_plain_belief_propagation(strength):
    field, omega, variance, rng = random_field(5)
    scores, revealed = rng.uniform(-4, 4, len(variance)), rng.integers(-1, 2, len(variance))
    v, coupling = dict(enumerate(variance)), couplings(omega, strength)
    offset = scores * np.sqrt(1 + np.array([*propagate(v, coupling)[1].values()]))
    e, u = propagate(v, coupling, None, dict(enumerate(revealed)), offset)
    expected = [(offset[i] + e[i]) / np.sqrt(1 + u[i]) for i in v]
    np.testing.assert_allclose(field.now(strength, revealed, scores), expected, atol=1e-12)


@pytest.mark.parametrize("score", [-300, -38, -30.1, -29.9, -8, -0.3, 0, 4, 12, 300])
@pytest.mark.parametrize("outcome", [-1.0, 1.0])
def test_the_probit_terms_hold_far_into_the_tails(outcome, score):
    assert slope_and_curvature(outcome, float(score)) == pytest.approx(g_w(outcome, score), 1e-5)


def test_a_hub_is_not_quadratic():
    """Searching from the hub's side would take 10¹¹ steps."""
    spokes = np.arange(1, 300_001)
    first, second = np.r_[0 * spokes, spokes[:-1]], np.r_[spokes, spokes[1:]]
    graph, ties = link(first, second, len(spokes) + 1), np.full(len(first), 0.5)
    np.testing.assert_allclose(tie_terms(graph, ties)[1], [1, 0.5, 0.5, 1 / 3])
    mean = np.r_[-3.0, np.ones(len(spokes))]
    mu, _ = Field(graph, ties, np.ones(len(mean))).marginals(3.0, mean)
    assert mu == pytest.approx(np.ones(len(mean)), abs=0.01)
