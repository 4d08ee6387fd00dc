"""A fitted model: its predictions, and its form as bytes."""

import io
from typing import Self

import msgspec
import numpy as np
import polars as pl
import torch
from scipy import special
from torch import Tensor, nn

from operators.hubs.calibration import Calibration, class_lifts
from operators.hubs.encoding import Encoding, Inputs, Target
from operators.hubs.forest import Forest
from operators.hubs.network import Network, Variant
from operators.hubs.record import Record
from operators.hubs.sdne import SIZE, Sdne
from operators.hubs.summary import Summary
from operators.hubs.view import View
from operators.settings import Risk
from state.arrays import Array

_MOST_FOR_LIFTS = 10_000
_STEPS_PER_DEVIATION = 256
_LEAST_CHANCE = 0.02  # No class is impossible just because no tree voted for it.


class Outline(msgspec.Struct):
    """All of a model but its weights."""

    encoding: Encoding
    variant: Variant
    members: int
    stages: list[int]
    """The numbers of days after which it was trained. Each has a blend of its own."""
    calibrations: list[Calibration] = []
    epochs: list[int] = []
    """The epoch at which each member was at its best."""


class Model(nn.Module):
    """A blend of a linear model, the mean of a few networks that correct it, and a forest."""

    linear: Tensor
    """[stage, has a past outcome, summary column or intercept, outcome column]."""
    moments: Tensor
    """[stage, mean or deviation, summary column]."""
    usual: nn.ParameterDict
    """[stage, column] for each input: the mean over the training samples."""

    def __init__(self, outline: Outline) -> None:
        super().__init__()
        self.outline = outline
        encoding, stages = outline.encoding, len(outline.stages)
        self.summary = Summary(encoding)
        columns, outputs = len(self.summary.groups), encoding.target.width
        self.sdne = Sdne()
        self.forests: list[Forest] = []
        """One for each stage. The paper's form has none."""
        hint_size = 0 if outline.variant.paper else columns + outputs
        self.members = nn.ModuleList(
            Network(encoding, outline.variant, hint_size) for _ in range(outline.members)
        )
        self.register_buffer("linear", torch.zeros(stages, 2, columns + 1, outputs))
        self.register_buffer("moments", torch.ones(stages, 2, columns))
        widths = {
            "profile": sum(encoding.profile_widths),
            "days": len(encoding.owners),
            "reactions": sum(encoding.reaction_widths),
            "past": outputs,
            "embedding": SIZE,
            "company": 2 + len(encoding.widths),
        }
        self.usual = nn.ParameterDict(
            {name: nn.Parameter(torch.zeros(stages, n), False) for name, n in widths.items()}
        )
        self.eval()

    @property
    def target(self) -> Target:
        return self.outline.encoding.target

    def view(self, record: Record, days: int) -> View:
        return View(self.outline.encoding, self.sdne, record, days)

    def stage(self, days: int) -> int:
        """Return the stage whose number of days is nearest, as a ratio."""
        return int(np.abs(np.log(np.divide(self.outline.stages, days))).argmin())

    def hints(self, stage: int, summary: Tensor, linear: Tensor) -> Tensor:
        if self.outline.variant.paper:
            return summary[:, :0]
        mean, deviation = self.moments[stage]
        return torch.cat([((summary - mean) / deviation).asinh() / 2, linear.asinh()], 1)

    def forest_rows(self, inputs: Inputs, summary: Tensor) -> Array:
        """Return the summary, rounded so that no tree splits on float errors, and who is new."""
        mean, deviation = self.moments[self.stage(inputs.length)]
        steps = ((summary - mean) / deviation * _STEPS_PER_DEVIATION).round()
        return torch.column_stack([steps, inputs.past_count == 0]).numpy()

    def forest_output(self, votes: Array) -> Tensor:
        """Put a forest's predictions on the scale of the other parts."""
        return torch.from_numpy(np.log(votes + _LEAST_CHANCE) if self.target.classes else votes)

    def forward(self, inputs: Inputs, trees: Tensor | None = None) -> Tensor:
        """Return [user, outcome column]: a scaled outcome, or calibrated logits.

        `trees` stands in for the forest's output.
        """
        stage, summary = self.stage(inputs.length), self.summary(inputs)
        new, known = summary @ self.linear[stage, :, :-1] + self.linear[stage, :, -1:]
        linear = known.where(inputs.past_count[:, None] > 0, new)
        calibration, hints = self.outline.calibrations[stage], self.hints(stage, summary, linear)
        network = torch.stack([member(inputs, hints) for member in self.members]).mean(0)
        output = torch.add(calibration.linear_share * linear, calibration.network_share * network)
        if not calibration.forest_share:
            return output
        if trees is None:
            votes = self.forests[stage].predict(self.forest_rows(inputs, summary))
            trees = self.forest_output(votes)
        return output + calibration.forest_share * trees

    @torch.no_grad()
    def predict(self, view: View, users: Array, risk: Risk | None) -> pl.DataFrame:
        """Return `value`, `low` and `high`, or `label` and `p`; and `p_risk` if there is a risk.

        Labels are picked for the macro-F1 of those among these users who have had an event.
        """
        outputs = [self(view.inputs(batch)) for batch in view.batches(users)]
        output, target = torch.cat(outputs).double().numpy(), self.target
        if target.classes:
            chances, seen = special.softmax(output, 1), view.has_events[users]
            lifts = class_lifts((chances[seen] if seen.any() else chances)[:_MOST_FOR_LIFTS])
            labels = (chances * lifts).argmax(1)
            columns = {"label": pl.Series(target.classes).gather(labels), "p": chances}
            if risk:
                columns["p_risk"] = chances[:, np.equal(target.classes, str(risk.label))].sum(1)
            return pl.DataFrame(columns)
        calibration = self.outline.calibrations[self.stage(view.length)]
        scaled, is_new = output[:, 0], view.past_count[users] == 0
        low, high = target.values(calibration.interval(scaled, is_new)).T
        columns = {"value": target.values(scaled), "low": low, "high": high}
        if risk:
            limit = ((risk.below or risk.above or 0) - target.center) / target.spread
            below = calibration.chance_below(limit, scaled, is_new)
            columns["p_risk"] = below if risk.above is None else 1 - below
        return pl.DataFrame(columns)

    def to_bytes(self) -> bytes:
        """Write a NumPy archive: the outline as JSON, and each weight as a plain array."""
        arrays = {name: weight.numpy() for name, weight in self.state_dict().items()}
        for stage, forest in enumerate(self.forests):
            arrays |= {f"forests.{stage}.{name}": part for name, part in forest._asdict().items()}
        outline, file = np.frombuffer(msgspec.json.encode(self.outline), np.uint8), io.BytesIO()
        np.savez_compressed(file, outline=outline, allow_pickle=False, **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
        model = cls(msgspec.json.decode(arrays.pop("outline").tobytes(), type=Outline))
        if not model.outline.variant.paper:
            model.forests = [
                Forest(*(arrays.pop(f"forests.{stage}.{name}") for name in Forest._fields))
                for stage in range(len(model.outline.stages))
            ]
        model.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
        return model.requires_grad_(False)
