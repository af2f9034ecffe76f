"""Adam and AdamW. The equations are in `ops.optimizers.adam`."""

from dataclasses import dataclass
from operator import itemgetter
from typing import Unpack

from minigrad.backend.arrays import Array, xp
from minigrad.errors import ConfigError
from minigrad.ops.optimizers import adam, adam_step
from minigrad.optim.optimizer import Optimizer, Options
from minigrad.optim.rule import LibraryRule, State
from minigrad.schedule import Schedule

_FIELDS = itemgetter("mean", "square", "step")


@dataclass
class AdamRule(LibraryRule):
    """w ← w − lr · m̂ / (√v̂ + eps), where m̂ and v̂ are moving averages of g and g². The decay is added to g."""

    kind = "adam"

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    amsgrad: bool = False
    decoupled_weight_decay: bool = False
    cautious: bool = False

    def __post_init__(self) -> None:
        self.betas = self._betas(self.betas, 2)
        self._at_least_zero("eps", "weight_decay")
        if self.cautious and not self.decoupled_weight_decay:
            raise ConfigError("Cautious decay is decoupled decay: use AdamW.")

    def init(self, weight: Array) -> State:
        names = ("mean", "square", "peak") if self.amsgrad else ("mean", "square")
        return {"step": 0} | {name: xp(weight).zeros_like(weight) for name in names}

    def step(self, weight: Array, grad: Array, state: State, lr: float) -> None:
        state["step"] += 1
        peak = state["peak"] if self.amsgrad else None
        settings = (*self.betas, self.eps, self.weight_decay, self.decoupled_weight_decay, peak, self.cautious)
        adam(weight, grad, state["mean"], state["square"], lr, state["step"], *settings)

    def step_all(self, weights: list[Array], grads: list[Array], states: list[State], lrs: list[float]) -> None:
        if self.amsgrad or self.cautious:
            return super().step_all(weights, grads, states, lrs)
        for state in states:
            state["step"] += 1
        means, squares, steps = map(list, zip(*map(_FIELDS, states), strict=True))
        (beta1, beta2), decoupled = self.betas, self.decoupled_weight_decay
        adam_step(weights, grads, means, squares, lrs, steps, beta1, beta2, self.eps, self.weight_decay, decoupled)


@dataclass
class AdamWRule(AdamRule):
    """Adam with the decay kept out of the averages: w ← w − lr · decay · w, and then Adam's step."""

    kind = "adamw"

    weight_decay: float = 0.01
    decoupled_weight_decay: bool = True


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015). `options` are those of `Optimizer`."""

    def __init__(
        self,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        decoupled_weight_decay: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(AdamRule(betas, eps, weight_decay, amsgrad, decoupled_weight_decay), lr, **options)


class AdamW(Optimizer):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019). `options` are those of `Optimizer`.

    With `cautious=True` a weight decays only where it has the sign of its mean gradient, so that the decay never
    works against the step.
    """

    def __init__(
        self,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        amsgrad: bool = False,
        *,
        cautious: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(AdamWRule(betas, eps, weight_decay, amsgrad, cautious=cautious), lr, **options)
