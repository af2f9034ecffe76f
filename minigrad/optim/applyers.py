"""What `model.update` hands its parameters and gradients to."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from minigrad.backend.arrays import Array, xp
from minigrad.core.parameter import Parameter
from minigrad.core.trees import BRANCHES, Grads, join
from minigrad.errors import ConfigError
from minigrad.optim.layout import Layout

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
    handed = _by_path(layout, grads) if layout.custom else _by_update(layout, grads)
    return _sum_tied(layout, handed) if layout.tied else handed


def _by_path(layout: Layout, grads: Grads) -> list[Handed]:
    """A model's own `update` may run only once a step, so the multipliers are not known yet."""
    learning = [
        (layout.by_path[path], grad) for path, grad in layout.check_keys(grads).items() if path not in layout.frozen
    ]
    return [(parameter, layout.fitted(parameter, grad), 1.0) for parameter, grad in learning]


def _by_update(layout: Layout, grads: Grads) -> list[Handed]:
    handed: list[Handed] = []
    try:
        layout.model.update(Receiver(handed.append), grads)
        for i, (parameter, grad, multiplier) in enumerate(handed):
            weight = parameter.data
            fits = type(grad) is type(weight) and grad.dtype is weight.dtype and grad.shape == weight.shape
            if not fits or id(parameter) not in layout.paths:
                handed[i] = parameter, layout.fitted(parameter, grad), multiplier
    except (ValueError, TypeError, AttributeError):
        layout.check_keys(grads)  # knows the whole path, which the module that stumbled does not
        raise
    if type(grads) is not dict or layout.frozen:  # nn.Frozen takes any key without a look
        layout.check_keys(grads)
    return handed


def _sum_tied(layout: Layout, handed: list[Handed]) -> list[Handed]:
    once: dict[int, Handed] = {}
    for parameter, grad, multiplier in handed:
        if id(parameter) in once:
            _, earlier, earlier_multiplier = once[id(parameter)]
            check_multipliers(layout, parameter, earlier_multiplier, multiplier)
            grad = xp(grad).asarray(earlier + grad)
        once[id(parameter)] = parameter, grad, multiplier
    return list(once.values())


def refilled(grads: Grads, layout: Layout, handed: list[Handed]) -> Grads:
    """The same tree, with each parameter's gradient from `handed` at every one of its paths."""
    by_id = {id(parameter): grad for parameter, grad, _ in handed}

    def refill(branch: Any, path: str) -> Any:
        if isinstance(branch, Mapping):
            return {key: refill(item, join(path, str(key))) for key, item in branch.items()}
        if isinstance(branch, BRANCHES):
            return [refill(item, join(path, str(i))) for i, item in enumerate(branch)]
        return None if branch is None else by_id.get(id(layout.by_path[path]), branch)

    return refill(grads, "")


def check_multipliers(layout: Layout, parameter: Parameter, first: float, second: float) -> None:
    """Refuse two rates for one tied parameter."""
    if not math.isclose(first, second):
        raise ConfigError(
            f"{' and '.join(map(repr, layout.paths[id(parameter)]))} are one tied parameter, but it has two "
            f"learning-rate multipliers, {first:g} and {second:g}. Give all of its paths the same."
        )
