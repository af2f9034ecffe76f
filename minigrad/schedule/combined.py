"""Schedules made of other schedules."""

import bisect
import itertools
import math
import statistics
from collections.abc import Callable, Sequence

from minigrad.core.arguments import whole_number
from minigrad.errors import ConfigError, StateError
from minigrad.records.tags import Record
from minigrad.schedule.base import Schedule
from minigrad.schedule.curves import Linear, as_schedule

_REDUCTIONS: dict[str, Callable[[list[float]], float]] = {"prod": math.prod, "sum": math.fsum, "avg": statistics.fmean}


class _Composite(Schedule):
    """It counts the steps for its children, so one schedule may appear twice. Child j's record has the prefix `j.`."""

    def __init__(self, schedulers: Sequence[Schedule | float]) -> None:
        if not isinstance(schedulers, list | tuple) or not schedulers:
            raise ConfigError(f"{type(self).__name__} needs a list of at least one schedule, not {schedulers!r}.")
        self.schedulers = [as_schedule(child) for child in schedulers]

    def _steps_of(self, j: int) -> int:
        """How many rates child j has given."""
        return self.steps

    def to_record(self) -> Record:
        record = super().to_record()
        for j, child in enumerate(self.schedulers):
            child = child.copy()
            child.steps = self._steps_of(j)
            record |= {f"{j}.{name}": value for name, value in child.to_record().items()}
        return record

    def load_record(self, record: Record) -> None:
        Schedule.load_record(self.copy(), record)
        children: dict[str, Record] = {}
        for key, value in record.items():
            j, _, name = str(key).partition(".")
            if j.isdecimal():
                children.setdefault(j, {})[name] = value
        if children.keys() != {str(j) for j in range(len(self.schedulers))}:
            raise StateError(
                f"The record of the {self.kind} schedule has {len(children)} children, "
                f"but this one has {len(self.schedulers)}."
            )
        # Load into copies first, so that an error in any child's record changes nothing.
        for schedulers in (self.copy().schedulers, self.schedulers):
            for number, child in enumerate(schedulers):
                child.load_record(children[str(number)])
        super().load_record(record)


class Composed(_Composite):
    """The product (`prod`), `sum` or mean (`avg`) of several schedules' rates."""

    kind = "composed"

    def __init__(self, schedulers: Sequence[Schedule | float], reduction: str = "prod") -> None:
        super().__init__(schedulers)
        if not isinstance(reduction, str) or reduction not in _REDUCTIONS:
            raise ConfigError(f"Composed needs reduction to be one of {', '.join(_REDUCTIONS)}, not {reduction!r}.")
        self.reduction = reduction

    def rate(self, i: int) -> float:
        return _REDUCTIONS[self.reduction]([child.rate(i) for child in self.schedulers])


class Sequential(_Composite):
    """One schedule after another. At each milestone the next one takes over, from its own step 0."""

    kind = "sequential"

    def __init__(self, schedulers: Sequence[Schedule | float], milestones: Sequence[int]) -> None:
        super().__init__(schedulers)
        if not isinstance(milestones, list | tuple) or len(milestones) != len(schedulers) - 1:
            raise ConfigError(
                f"Sequential needs a list of {len(schedulers) - 1} milestones for {len(schedulers)} schedules, "
                f"not {milestones!r}."
            )
        self.milestones = [whole_number(self, "each milestone", milestone) for milestone in milestones]
        if any(a >= b for a, b in itertools.pairwise(self.milestones)):
            raise ConfigError(f"Sequential needs rising milestones, not {self.milestones}.")

    def rate(self, i: int) -> float:
        j = bisect.bisect_right(self.milestones, i)
        return self.schedulers[j].rate(i - self.milestones[j - 1] if j else i)

    def _steps_of(self, j: int) -> int:
        start, end = [0, *self.milestones, self.steps][j : j + 2]
        return max(min(self.steps, end) - start, 0)


def warmup(schedule: Schedule | float, steps: int) -> Schedule:
    """Rise in a straight line for `steps` steps, then follow `schedule` from its own step 0.

    With r the first rate of `schedule`, the rates are r / steps, 2r / steps, ..., r.
    """
    schedule = as_schedule(schedule)
    if whole_number(schedule, "the steps of its warm-up", steps, least=0) == 0:
        return schedule
    rise = Composed([Linear(1 / steps, 1.0, max(steps - 1, 1)), schedule.rate(0)])
    return Sequential([rise, schedule], [steps])
