"""Adam and AdamW."""

import math
from dataclasses import dataclass

import numpy as np

from minigrad.backend.arrays import Array, all_on_numpy, xp
from minigrad.errors import ConfigError
from minigrad.ops.op import op
from minigrad.optim.rules.base import LibraryRule, Rule, State


@dataclass
class AdamRule(LibraryRule):
    """Divide the mean gradient by its root mean square, so that every weight moves by about lr.

    g ← g + decay · w                              (Adam)
    m ← β₁ · m + (1 − β₁) · g                      m̂ = m / (1 − β₁ᵗ), since m starts at 0
    v ← β₂ · v + (1 − β₂) · g²                     v̂ = v / (1 − β₂ᵗ); AMSGrad takes the peak of v so far
    w ← w − lr · decay · w                         (AdamW; if cautious, only where w and m have one sign)
    w ← w − lr · m̂ / (√v̂ + eps)
    """

    kind = "adam"

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    amsgrad: bool = False
    decoupled_weight_decay: bool = False
    cautious: bool = False

    def init(self, weight: Array) -> State:
        names = ("mean", "square", "peak") if self.amsgrad else ("mean", "square")
        return {"step": 0} | {name: xp(weight).zeros_like(weight) for name in names}

    def step(self, weight: Array, grad: Array, state: State, lr: float) -> None:
        beta1, beta2 = self.betas
        mean, square = state["mean"], state["square"]
        t = state["step"] = state["step"] + 1
        if self.weight_decay and not self.decoupled_weight_decay:
            grad = grad + self.weight_decay * weight
        mean *= beta1
        mean += (1 - beta1) * grad
        square *= beta2
        square += (1 - beta2) * (grad * grad)
        if self.amsgrad:
            square = np.maximum(state["peak"], square, out=state["peak"])
        if self.weight_decay and self.decoupled_weight_decay:
            decayed = weight * (np.sign(weight) == np.sign(mean)) if self.cautious else weight
            weight -= lr * self.weight_decay * decayed
        weight -= lr / (1 - beta1**t) * mean / (np.sqrt(square) / math.sqrt(1 - beta2**t) + self.eps)

    def step_all(self, weights: list[Array], grads: list[Array], states: list[State], lrs: list[float]) -> None:
        if self.amsgrad or self.cautious:  # no kernel has these
            super().step_all(weights, grads, states, lrs)
        elif all_on_numpy(weights):
            for weight, grad, state, lr in zip(weights, grads, states, lrs, strict=True):
                AdamRule.step(self, weight, grad, state, lr)
        else:
            for state in states:
                state["step"] += 1
            means, squares, steps = ([state[name] for state in states] for name in ("mean", "square", "step"))
            (beta1, beta2), decoupled = self.betas, self.decoupled_weight_decay
            adam_step(weights, grads, means, squares, lrs, steps, beta1, beta2, self.eps, self.weight_decay, decoupled)

    def __post_init__(self) -> None:
        self.betas = self._betas(self.betas, 2)
        self._at_least_zero("eps", "weight_decay")
        if self.cautious and not self.decoupled_weight_decay:
            raise ConfigError("Cautious decay is decoupled decay: use AdamW.")


@dataclass
class AdamWRule(AdamRule):
    """Adam with the decay kept out of the averages: w ← w − lr · decay · w, and then Adam's step."""

    kind = "adamw"

    weight_decay: float = 0.01
    decoupled_weight_decay: bool = True


@op
def adam_step(
    weights: list[Array],
    grads: list[Array],
    means: list[Array],
    squares: list[Array],
    lrs: list[float],
    steps: list[int],
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    decoupled: bool,
) -> None:
    """`AdamRule.step` for each parameter, in the form that one kernel replaces. `steps` counts this step too."""
    rule = AdamRule((beta1, beta2), eps, weight_decay, decoupled_weight_decay=decoupled)
    states = [{"step": t - 1, "mean": m, "square": v} for t, m, v in zip(steps, means, squares, strict=True)]
    Rule.step_all(rule, weights, grads, states, lrs)
