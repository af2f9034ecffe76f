"""What `model.update` hands its parameters and gradients to."""

import math
from collections.abc import Callable
from typing import TypeAlias

from minigrad.backend.arrays import Array, xp
from minigrad.errors import ConfigError
from minigrad.optim.layout import Layout
from minigrad.parameter import Parameter
from minigrad.trees import Grads

Handed: TypeAlias = tuple[Parameter, Array, float]  # with its gradient and its multiplier


class Receiver:
    """An applyer that passes each parameter on, with the product of the multipliers above it."""

    __slots__ = ("multiplier", "receive")

    def __init__(self, receive: Callable[[Handed], None], multiplier: float = 1.0) -> None:
        self.receive = receive
        self.multiplier = multiplier

    def apply(self, parameter: Parameter, grad: Array) -> None:
        self.receive((parameter, grad, self.multiplier))

    def scaled(self, multiplier: float) -> "Receiver":
        return Receiver(self.receive, self.multiplier * float(multiplier))


def collect(layout: Layout, grads: Grads) -> list[Handed]:
    """Each parameter that has a gradient, once, with that gradient checked. Changes nothing."""
    handed: list[Handed] = []
    try:
        layout.model.update(Receiver(handed.append), grads)
        for i, (parameter, grad, multiplier) in enumerate(handed):
            weight = parameter.data
            if type(grad) is not type(weight) or grad.dtype is not weight.dtype or grad.shape != weight.shape:
                handed[i] = parameter, layout.fitted(parameter, grad), multiplier
    except (ValueError, TypeError, AttributeError):
        layout.check_keys(grads)  # knows the whole path, which the module that stumbled does not
        raise
    if type(grads) is not dict or layout.frozen:  # nn.Frozen takes any key without a look
        layout.check_keys(grads)
    return _sum_tied(layout, handed) if layout.tied else handed


def _sum_tied(layout: Layout, handed: list[Handed]) -> list[Handed]:
    once: dict[int, Handed] = {}
    for parameter, grad, multiplier in handed:
        if id(parameter) in once:
            _, earlier, earlier_multiplier = once[id(parameter)]
            check_multipliers(layout, parameter, earlier_multiplier, multiplier)
            grad = xp(grad).asarray(earlier + grad)
        once[id(parameter)] = parameter, grad, multiplier
    return list(once.values())


def check_multipliers(layout: Layout, parameter: Parameter, first: float, second: float) -> None:
    """Refuse two rates for one tied parameter."""
    if not math.isclose(first, second):
        raise ConfigError(
            f"{' and '.join(map(repr, layout.paths[id(parameter)]))} are one tied parameter, but it has two "
            f"learning-rate multipliers, {first:g} and {second:g}. Give all of its paths the same."
        )
