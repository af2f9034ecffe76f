"""What every schedule shares: the count of steps, the record and the config. A plain number is a `Constant`."""

import copy
import inspect
import math
from typing import Any, ClassVar, Self

from minigrad.core.arguments import real_number
from minigrad.core.guards import explain_arguments
from minigrad.errors import ConfigError, UnsupportedError
from minigrad.records.recorded import Recorded
from minigrad.records.tags import Record, check_tag, count

VERSION = 1

KINDS: dict[str, type["Schedule"]] = {}  # every subclass, for `from_config`


class Schedule(Recorded):
    """A learning rate for each step. A subclass writes `rate`; the base counts the steps and writes the record.

    A subclass that keeps its constructor's arguments under their own names has a config too.
    """

    kind: ClassVar[str]  # names it in configs and records; by default the name of the class
    steps = 0  # how many rates have been used
    _section = "schedule"

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.kind = vars(cls).get("kind", cls.__name__)
        KINDS[cls.kind] = cls
        explain_arguments(cls)

    def rate(self, i: int) -> float:
        """The rate at call i, counted from 0. Changes nothing."""
        raise UnsupportedError(f"{type(self).__name__} has no `rate(self, i)`. Write it.")

    @property
    def current(self) -> float:
        """The rate that the next `step` will return."""
        try:
            rate = float(self.rate(self.steps))
        except OverflowError:
            rate = math.inf
        if not 0 <= rate < math.inf:
            raise ConfigError(
                f"{type(self).__name__} gave the rate {rate} at step {self.steps}. A rate is finite and not negative."
            )
        return rate

    def step(self) -> float:
        """Return the rate to use now, and move on by one."""
        rate = self.current
        self.steps += 1
        return rate

    def copy(self) -> Self:
        """An independent schedule at the same step."""
        return copy.deepcopy(self)

    def to_config(self) -> dict[str, Any]:
        """The settings, ready for JSON. `from_config` builds the schedule from them, at step 0."""
        names = inspect.signature(type(self)).parameters
        if missing := [name for name in names if not hasattr(self, name)]:
            raise UnsupportedError(
                f"{type(self).__name__} has no config, since it does not keep its argument as `self.{missing[0]}`."
            )
        return {"kind": self.kind} | {name: _as_config(getattr(self, name)) for name in names}

    def to_record(self) -> Record:
        """The state, as a flat dict of scalars."""
        return {"kind": self.kind, "version": VERSION, "steps": self.steps}

    def load_record(self, record: Record) -> None:
        check_tag(record, self.kind, VERSION, "the schedule")
        self.steps = count(record, "steps", "the schedule")

    def __repr__(self) -> str:
        names = [name for name in inspect.signature(type(self)).parameters if hasattr(self, name)]
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"


class Constant(Schedule):
    """The same rate at every step."""

    kind = "constant"

    def __init__(self, lr: float) -> None:
        self.lr = real_number(self, "lr", lr, least=0)

    def rate(self, i: int) -> float:
        return self.lr


def _as_config(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_as_config(item) for item in value]
    return value.to_config() if isinstance(value, Schedule) else value
