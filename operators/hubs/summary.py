"""A user's inputs as one row of numbers, for linear models and trees."""

import numpy as np
import torch
from torch import Tensor

from operators.hubs.encoding import Encoding, Inputs
from state.arrays import Array

_HALF_LIVES = 4  # In the recent mean, the first day seen counts a sixteenth as much as the last.
_PRIOR_DAYS = 0.25
_COMPRESSION = 20.0  # Means are on a log scale from about one usual day in twenty.
_TOTAL_COMPRESSION = 5.0
_WEEK_DAYS = 7
_PAST_GROUPS = 4


class Summary:
    """Columns come in groups, and a ridge model gives each group its own penalty.

    The last groups are the past outcomes. The row is differentiable, for explanations.
    """

    def __init__(self, encoding: Encoding) -> None:
        behaviors, width = len(encoding.widths), sum(encoding.widths)
        self._width = width
        self._zero_outcome = -encoding.target.center / encoding.target.spread
        self._owners = torch.from_numpy(encoding.owners[:width])
        # All events, and all values, each in their own units: the whole of what a user spent, say.
        totals = np.diag(encoding.units) @ np.eye(2)[np.array(encoding.sums, int)]
        self._totals = torch.tensor(totals / totals.sum(0).clip(1e-30), dtype=torch.float32)
        habits = [width, behaviors, behaviors] * 3 + [width]
        others = [*encoding.profile_widths, *encoding.reaction_widths, 2 + behaviors]
        sizes = [*habits, *[1] * 8, *others, *[encoding.target.width] * _PAST_GROUPS]
        self.groups: Array = np.repeat(np.arange(len(sizes)), sizes)
        self.without_past: Array = self.groups < len(sizes) - _PAST_GROUPS

    def __call__(self, inputs: Inputs) -> Tensor:
        days, has_data = inputs.days, inputs.context[..., 0]
        habits, usual = self.habits(days, has_data), mean_outcome(inputs)
        # A past outcome says less of someone who has stopped coming.
        presence = habits[:, self._width : days.shape[2]].mean(1, keepdim=True)
        past = [last_outcome(inputs), usual, (usual - self._zero_outcome).asinh(), presence * usual]
        others = [inputs.profile, inputs.reactions, inputs.company]
        return torch.cat([habits - inputs.peers, self._volumes(days, has_data), *others, *past], 1)

    def habits(self, days: Tensor, has_data: Tensor) -> Tensor:
        """Describe each behaviour. The first columns are the mean of the days."""
        length = days.shape[1]
        recency = 0.5 ** (torch.arange(length).flip(0) * _HALF_LIVES / length)
        weights = has_data[:, None] * torch.stack([torch.ones(length), recency])
        means = weights / weights.sum(2, keepdim=True).clamp(min=1e-9) @ days
        vectors, shares = means[..., : self._width], means[..., self._width :]
        pooled = vectors @ self._owners / self._owners.sum(0)
        mean, recent = torch.cat([means, pooled], 2).unbind(1)
        # What a behaviour is like on the days when it occurs, such as the mark of a test. It is
        # drawn a little towards the usual, which is 1.
        prior = _PRIOR_DAYS / length
        intensity = (vectors[:, 0] + prior) / (shares[:, 0] @ self._owners.T + prior)
        return torch.cat([mean, (_COMPRESSION * mean).asinh(), recent - mean, intensity.asinh()], 1)

    def _volumes(self, days: Tensor, has_data: Tensor) -> Tensor:
        """Describe all behaviours together.

        The largest day and the median week tell a steady level from a burst that will not recur.
        """
        totals, has_data = days[..., : self._width] @ self._totals, has_data[..., None]
        mean = totals.sum(1) / has_data.sum(1).clamp(min=1)
        sums, counts = (
            each.unfold(1, min(_WEEK_DAYS, days.shape[1]), 1).sum(3) for each in (totals, has_data)
        )
        weeks = (sums / counts.clamp(min=1)).where(counts > 0, torch.nan)
        median = weeks.nanmedian(1).values.nan_to_num()
        return torch.cat([mean, (_TOTAL_COMPRESSION * mean).asinh(), totals.amax(1), median], 1)


def last_outcome(inputs: Inputs) -> Tensor:
    return inputs.past[torch.arange(len(inputs.past)), inputs.past_count - 1]


def mean_outcome(inputs: Inputs) -> Tensor:
    return inputs.past.sum(1) / inputs.past_count.clamp(min=1)[:, None]
