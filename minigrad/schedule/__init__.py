"""Learning-rate schedules. `step()` returns the rate to use now; an optimizer takes one as its `lr`."""

from minigrad.schedule.base import Schedule, from_config
from minigrad.schedule.combined import Composed, Sequential, warmup
from minigrad.schedule.curves import Constant, Cosine, Exponential, Linear, Noam, Step

__all__ = [
    "Composed",
    "Constant",
    "Cosine",
    "Exponential",
    "Linear",
    "Noam",
    "Schedule",
    "Sequential",
    "Step",
    "from_config",
    "warmup",
]
