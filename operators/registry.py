"""Every operator, under the name that the `operators` setting gives it."""

from operators.activity import Activity
from operators.attributes import Attributes
from operators.base import Operator
from operators.declared import Declared
from operators.features import Features
from operators.friendship import Friendship
from operators.rate import Rate
from operators.sequence import NextAction, Transitions
from operators.volume import Volume

# They run in this order, so each comes after those that it reads.
MODELS: dict[str, tuple[type[Operator], ...]] = {
    "features": (Features,),
    "sequence": (NextAction, Transitions),
    "friendship": (Friendship,),
    "activity": (Activity,),
    "rate": (Rate,),
}
ALWAYS: tuple[type[Operator], ...] = (Declared, Attributes, Volume)
