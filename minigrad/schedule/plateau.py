"""The schedule that follows a metric, and not the count of steps."""

import math

from minigrad.core.arguments import one_of, real_number, whole_number
from minigrad.errors import ConfigError, InputTypeError
from minigrad.records.tags import Record, check_tag, count, field
from minigrad.schedule.base import VERSION, Schedule
from minigrad.schedule.curves import positive

_COUNTS = ("steps", "drops", "bad_epochs", "cooling")


class Plateau(Schedule):
    """Multiply the rate by `factor` whenever a metric has failed to improve for more than `patience` epochs.

    A Learner tells it `metric` after each epoch: by default "valid_loss", or "loss" without validation data. In a loop
    of your own, call `observe(value)`. `mode` is "min" or "max"; without it the Learner goes by the metric.

    To improve is to beat the best value by `threshold`: a share of it, or with `threshold_mode="abs"` an amount. After
    a drop, `cooldown` epochs are not counted. The rate never goes below `min_lr`.
    """

    kind = "plateau"

    def __init__(
        self,
        initial_lr: float,
        factor: float = 0.1,
        patience: int = 10,
        *,
        metric: str | None = None,
        mode: str | None = None,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0.0,
    ) -> None:
        self.initial_lr = positive(self, "initial_lr", initial_lr)
        self.factor = positive(self, "factor", factor)
        if self.factor >= 1:
            raise ConfigError(f"Plateau needs factor to be below 1, not {factor!r}.")
        self.patience = whole_number(self, "patience", patience, least=0)
        if not isinstance(metric, str | None):
            raise ConfigError(f'Plateau needs metric to be a name, such as "valid_accuracy", not {metric!r}.')
        self.metric = metric
        self.mode = one_of(self, "mode", mode, (None, "min", "max"))
        self.threshold = real_number(self, "threshold", threshold, least=0)
        self.threshold_mode = one_of(self, "threshold_mode", threshold_mode, ("rel", "abs"))
        self.cooldown = whole_number(self, "cooldown", cooldown, least=0)
        self.min_lr = real_number(self, "min_lr", min_lr, 0, self.initial_lr)
        self.best = math.nan  # until there is a value
        self.drops = self.bad_epochs = self.cooling = 0

    def rate(self, i: int) -> float:
        return max(self.initial_lr * self.factor**self.drops, self.min_lr)

    def observe(self, value: float, higher_is_better: bool = False) -> None:
        """Take one epoch's value of the metric. `higher_is_better` counts only without a `mode`. NaN never improves."""
        if isinstance(value, str) or not hasattr(value, "__float__") or getattr(value, "size", 1) != 1:
            raise InputTypeError(f"Plateau observes one number, not {value!r}.")
        value, sign = float(value), 1 if (self.mode == "max" if self.mode else higher_is_better) else -1
        margin = self.threshold * (abs(self.best) if self.threshold_mode == "rel" else 1)
        if math.isfinite(value) and (math.isnan(self.best) or sign * (value - self.best) > margin):
            self.best, self.bad_epochs = value, 0
        else:
            self.bad_epochs += 1
        if self.cooling:
            self.cooling, self.bad_epochs = self.cooling - 1, 0
        if self.bad_epochs > self.patience:
            self.drops, self.cooling, self.bad_epochs = self.drops + 1, self.cooldown, 0

    def to_record(self) -> Record:
        best = {} if math.isnan(self.best) else {"best": self.best}
        return super().to_record() | {name: getattr(self, name) for name in _COUNTS} | best

    def load_record(self, record: Record) -> None:
        check_tag(record, self.kind, VERSION, "the schedule")
        counts = {name: count(record, name, "the schedule") for name in _COUNTS}
        self.best = field(record, "best", float, "the schedule") if "best" in record else math.nan
        vars(self).update(counts)
