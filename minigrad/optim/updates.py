"""From a tree of gradients to a checked list of updates, by way of `model.update`."""

from collections.abc import Callable
from typing import TypeAlias

from minigrad.backend.arrays import Array, xp
from minigrad.core.parameter import Parameter
from minigrad.core.trees import Grads
from minigrad.optim.bookkeeping.index import ModelIndex

PendingUpdate: TypeAlias = tuple[Parameter, Array, float]  # with its gradient, and the multiplier of its rate


class Collector:
    """The applyer that `model.update` gets. It passes on each parameter with the product of the multipliers above."""

    def __init__(self, receive: Callable[[PendingUpdate], None], multiplier: float = 1.0) -> None:
        self.receive = receive
        self.multiplier = multiplier

    def apply(self, parameter: Parameter, grad: Array) -> None:
        self.receive((parameter, grad, self.multiplier))

    def scaled(self, multiplier: float) -> "Collector":
        return Collector(self.receive, self.multiplier * float(multiplier))


def collect_updates(index: ModelIndex, grads: Grads) -> list[PendingUpdate]:
    """Each parameter that has a gradient, once, with that gradient checked. Changes nothing."""
    updates: list[PendingUpdate] = []
    try:
        if index.custom_updaters:  # these run only once a step, so their multipliers are not known yet
            flat = index.check_keys(grads)
            updates = [(index.by_path[path], grad, 1.0) for path, grad in flat.items() if index.learns(path)]
        else:
            index.model.update(Collector(updates.append), grads)
        for i, (parameter, grad, multiplier) in enumerate(updates):
            weight = parameter.data
            fits = type(grad) is type(weight) and grad.dtype is weight.dtype and grad.shape == weight.shape
            if not fits or id(parameter) not in index.paths:
                updates[i] = parameter, index.fit_gradient(parameter, grad), multiplier
    except (ValueError, TypeError, AttributeError):
        index.check_keys(grads)  # its error has the whole path, which the module that failed does not know
        raise
    if type(grads) is not dict or index.frozen:  # nn.Frozen ignores its gradients, and so their keys
        index.check_keys(grads)
    return _sum_tied(index, updates) if index.has_ties else updates


def _sum_tied(index: ModelIndex, updates: list[PendingUpdate]) -> list[PendingUpdate]:
    once: dict[int, PendingUpdate] = {}
    for parameter, grad, multiplier in updates:
        if id(parameter) in once:
            _, earlier, earlier_multiplier = once[id(parameter)]
            index.check_multipliers(parameter, earlier_multiplier, multiplier)
            grad = xp(grad).asarray(earlier + grad)
        once[id(parameter)] = parameter, grad, multiplier
    return list(once.values())
