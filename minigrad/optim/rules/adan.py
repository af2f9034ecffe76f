"""Adan: Adam with Nesterov's look ahead, estimated from how the gradient changes."""

from dataclasses import dataclass

from minigrad.backend.arrays import Array, xp
from minigrad.optim.rules.base import LibraryRule, State, blend_into


@dataclass
class AdanRule(LibraryRule):
    """With δ = g − the previous g (0 at first), and a hat for division by 1 − βᵗ:

    m ← β₁ · m + (1 − β₁) · g
    d ← β₂ · d + (1 − β₂) · δ
    q ← β₃ · q + (1 − β₃) · (g + β₂ · δ)²
    w ← (w − lr · (m̂ + β₂ · d̂) / (√q̂ + eps)) / (1 + lr · decay)
    """

    kind = "adan"

    betas: tuple[float, float, float] = (0.98, 0.92, 0.99)
    eps: float = 1e-8
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        self.betas = self._betas(self.betas, 3)
        self._at_least_zero("eps", "weight_decay")

    def init(self, weight: Array) -> State:
        return {"step": 0} | {name: xp(weight).zeros_like(weight) for name in ("mean", "change", "square", "previous")}

    def step(self, weight: Array, grad: Array, state: State, lr: float) -> None:
        beta1, beta2, beta3 = self.betas
        t = state["step"] = state["step"] + 1
        delta = grad - (state["previous"] if t > 1 else grad)
        state["previous"][...] = grad
        blend_into(state["mean"], grad, beta1)
        blend_into(state["change"], delta, beta2)
        blend_into(state["square"], (grad + beta2 * delta) ** 2, beta3)
        ahead = state["mean"] / (1 - beta1**t) + beta2 * state["change"] / (1 - beta2**t)
        weight -= lr * ahead / (xp(weight).sqrt(state["square"] / (1 - beta3**t)) + self.eps)
        if self.weight_decay:
            weight /= 1 + lr * self.weight_decay
