"""Muon: momentum, with each matrix's step made nearly orthogonal."""

import math
from dataclasses import dataclass

from minigrad.backend.arrays import Array, xp
from minigrad.core.arguments import one_of, real_number, whole_number
from minigrad.errors import ConfigError
from minigrad.ops.linear import linear
from minigrad.optim.rules.adam import AdamWRule
from minigrad.optim.rules.base import LibraryRule, State, blend_into

COEFFICIENTS = (3.4445, -4.7750, 2.0315)  # Keller Jordan's, as in PyTorch
_ADJUSTMENTS = (None, "original", "match_rms_adamw")


def orthogonalized(x: Array, coefficients: tuple[float, ...], steps: int, eps: float) -> Array:
    """About U Vᵀ, where x = U S Vᵀ, by Newton and Schulz's iteration.

    With G = x xᵀ, the step x ← a x + (b G + c G²) x keeps U and V, and takes each singular value s to
    a s + b s³ + c s⁵. From (0, 1], a few such steps bring it near 1.
    """
    if x.shape[0] > x.shape[1]:  # G is smaller the other way round
        return orthogonalized(x.T, coefficients, steps, eps).T
    a, b, c = coefficients
    library = xp(x)
    x = x / library.maximum(library.sqrt((x * x).sum()), eps)
    for _ in range(steps):
        # linear(p, q) is p qᵀ, on the backend's own threads.
        gram = linear(x, x, None)
        x = a * x + linear(b * gram + c * linear(gram, gram, None), x.T, None)
    return x


@dataclass
class MuonRule(LibraryRule):
    """For a matrix of shape (rows, columns):

        m ← momentum · m + (1 − momentum) · g
        u = momentum · m + (1 − momentum) · g          (Nesterov; else u = m)
        w ← w − lr · decay · w − lr · k · orthogonalized(u)

    k = √max(1, rows / columns), or 0.2 · √max(rows, columns) with "match_rms_adamw". Every parameter that is not a
    matrix goes to AdamW, with the same rate and decay.
    """

    kind = "muon"

    weight_decay: float = 0.1
    momentum: float = 0.95
    nesterov: bool = True
    ns_coefficients: tuple[float, ...] = COEFFICIENTS
    eps: float = 1e-7
    ns_steps: int = 5
    adjust_lr_fn: str | None = None
    adamw_betas: tuple[float, float] = (0.9, 0.999)
    adamw_eps: float = 1e-8

    def __post_init__(self) -> None:
        self._at_least_zero("weight_decay", "eps")
        self.momentum = real_number(self, "momentum", self.momentum, 0, 1)
        self.ns_steps = whole_number(self, "ns_steps", self.ns_steps, least=0)
        if not isinstance(self.ns_coefficients, list | tuple) or len(self.ns_coefficients) != 3:
            raise ConfigError(f"Muon needs ns_coefficients to be 3 numbers, not {self.ns_coefficients!r}.")
        self.ns_coefficients = tuple(real_number(self, "each of ns_coefficients", c) for c in self.ns_coefficients)
        one_of(self, "adjust_lr_fn", self.adjust_lr_fn, _ADJUSTMENTS)
        self._adamw = AdamWRule(self.adamw_betas, self.adamw_eps, self.weight_decay)

    def init(self, weight: Array) -> State:
        return {"mean": xp(weight).zeros_like(weight)} if weight.ndim == 2 else self._adamw.init(weight)

    def step(self, weight: Array, grad: Array, state: State, lr: float) -> None:
        if weight.ndim != 2:
            return self._adamw.step_all([weight], [grad], [state], [lr])
        blend_into(state["mean"], grad, self.momentum)
        update = self.momentum * state["mean"] + (1 - self.momentum) * grad if self.nesterov else state["mean"]
        rows, columns = weight.shape
        matched = self.adjust_lr_fn == "match_rms_adamw"
        k = 0.2 * math.sqrt(max(rows, columns)) if matched else math.sqrt(max(1, rows / max(columns, 1)))
        weight *= 1 - lr * self.weight_decay
        weight -= lr * k * orthogonalized(update, self.ns_coefficients, self.ns_steps, self.eps)
