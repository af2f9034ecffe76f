"""Learning-rate schedules. `step()` returns the rate to use now; an optimizer takes one as its `lr`."""

from minigrad.schedule.base import Constant, Schedule
from minigrad.schedule.combined import Composed, Sequential, warmup
from minigrad.schedule.curves import Cosine, Exponential, Linear, Noam, Step, from_config
from minigrad.schedule.cycles import OneCycle, WarmRestarts
from minigrad.schedule.plateau import Plateau

__all__ = [
    "Composed",
    "Constant",
    "Cosine",
    "Exponential",
    "Linear",
    "Noam",
    "OneCycle",
    "Plateau",
    "Schedule",
    "Sequential",
    "Step",
    "WarmRestarts",
    "from_config",
    "warmup",
]
