"""The schedules that are one formula, and building any schedule from its settings. i counts steps from 0."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

from minigrad.core.arguments import real_number, whole_number
from minigrad.errors import ConfigError, InputTypeError
from minigrad.schedule.base import KINDS, Constant, Schedule


class Linear(Schedule):
    """a + (b − a) · min(i, N) / N: a straight line from a to b over N steps, and b from then on."""

    kind = "linear"

    def __init__(self, initial_lr: float, final_lr: float, num_iters: int) -> None:
        self.initial_lr = positive(self, "initial_lr", initial_lr, most=1)
        self.final_lr = real_number(self, "final_lr", final_lr, 0, 1)
        self.num_iters = whole_number(self, "num_iters", num_iters)

    def rate(self, i: int) -> float:
        return self.initial_lr + (self.final_lr - self.initial_lr) * (min(i, self.num_iters) / self.num_iters)


class Cosine(Schedule):
    """m + (a − m) · (1 + cos(π i / N)) / 2: half a wave from a down to m over N steps.

    After N steps it rises again, as in PyTorch. With `hold=True` it stays at m.
    """

    kind = "cosine"

    def __init__(self, initial_lr: float, num_iters: int, min_lr: float = 0.0, hold: bool = False) -> None:
        self.initial_lr = positive(self, "initial_lr", initial_lr, most=1)
        self.num_iters = whole_number(self, "num_iters", num_iters)
        self.min_lr = real_number(self, "min_lr", min_lr, 0, self.initial_lr)
        if hold not in (True, False):
            raise ConfigError(f"Cosine needs hold to be True or False, not {hold!r}.")
        self.hold = bool(hold)

    def rate(self, i: int) -> float:
        if self.hold and i > self.num_iters:
            return self.min_lr
        return self.min_lr + (self.initial_lr - self.min_lr) * (1 + math.cos(math.pi * i / self.num_iters)) / 2


class Exponential(Schedule):
    """a · γⁱ."""

    kind = "exponential"

    def __init__(self, initial_lr: float, gamma: float) -> None:
        self.initial_lr = positive(self, "initial_lr", initial_lr, most=1)
        self.gamma = positive(self, "gamma", gamma, most=1)

    def rate(self, i: int) -> float:
        return self.initial_lr * self.gamma**i


class Noam(Schedule):
    """f / √D · min(1 / √t, t / W^1.5) with t = i + 1: the Transformer's linear rise over W steps, then a slow fall."""

    kind = "noam"

    def __init__(self, factor: float, warmup_steps: int = 4000, model_size: int = 512) -> None:
        self.factor = positive(self, "factor", factor)
        self.warmup_steps = whole_number(self, "warmup_steps", warmup_steps)
        self.model_size = whole_number(self, "model_size", model_size)

    def rate(self, i: int) -> float:
        t = i + 1
        return self.factor / math.sqrt(self.model_size) * min(1 / math.sqrt(t), t / self.warmup_steps**1.5)


class Step(Schedule):
    """a · γ^⌊i / S⌋: a staircase with a drop every S steps."""

    kind = "step"

    def __init__(self, initial_lr: float, step_size: int, gamma: float = 0.1) -> None:
        self.initial_lr = real_number(self, "initial_lr", initial_lr, least=0)
        self.step_size = whole_number(self, "step_size", step_size)
        self.gamma = real_number(self, "gamma", gamma, least=0)

    def rate(self, i: int) -> float:
        return self.initial_lr * self.gamma ** (i // self.step_size)


def from_config(config: Mapping[str, Any]) -> Schedule:
    """Build a schedule from its settings, such as `{"kind": "cosine", "initial_lr": 0.5, "num_iters": 2}`."""
    if not isinstance(config, Mapping) or not isinstance(config.get("kind"), str):
        raise ConfigError(f"The config of a schedule is a dict with a 'kind', not {config!r}.")
    settings = dict(config)
    kind = settings.pop("kind")
    if kind not in KINDS:
        kinds = sorted(name for name in KINDS if not name.startswith("_"))
        raise ConfigError(f"There is no schedule of kind {kind!r}. Choose one of: {', '.join(kinds)}.")
    signature = inspect.signature(KINDS[kind])
    try:
        signature.bind(**settings)
    except TypeError as error:
        raise ConfigError(f"A {kind} schedule has the fields {', '.join(signature.parameters)}: {error}.") from None
    return KINDS[kind](**settings)


def as_schedule(lr: Any) -> Schedule:
    """A schedule from a schedule, its config, or a number."""
    if isinstance(lr, Schedule):
        return lr
    if isinstance(lr, Mapping) and "kind" in lr:
        return from_config(lr)
    if isinstance(lr, bool) or not hasattr(lr, "__float__"):
        raise InputTypeError(
            f"A learning rate is a number, a schedule or a config with a 'kind', not a {type(lr).__name__}. "
            "(An optimizer takes no parameters: it gets the model in `step`.)"
        )
    return Constant(lr)


def positive(owner: Schedule, name: str, value: float, most: float = math.inf) -> float:
    """A constructor's argument that must be above 0."""
    if real_number(owner, name, value, 0, most) == 0:
        raise ConfigError(f"{type(owner).__name__} needs {name} to be above 0.")
    return float(value)
