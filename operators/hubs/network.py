"""The network of section 4 of the paper, with the sizes of its section 5.4."""

from collections.abc import Sequence

import msgspec
import torch
from torch import Tensor, nn

from operators.hubs import sdne
from operators.hubs.encoding import Encoding, Inputs

_PROFILE_SIZE, _FACET_SIZE, _TREND_SIZE, _SOCIAL_SIZE, _BLOCK_SIZE = 30, 16, 5, 8, 100
_BLOCKS, _DROPOUT = 2, 0.4


class Variant(msgspec.Struct, frozen=True):
    """Which parts a model has. The default has them all."""

    paper: bool = False
    """The paper's exact form: min-max scaling, a `tanh` output, and no linear model."""
    gated_context: bool = True
    """False gives a plain LSTM, which takes the context as one more input."""
    context: bool = True
    social: bool = True
    facets: int = 4
    """0 gives JMBS, which attends once over the concatenated behaviours."""
    skips: bool = True


ABLATIONS: dict[str, dict[str, bool | int]] = {
    "plain LSTM": {"gated_context": False},
    "no context": {"context": False},
    "no social branch": {"social": False},
    "one facet": {"facets": 1},
    "no residuals": {"skips": False},
    "JMBS": {"facets": 0},
}


def _confine(weight: Tensor, mask: Tensor) -> None:
    """Keep a weight zero outside a mask: it starts so, and gets no gradient there."""
    with torch.no_grad():
        weight.uniform_(-1, 1).mul_(mask * mask.sum(1, keepdim=True).clamp(min=1).rsqrt())
    weight.register_hook(mask.mul)  # type: ignore[no-untyped-call]


def _blocks(heights: Sequence[int], widths: Sequence[int]) -> Tensor:
    ones = map(torch.ones, heights, widths)
    blocks: Tensor = torch.block_diag(*ones)  # type: ignore[no-untyped-call]
    return blocks


class ContextLstms(nn.Module):
    """Equations 2 to 6 for all behaviours in one call, as one LSTM with block-diagonal weights.

    torch stacks the gates as input, forget, cell, output. The context is kept from the third.
    """

    def __init__(self, widths: Sequence[int], context_width: int, *, gated: bool) -> None:
        super().__init__()
        self.sizes = [min(max(3 * width // 4, 4), 12) for width in widths]
        size = sum(self.sizes)
        self.lstm = nn.LSTM(sum(widths) + context_width, size, batch_first=True)
        inputs = torch.cat([_blocks(self.sizes, widths), torch.ones(size, context_width)], 1)
        inputs = inputs.repeat(4, 1)
        inputs[2 * size : 3 * size, sum(widths) :] = not gated
        weights = dict(self.lstm.named_parameters())
        _confine(weights["weight_ih_l0"], inputs)
        _confine(weights["weight_hh_l0"], _blocks(self.sizes, self.sizes).repeat(4, 1))

    def forward(self, behaviors: Tensor, context: Tensor) -> Tensor:
        hidden: Tensor = self.lstm(torch.cat([behaviors, context], 2))[0]
        return hidden


class FacetAttention(nn.Module):
    """Equations 7 to 12. One matrix over all hidden states projects each and adds them up."""

    def __init__(self, hidden_size: int, profile_size: int, facets: int) -> None:
        super().__init__()
        count, size = (facets, _FACET_SIZE) if facets else (1, hidden_size)
        self._shape, self.size = (count, size), count * size
        self.project = nn.Linear(hidden_size, self.size, bias=False) if facets else nn.Identity()
        self.a0 = nn.Parameter(torch.randn(count, size) / size)
        self.a1 = nn.Linear(profile_size, self.size, bias=False)
        self.a2 = nn.Parameter(torch.randn(count, size, size) / size**0.5)
        self.bias = nn.Parameter(torch.zeros(size))
        self.a3 = nn.Linear(self.size, self.size, bias=False) if facets else nn.Identity()

    def forward(self, hidden: Tensor, profile: Tensor) -> Tensor:
        # Whole-matrix products with block-diagonal weights are quicker than a product per facet.
        facets = self.project(hidden)
        query = self.a1(profile) + self.bias.repeat(self._shape[0])
        a2, a0 = (torch.block_diag(*w) for w in (self.a2, self.a0))  # type: ignore[no-untyped-call]
        scores = torch.tanh(facets @ a2.T + query[:, None]) @ a0.T
        pooled = scores.transpose(1, 2).softmax(2) @ facets
        own = pooled.unflatten(2, self._shape).diagonal(dim1=1, dim2=2).transpose(1, 2)
        habits: Tensor = self.a3(own.flatten(1))
        return habits


class ResBlock(nn.Module):
    """Equations 18 and 19."""

    def __init__(self, size: int, *, skip: bool) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Linear(size, _BLOCK_SIZE), nn.PReLU(), nn.Dropout(_DROPOUT)),
            *(nn.Linear(_BLOCK_SIZE, _BLOCK_SIZE), nn.PReLU(), nn.Dropout(_DROPOUT)),
        )
        shortcut = nn.Identity() if size == _BLOCK_SIZE else nn.Linear(size, _BLOCK_SIZE, False)
        self.shortcut = shortcut if skip else None

    def forward(self, features: Tensor) -> Tensor:
        changed: Tensor = self.layers(features)
        return changed if self.shortcut is None else changed + self.shortcut(features)


class Network(nn.Module):
    """Gives a scaled outcome or class logits: in the paper's form all of it, else a correction.

    `hints` are what the linear model saw and said. The paper's form takes none.
    """

    def __init__(self, encoding: Encoding, variant: Variant, hint_size: int) -> None:
        super().__init__()
        self._paper, self._width = variant.paper, sum(encoding.widths)
        self._bounded = variant.paper and not encoding.target.classes
        attributes = encoding.profile_widths
        sizes = [max(_PROFILE_SIZE // len(attributes), 2)] * len(attributes)
        self.profile = nn.Linear(sum(attributes), sum(sizes), bias=False)
        _confine(self.profile.weight, _blocks(sizes, attributes))
        self.lstms = ContextLstms(
            encoding.widths, encoding.context_width, gated=variant.gated_context
        )
        self.attention = FacetAttention(sum(self.lstms.sizes), sum(sizes), variant.facets)
        self.trend = nn.LSTM(encoding.target.width, _TREND_SIZE, batch_first=True)
        self.social = nn.Sequential(nn.Linear(sdne.SIZE, _SOCIAL_SIZE), nn.PReLU())
        size = sum(sizes) + self.attention.size + _TREND_SIZE + _SOCIAL_SIZE + hint_size
        output = nn.Linear(_BLOCK_SIZE, encoding.target.width)
        for weight in output.parameters():  # An untrained network corrects nothing.
            nn.init.zeros_(weight)
        self.thin = nn.Dropout(_DROPOUT)
        self.decoder = nn.Sequential(
            *(ResBlock(_BLOCK_SIZE if n else size, skip=variant.skips) for n in range(_BLOCKS)),
            nn.Dropout(_DROPOUT),
            output,
        )

    def forward(self, inputs: Inputs, hints: Tensor) -> Tensor:
        profile, behaviors = self.profile(inputs.profile), inputs.days[..., : self._width]
        if not self._paper:
            behaviors = behaviors.asinh()
        habits = self.attention(self.lstms(behaviors, inputs.context), profile)
        after_each = nn.functional.pad(self.trend(inputs.past)[0], (0, 0, 1, 0))
        trend = after_each[torch.arange(len(after_each)), inputs.past_count]
        parts = [profile, habits, trend, self.social(inputs.embedding), self.thin(hints)]
        output: Tensor = self.decoder(torch.cat(parts, 1))
        return output.tanh() if self._bounded else output
