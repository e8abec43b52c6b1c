"""Which sample comes when, on which rank, and where to resume. Pure: no I/O."""

from ._hashing import draw, permute
from ._orders import BuiltInOrder, Cursor, FormingPlace, Order, Planned, SamplerOrder, spare_among
from ._sequences import Sequential, Shuffled, WeightedSampler
from ._state import dump_state, load_state
from ._step import Sampler, Step
from ._streams import StreamOrder
from ._stretches import ENDLESS, Stretches

__all__ = [
    "ENDLESS",
    "BuiltInOrder",
    "Cursor",
    "FormingPlace",
    "Order",
    "Planned",
    "Sampler",
    "SamplerOrder",
    "Sequential",
    "Shuffled",
    "Step",
    "StreamOrder",
    "Stretches",
    "WeightedSampler",
    "draw",
    "dump_state",
    "load_state",
    "permute",
    "spare_among",
]
