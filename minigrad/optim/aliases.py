"""The optimizers by their usual names, with PyTorch's arguments. Each is an `Optimizer` around one rule."""

from collections.abc import Sequence
from typing import TypedDict, Unpack

from minigrad.optim.average import MovingAverage
from minigrad.optim.bookkeeping.groups import Group
from minigrad.optim.optimizer import Optimizer
from minigrad.optim.rules.adagrad import AdagradRule
from minigrad.optim.rules.adam import AdamRule, AdamWRule
from minigrad.optim.rules.adan import AdanRule
from minigrad.optim.rules.muon import COEFFICIENTS, MuonRule
from minigrad.optim.rules.rmsprop import RMSpropRule
from minigrad.optim.rules.sgd import SGDRule
from minigrad.schedule import Schedule


class Options(TypedDict, total=False):
    """What every optimizer of a rule takes beside the rule's own settings. `Optimizer` explains them."""

    groups: Sequence[Group]
    clip_value: float | None
    clip_norm: float | None
    clip_global_norm: float | None
    l1: float
    l2: float
    decay_bias_and_norm: bool
    maximize: bool
    average: MovingAverage | None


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


class Adagrad(Optimizer):
    """Adagrad (Duchi, Hazan and Singer, 2011). `options` are those of `Optimizer`."""

    def __init__(
        self,
        lr: float | Schedule = 1e-2,
        lr_decay: float = 0.0,
        weight_decay: float = 0.0,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-10,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(AdagradRule(lr_decay, weight_decay, initial_accumulator_value, eps), lr, **options)


class Adan(Optimizer):
    """Adan (Xie and others, 2022). `options` are those of `Optimizer`."""

    def __init__(
        self,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float, float] = (0.98, 0.92, 0.99),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(AdanRule(betas, eps, weight_decay), lr, **options)


class Muon(Optimizer):
    """Muon (Jordan and others, 2024) for matrices, and AdamW for the rest. `options` are those of `Optimizer`."""

    def __init__(
        self,
        lr: float | Schedule = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, ...] = COEFFICIENTS,
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
        *,
        adamw_betas: tuple[float, float] = (0.9, 0.999),
        adamw_eps: float = 1e-8,
        **options: Unpack[Options],
    ) -> None:
        rule = MuonRule(
            weight_decay, momentum, nesterov, ns_coefficients, eps, ns_steps, adjust_lr_fn, adamw_betas, adamw_eps
        )
        super().__init__(rule, lr, **options)
