"""mfSGP written the slow and obvious way: one user, edge and day at a time, with dense algebra."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from operators.days import weekday
from state.arrays import digests, mix

W, K = 28, 3
THETA0, THETA1, KAPPA, RHO = 0.1, 4.0, 100.0, 0.95
GAMMA, DELTA, ETA = 2 ** (-1 / 120), 2 ** (-1 / 14), 2 ** (-1 / 7)
LAMBDAS = (0, 0.03, 0.1, 0.3, 1, 3)
PSI = 16 + 2 * K


def key(name):
    return digests([name.encode()])[0]


def g_w(x, z):
    if x == 0:
        return 0.0, 0.0
    h = math.exp(-z * z / 2 - math.log(2 * math.pi) / 2 - log_ndtr(x * z))
    return x * h, h * (h + x * z)


def shock(x, z):
    b = 0.0
    for _ in range(3):
        terms = [g_w(x[i], z[i] + b) for i in x]
        b += (sum(g for g, _ in terms) - 10 * b) / (sum(w for _, w in terms) + 10)
    return b


def couplings(omega, strength):
    """Return J[i][j] from a tie for each pair."""
    total, coupling = defaultdict(float), defaultdict(dict)
    for pair, tie in omega.items():
        for i in pair:
            total[i] += tie
    for (i, j), tie in omega.items():
        coupling[i][j] = coupling[j][i] = strength * tie / math.sqrt(total[i] * total[j])
    return coupling


def propagate(v, coupling, r=None, x=None, o=None):
    """Gaussian belief propagation, visiting users in the order of `v`."""
    pi, xi = defaultdict(float), defaultdict(float)
    e, u = dict.fromkeys(v, 0.0), dict.fromkeys(v, 0.0)
    for sweep in range(50):
        moved = 0.0
        for i in v:
            precision = 1 / v[i] + sum(pi[j, i] for j in coupling[i])
            pull = (r[i] if r else 0) + sum(xi[j, i] for j in coupling[i])
            moved = max(moved, abs(pull / precision - e[i]), abs(1 / precision - u[i]))
            e[i], u[i] = pull / precision, 1 / precision
            if x and x.get(i):
                g, w = g_w(x[i], min(max((o[i] + e[i]) / math.sqrt(1 + u[i]), -8), 8))
                precision = 1 / (u[i] - u[i] ** 2 * w / (1 + u[i]))
                pull = precision * (e[i] + u[i] * g / math.sqrt(1 + u[i]))
            for j, joint in coupling[i].items():
                f = joint / (joint + precision - pi[j, i])
                pi[i, j], xi[i, j] = f * (precision - pi[j, i]), f * (pull - xi[j, i])
        if sweep >= 1 and moved < 1e-3:
            break
    return e, u


@dataclass
class Person:
    """Histories are by day, and never shortened."""

    x: dict = field(default_factory=lambda: defaultdict(int))
    features: dict = field(default_factory=lambda: defaultdict(lambda: np.zeros(K)))
    y: dict = field(default_factory=lambda: defaultdict(float))
    s: dict = field(default_factory=lambda: defaultdict(float))
    tau: dict = field(default_factory=lambda: defaultdict(float))
    c: np.ndarray = field(default_factory=lambda: np.zeros(W + 1))
    mean_features: np.ndarray = field(default_factory=lambda: np.zeros(K))
    a: float = 0.0
    n: float = 0.0
    gap: int = 0
    age: int = 0


class Twin:
    def __init__(self):
        self.people = {}
        self.omega, self.terms, self.expected = {}, {}, {}
        self.p, self.v, self.psi, self.z = {}, {}, {}, {}
        self.a = self.n = self.b = 0.0
        self.gram, self.moments = np.zeros((4, 4)), np.zeros(4)
        self.merits = np.zeros(len(LAMBDAS))
        self.beta, self.precision = np.array([1.0, 1.0] + [0.0] * (PSI - 2)), 20 * np.eye(PSI)

    def close(self, day, events, pairs, outage=False):
        """Observe a day's (user, object) events, and return the next day's probabilities."""
        actors = {user for user, _ in events}
        new = actors - self.people.keys()
        people = self.people | {name: Person() for name in new}
        self.people = {name: people[name] for name in sorted(people, key=key)}
        for name in new:
            self._read_out(day, name, *self._personal(day, name, self._pooled()), 0.0, 0)
        x = {i: 1 if i in actors else 0 if outage or not events else -1 for i in self.people}
        self._observe(day, events, x, {} if outage else {i: x[i] for i in x if i not in new})
        self._predict(day + 1, pairs)
        return {name: ndtr(self.z[name]) for name in self.people}

    def remove(self, name):
        del self.people[name]
        for by_pair in self.omega, self.terms, self.expected:
            for pair in [pair for pair in by_pair if name in pair]:
                del by_pair[pair]

    def _pooled(self):
        lags = np.arange(W + 1)
        return GAMMA ** (lags / 2) * sum(p.c for p in self.people.values()) + 10 * 2.0**-lags

    def _personal(self, t, name, pooled):
        person = self.people[name]
        p = (person.a + 2 * (self.a + 1) / (self.n + 2)) / (person.n + 2)
        self.p[name] = min(max(p, 0.001), 0.999)
        level = math.sqrt(1 + THETA1) * ndtri(self.p[name])
        own = GAMMA ** (np.arange(W + 1) / 2) * person.c
        k = THETA0 + THETA1 * (own + KAPPA * pooled / pooled[0]) / (person.c[0] + KAPPA)
        lags = np.array([d for d in range(1, W + 1) if person.tau[t - d] > 1e-6], int)
        noise = np.diag([1 / person.tau[t - d] for d in lags])
        gain = np.linalg.solve(k[abs(lags[:, None] - lags)] + noise, k[lags])
        self.v[name] = k[0] - gain @ k[lags]
        return level, level + gain @ np.array([person.s[t - d] - level for d in lags])

    def _read_out(self, t, name, level, m, shift, degree):
        person, q = self.people[name], math.sqrt(1 + self.v[name])
        self.psi[name] = np.hstack(
            [
                [level / q, (m - level) / q, 1],
                np.eye(7)[weekday(t)],
                [math.log(1 + person.gap), math.log(1 + person.age), person.x[t - 1], self.b],
                person.features[t - 1],
                person.mean_features,
                [shift / q, math.log(1 + degree)],
            ]
        )
        self.z[name] = min(max(self.beta @ self.psi[name], -4), 4)

    def _predict(self, t, pairs):
        pooled = self._pooled()
        own = {i: self._personal(t, i, pooled) for i in self.people}
        pairs = {frozenset(pair) for pair in pairs if len(set(pair) & self.people.keys()) == 2}
        self.omega = {pair: self.omega.get(pair) or self._tie(t - 1, *pair) for pair in pairs}
        ties = {i: {} for i in self.people}
        for (i, j), tie in self.omega.items():
            ties[i][j] = ties[j][i] = tie
        self.terms = {}
        for pair, tie in self.omega.items():
            i, j = pair
            flock = (np.mean([*ties[i].values()]) + np.mean([*ties[j].values()])) / 2
            common = [(ties[i][k] + ties[j][k]) / 2 for k in ties[i] if k in ties[j]]
            self.terms[pair] = np.array([1, tie, flock, sum(common) / (1 + len(common))])
        alpha = np.linalg.solve(self.gram + np.eye(4), self.moments + np.array([0, 1, 0, 0]))
        self.expected = {pair: min(max(alpha @ u, 0.001), 1) for pair, u in self.terms.items()}

        v = {i: self.v[i] for i in self.people}
        coupling = couplings(self.expected, LAMBDAS[self.merits.argmax()])
        mu, _ = propagate(v, coupling, {i: own[i][1] / v[i] for i in v})
        for i, (level, m) in own.items():
            self._read_out(t, i, level, m, mu[i] - m, len(ties[i]))

    def _now(self, x, strength):
        v, coupling = {i: self.v[i] for i in self.people}, couplings(self.expected, strength)
        b, (_, nu) = shock(x, self.z), propagate(v, coupling)
        o = {i: (self.z[i] + b) * math.sqrt(1 + nu[i]) for i in v}
        e, u = propagate(v, coupling, None, x, o)
        return {i: (o[i] + e[i]) / math.sqrt(1 + u[i]) for i in v}

    def _observe(self, t, events, x, sample):
        sample = {i: value for i, value in sample.items() if value}
        shown = {i: x[i] for i in sample if mix(np.array([key(i)]), np.uint64(t))[0] % 2}
        befriended = set().union(*self.expected)
        for index, strength in enumerate(LAMBDAS):
            z = self._now(shown, strength)
            hidden = (sample.keys() - shown.keys()) & befriended
            merit = sum(log_ndtr(x[i] * z[i]) for i in sorted(hidden))
            self.merits[index] = RHO * self.merits[index] + round(merit, 11)

        if sample:
            h0, beta0 = RHO * self.precision + (1 - RHO) * 20 * np.eye(PSI), self.beta
            for _ in range(3):
                rows = [(self.psi[i], *g_w(x[i], self.beta @ self.psi[i])) for i in sample]
                self.precision = h0 + sum(w * np.outer(psi, psi) for psi, _, w in rows)
                slope = sum(g * psi for psi, g, _ in rows) - h0 @ (self.beta - beta0)
                self.beta = self.beta + np.linalg.solve(self.precision, slope)
        self.b = shock(sample, self.z)
        self.a = DELTA * self.a + sum(value == 1 for value in sample.values())
        self.n = DELTA * self.n + len(sample)

        for name in self.people:
            self._update(t, name, x[name], events)

        self.omega = {pair: self._tie(t, *pair) for pair in self.omega}
        self.gram = RHO * self.gram + sum(np.outer(u, u) for u in self.terms.values())
        self.moments = RHO * self.moments + sum(u * self.omega[p] for p, u in self.terms.items())

    def _update(self, t, name, x, events):
        person, z, v = self.people[name], self.z[name], self.v[name]
        person.x[t] = x
        if x:
            made = [thing for user, thing in events if user == name]
            received = sum(thing == name for _, thing in events)
            person.features[t] = np.log1p([len(made), len(set(made) - {None}), received])
            g, w = g_w(x, z)
            person.s[t], person.tau[t] = math.sqrt(1 + v) * (z + g / w), w / (1 + v - v * w)
            person.y[t] = (x == 1) - self.p[name]
            person.mean_features = ETA * person.mean_features + (1 - ETA) * person.features[t]
            person.age += 1
            person.gap = 0 if x == 1 else person.gap + 1
        person.c = GAMMA * person.c + [person.y[t] * person.y[t - d] for d in range(W + 1)]
        person.a, person.n = DELTA * person.a + (x == 1), DELTA * person.n + (x != 0)

    def _tie(self, t, i, j):
        one, other, days = self.people[i], self.people[j], range(t - W + 1, t + 1)
        both = [d for d in days if one.x[d] and other.x[d]]
        distance = (4 + sum((one.x[d] - other.x[d]) ** 2 for d in both)) / (len(both) + 2)
        mine, theirs = (np.array([p.features[d] for d in days]).T for p in (one, other))
        cosines = [
            a @ b / np.linalg.norm(a) / np.linalg.norm(b) if a.any() and b.any() else 0.0
            for a, b in zip(mine, theirs, strict=True)
        ]
        return 0.5 / (0.5 + distance) * (0.02 + np.mean(cosines)) / 1.02
