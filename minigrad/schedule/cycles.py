"""Schedules that rise as well as fall. i counts steps from 0."""

import math

from minigrad.core.arguments import one_of, real_number, whole_number
from minigrad.schedule.base import Schedule
from minigrad.schedule.curves import positive


class OneCycle(Schedule):
    """Rise from max_lr / div_factor to max_lr in the first `pct_start` of the steps, and then fall far below the start.

    The last rate is the first one over `final_div_factor`, and holds from then on. Each phase is half a cosine wave, or
    with `anneal_strategy="linear"` a line. With `three_phase` it first falls back as fast as it rose.
    """

    kind = "one_cycle"

    def __init__(
        self,
        max_lr: float,
        total_steps: int,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
    ) -> None:
        self.max_lr = positive(self, "max_lr", max_lr)
        self.total_steps = whole_number(self, "total_steps", total_steps)
        self.three_phase = bool(one_of(self, "three_phase", three_phase, (False, True)))
        self.pct_start = real_number(self, "pct_start", pct_start, 0, 0.5 if three_phase else 1)
        self.anneal_strategy = one_of(self, "anneal_strategy", anneal_strategy, ("cos", "linear"))
        self.div_factor = positive(self, "div_factor", div_factor)
        self.final_div_factor = positive(self, "final_div_factor", final_div_factor)

    def rate(self, i: int) -> float:
        first, peak = self.max_lr / self.div_factor, self.pct_start * self.total_steps - 1
        back = [(2 * peak, first)] if self.three_phase else []
        start, rate = 0.0, first
        for end, target in [(peak, self.max_lr), *back, (self.total_steps - 1, first / self.final_div_factor)]:
            if i < end:
                done = (i - start) / (end - start)
                left = (1 + math.cos(math.pi * done)) / 2 if self.anneal_strategy == "cos" else 1 - done
                return target + (rate - target) * left
            start, rate = end, target
        return rate


class WarmRestarts(Schedule):
    """m + (a − m) · (1 + cos(π t / N)) / 2, where t starts again from 0 whenever it reaches N.

    The first cycle has N = `num_iters` steps, and each later one is `multiplier` times as long as the one before.
    """

    kind = "warm_restarts"

    def __init__(self, initial_lr: float, num_iters: int, multiplier: int = 1, min_lr: float = 0.0) -> None:
        self.initial_lr = positive(self, "initial_lr", initial_lr)
        self.num_iters = whole_number(self, "num_iters", num_iters)
        self.multiplier = whole_number(self, "multiplier", multiplier)
        self.min_lr = real_number(self, "min_lr", min_lr, 0, self.initial_lr)

    def rate(self, i: int) -> float:
        length = self.num_iters
        t = i % length if self.multiplier == 1 else i
        while t >= length:
            t, length = t - length, length * self.multiplier
        return self.min_lr + (self.initial_lr - self.min_lr) * (1 + math.cos(math.pi * t / length)) / 2
