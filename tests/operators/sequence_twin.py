"""Slow, obvious twins of the sequence operators, over plain dictionaries."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

ORDERS = 5


def symbol_of(event, kind):
    if kind == "type+object" and event.get("object") is not None:
        return f"{event['type']}+{event['object']}"
    return event["type"]


def suffixes(context):
    """Yield the context's last 0, 1, 2... symbols."""
    for order in range(len(context) + 1):
        yield context[len(context) - order :]


def count_step(counts, context, symbol):
    """Raise the longest context's count, and each shorter one's while the pair was new."""
    for suffix in reversed(list(suffixes(context))):
        counts[suffix][symbol] += 1
        if counts[suffix][symbol] > 1:
            break


class Smoother:
    """Kneser-Ney with a D and a θ for each order."""

    def __init__(self):
        self.discounts, self.strengths = [0.75] * ORDERS, [1.0] * ORDERS

    def p(self, counts, context, symbol, seen, nudged=None, by_discount=0, by_strength=0):
        p = 1 / seen
        for order, suffix in enumerate(suffixes(context)):
            a = counts.get(suffix, {})
            discount = self.discounts[order] + by_discount * (order == nudged)
            strength = self.strengths[order] + by_strength * (order == nudged)
            own = a[symbol] - discount if symbol in a else 0
            p = (own + (strength + discount * len(a)) * p) / (sum(a.values()) + strength)
        return p

    def tune(self, *case):
        """Climb log p. The slopes come from nudging by an imaginary amount, not from a formula."""
        p, tiny = self.p(*case), 1e-30
        slopes = [
            (self.p(*case, k, tiny * 1j, 0).imag, self.p(*case, k, 0, tiny * 1j).imag)
            for k in range(ORDERS)
        ]
        for order, (by_discount, by_strength) in enumerate(slopes):
            discount, strength = self.discounts[order], self.strengths[order]
            discount += 0.02 * by_discount / tiny / p * (discount * (1 - discount)) ** 2
            strength += 0.02 * by_strength / tiny / p * strength**2
            self.discounts[order] = min(max(discount, 0.05), 0.98)
            self.strengths[order] = min(max(strength, 0.05), 1000)


@dataclass
class Walker:
    steps: list = field(default_factory=list)
    counts: dict = field(default_factory=lambda: defaultdict(Counter))
    context: tuple = ()
    session: str | None = None
    last_ts: float = float("-inf")


class Mixture:
    def __init__(self, symbol="type", merge_repeats=False, max_steps=2048):
        self.kind, self.merge_repeats, self.max_steps = symbol, merge_repeats, max_steps
        self.counts = defaultdict(Counter)
        self.shared, self.own = Smoother(), Smoother()
        self.weights = [1 / 3] * 3
        self.walkers = defaultdict(Walker)

    def take(self, event):
        """Learn from an event, and return the probability of every possible next symbol."""
        walker = self.walkers[event["user"]]
        if not event.get("late") and event["ts"] >= walker.last_ts:
            if not event.get("ahead"):
                walker.last_ts = event["ts"]
            if event.get("session") not in (None, walker.session):
                walker.session, walker.context = event["session"], ()
            symbol = symbol_of(event, self.kind)
            if not self._is_repeat(walker, symbol):
                self._learn(walker, symbol)
        return {symbol: sum(terms) for symbol, terms in self._terms(walker).items()}

    def _is_repeat(self, walker, symbol):
        return self.merge_repeats and walker.context[-1:] == (symbol,)

    def _terms(self, walker):
        """Return what each of the three parts adds to each symbol's probability."""
        seen = len(self.counts[()])
        possible = [y for y in self.counts[()] if not self._is_repeat(walker, y)]
        recency = Counter()
        for age, (_, y) in enumerate(reversed(walker.steps[-60:])):
            recency[y] += 0.9**age
        parts = [
            {y: self.shared.p(self.counts, walker.context, y, seen) for y in possible},
            {y: self.own.p(walker.counts, walker.context, y, seen) for y in possible},
            {y: recency[y] for y in possible},
        ]
        masses = [sum(part.values()) for part in parts]
        whole = sum(weight for weight, mass in zip(self.weights, masses, strict=True) if mass)
        return {
            y: [
                weight / whole * part[y] / mass if mass else 0
                for weight, part, mass in zip(self.weights, parts, masses, strict=True)
            ]
            for y in possible
        }

    def _learn(self, walker, symbol):
        if walker.context and symbol in self.counts[()]:
            terms = self._terms(walker)[symbol]
            self.weights = [
                max(0.998 * weight + 0.002 * term / sum(terms), 0.001)
                for weight, term in zip(self.weights, terms, strict=True)
            ]
            self.shared.tune(self.counts, walker.context, symbol, len(self.counts[()]))
            self.own.tune(walker.counts, walker.context, symbol, len(self.counts[()]))
        count_step(self.counts, walker.context, symbol)
        count_step(walker.counts, walker.context, symbol)
        walker.steps.append((walker.context, symbol))
        walker.context = (*walker.context, symbol)[1 - ORDERS :]
        if len(walker.steps) == self.max_steps:
            kept = walker.steps[-(self.max_steps // 2) :]
            walker.steps = [(c[max(len(c) - n, 0) :], y) for n, (c, y) in enumerate(kept)]
            walker.counts = defaultdict(Counter)
            for context, y in walker.steps:
                count_step(walker.counts, context, y)


def transition_counts(events, symbol="type", merge_repeats=False):
    """Return c(s, y) up to order 5, by (context, target)."""
    counts, sequences, sessions = Counter(), defaultdict(list), {}
    for event in sorted(events, key=lambda event: event["ts"]):
        user, target = event["user"], symbol_of(event, symbol)
        if event.get("session") not in (None, sessions.get(user)):
            sessions[user], sequences[user] = event["session"], []
        if merge_repeats and sequences[user][-1:] == [target]:
            continue
        for context in suffixes(tuple(sequences[user][-5:])):
            if context:
                counts[context, target] += 1
        sequences[user].append(target)
    return counts
