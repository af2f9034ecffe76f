"""RMSprop. The equations are in `ops.optimizers.rmsprop`."""

from dataclasses import dataclass
from typing import Unpack

from minigrad.backend.arrays import Array, xp
from minigrad.core.arguments import real_number
from minigrad.ops.optimizers import rmsprop_step
from minigrad.optim.optimizer import Optimizer, Options
from minigrad.optim.rule import LibraryRule, State
from minigrad.schedule import Schedule


@dataclass
class RMSpropRule(LibraryRule):
    """w ← w − lr · g / (√v + eps), where v is a moving average of g², or if `centered` the variance of g."""

    kind = "rmsprop"

    alpha: float = 0.99
    eps: float = 1e-8
    weight_decay: float = 0.0
    momentum: float = 0.0
    centered: bool = False

    def __post_init__(self) -> None:
        self.alpha = real_number(self, "alpha", self.alpha, 0, 1)
        self._at_least_zero("eps", "weight_decay", "momentum")

    def init(self, weight: Array) -> State:
        used = {"square": True, "mean": self.centered, "velocity": self.momentum}
        return {name: xp(weight).zeros_like(weight) for name in used if used[name]}

    def step(self, weight: Array, grad: Array, state: State, lr: float) -> None:
        RMSpropRule.step_all(self, [weight], [grad], [state], [lr])

    def step_all(self, weights: list[Array], grads: list[Array], states: list[State], lrs: list[float]) -> None:
        squares = [state["square"] for state in states]
        means = [state["mean"] for state in states] if self.centered else None
        velocities = [state["velocity"] for state in states] if self.momentum else None
        settings = self.alpha, self.eps, self.weight_decay, self.momentum
        rmsprop_step(weights, grads, squares, means, velocities, lrs, *settings)


class RMSprop(Optimizer):
    """RMSprop (Tieleman and Hinton, 2012). `options` are those of `Optimizer`."""

    def __init__(
        self,
        lr: float | Schedule = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(RMSpropRule(alpha, eps, weight_decay, momentum, centered), lr, **options)
