"""Adagrad."""

from dataclasses import dataclass

from minigrad.backend.arrays import Array, xp
from minigrad.optim.rules.base import LibraryRule, State


@dataclass
class AdagradRule(LibraryRule):
    """Divide by the root of all squared gradients so far, so that a weight slows down the more it has been pushed.

    g ← g + decay · w
    s ← s + g²
    w ← w − lr / (1 + (t − 1) · lr_decay) · g / (√s + eps)
    """

    kind = "adagrad"

    lr_decay: float = 0.0
    weight_decay: float = 0.0
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10

    def __post_init__(self) -> None:
        self._at_least_zero("lr_decay", "weight_decay", "initial_accumulator_value", "eps")

    def init(self, weight: Array) -> State:
        return {"step": 0, "sum": xp(weight).full_like(weight, self.initial_accumulator_value)}

    def step(self, weight: Array, grad: Array, state: State, lr: float) -> None:
        state["step"] += 1
        if self.weight_decay:
            grad = grad + self.weight_decay * weight
        state["sum"] += grad * grad
        weight -= lr / (1 + (state["step"] - 1) * self.lr_decay) * grad / (xp(weight).sqrt(state["sum"]) + self.eps)
