"""From a record, as it stood after some days, to tensors. Training and scoring both come here."""

import numpy as np
import polars as pl
import torch
from scipy import sparse
from torch import Tensor

from operators.days import weekday
from operators.hubs.encoding import PAST_TERMS, Encoding, Inputs, occurrences, peer_groups
from operators.hubs.record import Record
from operators.hubs.sdne import Sdne, neighbours
from operators.hubs.summary import Summary
from state.arrays import Array

_BATCH_NUMBERS = 1 << 21  # Bounds memory: about the size of one layer's output for a batch.
_PRIOR_PEERS = 5  # A group's mean is drawn towards everybody's, as if by this many more members.


class View:
    """All users after the first `days` days of a period. Nothing later is looked at.

    Days beyond the record, like days on which nobody had an event, count as missing.
    """

    def __init__(self, encoding: Encoding, sdne: Sdne, record: Record, days: int) -> None:
        self._encoding, self._sdne, self.length = encoding, sdne, days
        self._days = [self._scaled(day) for day in record.days[:days]]
        users = len(record.keys)
        self.has_events: Array = np.any([np.diff(day.indptr) > 0 for day in self._days], 0)

        facts = record.profiles_after(days)
        has_profile = np.isin(np.arange(users), facts["user"].to_numpy())[:, None]
        profile = [attribute.columns(facts, "user", users) for attribute in encoding.profile]
        self._profile = np.hstack([has_profile, *profile], dtype=np.float32)
        self._context, self._circumstances = self._day_context(record)
        self._past, self.past_count = self._past_outcomes(record.past_after(days), users)

        friends = record.friends(record.last_day(days))
        friends = friends if encoding.social else sparse.csr_array(friends.shape, dtype=np.float32)
        self._neighbours = neighbours(friends, record.keys)
        self._company = self._friends_habits(friends)
        self._group = peer_groups(facts, encoding.peers, users)
        self._peers = self._peers_habits() if encoding.peers else torch.zeros(1, 1)

    def batches(self, users: Array) -> list[Array]:
        numbers = len(users) * self.length * (len(self._encoding.owners) + 32)
        return np.array_split(users, min(numbers // _BATCH_NUMBERS + 1, max(len(users), 1)))

    def inputs(self, users: Array) -> Inputs:
        days = self._dense([day[users] for day in self._days])
        occurred = days[..., sum(self._encoding.widths) :]
        with torch.no_grad():
            embedding = self._sdne(self._neighbours[users])
        return Inputs(
            torch.from_numpy(self._profile[users]),
            torch.from_numpy(days),
            torch.from_numpy(self._context).expand(len(users), -1, -1),
            torch.from_numpy(self._circumstances.T @ occurred).flatten(1),
            torch.from_numpy(self._past[users]),
            torch.from_numpy(self.past_count[users]),
            embedding,
            torch.from_numpy(self._company[users]),
            self._peers[self._group[users]],
        )

    def _scaled(self, day: sparse.csr_array) -> sparse.csr_array:
        """Return a day in the columns of `Inputs.days`."""
        encoding = self._encoding
        limits, units = (np.take(each, day.indices) for each in (encoding.limits, encoding.units))
        sizes = (day.data.clip(-limits, limits) / units, day.indices, day.indptr)
        parts = [sparse.csr_array(sizes, day.shape), occurrences(day, encoding.widths)]
        return sparse.hstack(parts, "csr", np.float32)

    def _dense(self, days: list[sparse.csr_array]) -> Array:
        rows, columns = days[0].shape
        dense = np.zeros((rows, self.length, columns), np.float32)
        for number, day in enumerate(days):
            dense[:, number] = day.toarray()
        return dense

    def _day_context(self, record: Record) -> tuple[Array, Array]:
        """Return each day's context, and its centred weights for covariances with the context."""
        has_data = np.zeros((self.length, 1), np.float32)
        has_data[: len(self._days), 0] = [day.nnz > 0 for day in self._days]
        weekdays = np.eye(7)[[weekday(record.first_day + n) for n in range(self.length)]]
        weekdays *= self._encoding.uses_context
        facts = record.context.with_columns(pl.col("day") - record.first_day)
        facts = facts.filter(pl.col("day") < len(self._days))
        given = [each.columns(facts, "day", self.length) for each in self._encoding.context]
        circumstances = np.hstack([weekdays[:, 5:].sum(1, keepdims=True), *given])
        share = has_data / max(has_data.sum(), 1)
        weights = share * (circumstances - share.T @ circumstances)
        return np.hstack([has_data, weekdays, *given], dtype=np.float32), weights.astype(np.float32)

    def _past_outcomes(self, past: pl.DataFrame, users: int) -> tuple[Array, Array]:
        past = past.group_by("user").tail(PAST_TERMS)
        past = past.with_columns(term=pl.int_range(pl.len()).over("user"))
        target, user = self._encoding.target, past["user"].to_numpy()
        outcomes = np.zeros((users, PAST_TERMS, target.width), np.float32)
        outcomes[user, past["term"].to_numpy()] = target.columns(past["value"])
        return outcomes, np.bincount(user, minlength=users)

    def _friends_habits(self, friends: sparse.csr_array) -> Array:
        days_shown = sum(day[:, sum(self._encoding.widths) :] for day in self._days)
        count = friends.sum(1)[:, None]
        shares = (friends @ days_shown).toarray() / np.maximum(count * self._context[:, 0].sum(), 1)
        return np.hstack([count > 0, np.log1p(count), shares], dtype=np.float32)

    def _peers_habits(self) -> Tensor:
        """Describe each group's mean days, over those of its members who have had an event."""
        seen = np.flatnonzero(self.has_events)
        shape = (self._group.max() + 1, len(self._group))
        members = sparse.csr_array((np.ones(len(seen)), (self._group[seen], seen)), shape)
        sums = self._dense([members @ day for day in self._days])
        sums += _PRIOR_PEERS * sums.sum(0) / max(len(seen), 1)
        sums /= (members.sum(1) + _PRIOR_PEERS)[:, None, None]
        has_data = torch.from_numpy(self._context[None, :, 0])
        return Summary(self._encoding).habits(torch.from_numpy(sums), has_data)
