"""What L-BFGS and the per-parameter optimizers share: one model, and a schedule."""

from collections.abc import Callable
from typing import Any

from minigrad.core.guards import explain_arguments, lacks
from minigrad.core.module import Module
from minigrad.errors import ConfigError, StateError
from minigrad.optim.bookkeeping.index import ModelIndex
from minigrad.records.recorded import Recorded
from minigrad.records.tags import Record
from minigrad.schedule import Schedule
from minigrad.schedule.curves import as_schedule

_FIXED = {"groups", "clip_value", "clip_norm", "clip_global_norm", "l1", "l2", "decay_bias_and_norm", "maximize"}


@lacks("zero_grad", "param_groups", "state_dict")
class BaseOptimizer(Recorded):
    """It belongs to the first model that it steps. That model may be wrapped, frozen or given new layers later."""

    _section = "optimizer"

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        explain_arguments(cls)

    def __init__(self, lr: float | Schedule) -> None:
        self.schedule = as_schedule(lr)
        self._model: Module | None = None
        self._index: ModelIndex | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        """Refuse a setting that would be kept and never read. A subclass may have any attributes."""
        if type(self).__module__.startswith("minigrad.") and "rule" in vars(self) and not name.startswith("_"):
            if name in getattr(vars(self)["rule"], "__dict__", ()):
                raise ConfigError(f"{name} is a setting of the rule. Write `optimizer.rule.{name} = ...`.")
            if name in _FIXED:
                raise ConfigError(f"{name} is fixed once {type(self).__name__} is built. Pass it to the constructor.")
        super().__setattr__(name, value)

    @property
    def lr(self) -> float:
        """The rate of the next step, before groups and multipliers. Assign a number or a schedule to change it."""
        return self.schedule.current

    @lr.setter
    def lr(self, lr: float | Schedule) -> None:
        self.schedule = as_schedule(lr)

    def schedules(self) -> list[Schedule]:
        """Its own schedule, and then those of its groups."""
        return [self.schedule]

    def load_record(self, record: Record) -> None:
        """Go on from a record. Before the first step there is no model, so that step checks the paths and shapes."""
        self.prepare_load(record, self._model)()

    def prepare_load(self, record: Record, model: Module | None) -> Callable[[], None]:
        """Check a record against a model, changing nothing. What this returns loads it, and cannot fail."""
        raise NotImplementedError

    def check_model(self, model: Module) -> ModelIndex:
        """Refuse a model that is not this optimizer's. Returns the index of its parameters that the check made."""
        index, other = ModelIndex(model), None if self._model is model else self._model
        if other is not None and ModelIndex(other).paths.keys() != index.paths.keys():
            raise StateError(
                f"This {type(self).__name__} belongs to the first model that it met, and this model has other "
                "parameters. Make a new optimizer; `new.load_record(old.to_record())` carries the progress over."
            )
        return index

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_index": None}  # it knows objects by their ids, which their copies do not have
