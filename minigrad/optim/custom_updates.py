"""Stepping a model in which a module has an `update` of its own, which may change a gradient or clamp a weight."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

from minigrad.core.trees import BRANCHES, Grads, join
from minigrad.optim.bookkeeping.index import ModelIndex
from minigrad.optim.bookkeeping.slots import Slots
from minigrad.optim.updates import Collector, PendingUpdate


def apply_in_turn(
    index: ModelIndex, slots: Slots, grads: Grads, updates: list[PendingUpdate], apply: Callable[[PendingUpdate], None]
) -> None:
    """Run `model.update` on the checked and clipped gradients of `updates`, and step each parameter as it arrives."""
    multipliers: dict[int, float] = {}

    def receive(update: PendingUpdate) -> None:
        parameter, grad, multiplier = update
        if parameter.frozen:
            return
        if id(parameter) in multipliers:
            index.check_multipliers(parameter, multipliers[id(parameter)], multiplier)
        else:
            apply((parameter, index.fit_gradient(parameter, grad), multiplier))
            multipliers[id(parameter)] = multiplier

    # A tied parameter's second multiplier shows only half way through, so such a model needs a way back.
    saved = slots.values() if index.has_ties else ()
    before = [(slot, slot.parameter.data.copy(), copy.deepcopy(slot.state), slot.weight) for slot in saved]
    try:
        index.model.update(Collector(receive), _refilled(grads, index, updates))
    except BaseException:
        for slot, values, state, weight in before:
            slot.parameter.data[...] = values
            slot.state, slot.weight = state, weight
        raise


def _refilled(grads: Grads, index: ModelIndex, updates: list[PendingUpdate]) -> Grads:
    """The same tree, with each parameter's gradient from `updates` at every one of its paths."""
    by_id = {id(parameter): grad for parameter, grad, _ in updates}

    def refill(branch: Any, path: str) -> Any:
        if isinstance(branch, Mapping):
            return {key: refill(item, join(path, str(key))) for key, item in branch.items()}
        if isinstance(branch, BRANCHES):
            return [refill(item, join(path, str(i))) for i, item in enumerate(branch)]
        return None if branch is None else by_id.get(id(index.by_path[path]), branch)

    return refill(grads, "")
