"""RMSprop."""

from dataclasses import dataclass

import numpy as np

from minigrad.backend.arrays import Array, all_on_numpy, xp
from minigrad.core.arguments import real_number
from minigrad.ops.op import op
from minigrad.optim.rules.base import LibraryRule, Rule, State, blend_into


@dataclass
class RMSpropRule(LibraryRule):
    """Divide the gradient by its recent root mean square.

    g ← g + decay · w
    v ← α · v + (1 − α) · g²
    m ← α · m + (1 − α) · g                        (if centered; else m = 0)
    b ← momentum · b + g / (√(v − m²) + eps)
    w ← w − lr · b
    """

    kind = "rmsprop"

    alpha: float = 0.99
    eps: float = 1e-8
    weight_decay: float = 0.0
    momentum: float = 0.0
    centered: bool = False

    def init(self, weight: Array) -> State:
        used = {"square": True, "mean": self.centered, "velocity": self.momentum}
        return {name: xp(weight).zeros_like(weight) for name in used if used[name]}

    def step(self, weight: Array, grad: Array, state: State, lr: float) -> None:
        if self.weight_decay:
            grad = grad + self.weight_decay * weight
        square = state["square"]
        blend_into(square, grad * grad, self.alpha)
        if self.centered:
            mean = state["mean"]
            blend_into(mean, grad, self.alpha)
            square = np.maximum(square - mean * mean, 0)  # rounding can take a steady gradient's variance below 0
        direction = grad / (np.sqrt(square) + self.eps)
        if self.momentum:
            state["velocity"] *= self.momentum
            state["velocity"] += direction
            direction = state["velocity"]
        weight -= lr * direction

    def step_all(self, weights: list[Array], grads: list[Array], states: list[State], lrs: list[float]) -> None:
        if all_on_numpy(weights):
            for weight, grad, state, lr in zip(weights, grads, states, lrs, strict=True):
                RMSpropRule.step(self, weight, grad, state, lr)
        else:
            squares = [state["square"] for state in states]
            means = [state["mean"] for state in states] if self.centered else None
            velocities = [state["velocity"] for state in states] if self.momentum else None
            settings = self.alpha, self.eps, self.weight_decay, self.momentum
            rmsprop_step(weights, grads, squares, means, velocities, lrs, *settings)

    def __post_init__(self) -> None:
        self.alpha = real_number(self, "alpha", self.alpha, 0, 1)
        self._at_least_zero("eps", "weight_decay", "momentum")


@op
def rmsprop_step(
    weights: list[Array],
    grads: list[Array],
    squares: list[Array],
    means: list[Array] | None,
    velocities: list[Array] | None,
    lrs: list[float],
    alpha: float,
    eps: float,
    weight_decay: float,
    momentum: float,
) -> None:
    """`RMSpropRule.step` for each parameter, in the form that one kernel replaces."""
    rule = RMSpropRule(alpha, eps, weight_decay, momentum if velocities else 0.0, centered=means is not None)
    states = [
        {"square": square, "mean": means and means[i], "velocity": velocities and velocities[i]}
        for i, square in enumerate(squares)
    ]
    Rule.step_all(rule, weights, grads, states, lrs)
