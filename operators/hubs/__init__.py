"""HUBS: a user's outcome from their habits, profile, past and friends.

Each module reads only those before it:

* `threads`: a limit of one.
* `record`: what is known of a period, as plain arrays and frames.
* `sdne`: the embedding of the friendship graph.
* `encoding`: the inputs, and the scalers and vocabularies that make them.
* `summary`: a period's days as a few numbers, for linear models and trees.
* `view`: from a record, as it stood on a day, to inputs.
* `network`: the paper's network.
* `calibration`: intervals and probabilities from out-of-sample errors.
* `linear`: the model whose residual the network fits.
* `forest`: the trees that are blended with those two.
* `model`: those parts together, as predictions and as bytes.
* `training`, `explanation`, `baselines`: fitting a model, its `why`, and its rivals.
"""

from importlib.util import find_spec

from state.errors import MissingExtraError

if not (find_spec("torch") and find_spec("sklearn")):
    raise MissingExtraError("training or scoring")
