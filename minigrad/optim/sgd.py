"""Stochastic gradient descent. The equations are in `ops.optimizers.sgd`."""

from dataclasses import dataclass
from typing import Unpack

from minigrad.backend.arrays import Array, xp
from minigrad.core.arguments import real_number
from minigrad.errors import ConfigError
from minigrad.ops.optimizers import sgd_step
from minigrad.optim.optimizer import Optimizer, Options
from minigrad.optim.rule import LibraryRule, State
from minigrad.schedule import Schedule


@dataclass
class SGDRule(LibraryRule):
    """w ← w − lr · g, or with momentum w ← w − lr · v, where v ← momentum · v + (1 − dampening) · g."""

    kind = "sgd"

    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        self._at_least_zero("momentum", "weight_decay")
        self.dampening = real_number(self, "dampening", self.dampening, 0, 1)
        if self.nesterov and (not self.momentum or self.dampening):
            raise ConfigError("SGD with nesterov=True needs a momentum above 0 and no dampening.")

    def init(self, weight: Array) -> State:
        return {"step": 0, "velocity": xp(weight).zeros_like(weight)} if self.momentum else {"step": 0}

    def step(self, weight: Array, grad: Array, state: State, lr: float) -> None:
        SGDRule.step_all(self, [weight], [grad], [state], [lr])

    def step_all(self, weights: list[Array], grads: list[Array], states: list[State], lrs: list[float]) -> None:
        velocities = [state["velocity"] for state in states] if self.momentum else None
        for state in states:
            state["step"] += 1
        steps = [state["step"] for state in states]
        sgd_step(
            weights, grads, velocities, lrs, steps, self.momentum, self.dampening, self.weight_decay, self.nesterov
        )


class SGD(Optimizer):
    """Stochastic gradient descent, with momentum if asked. `options` are those of `Optimizer`."""

    def __init__(
        self,
        lr: float | Schedule = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(SGDRule(momentum, dampening, weight_decay, nesterov), lr, **options)
