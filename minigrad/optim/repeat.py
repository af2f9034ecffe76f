"""An optimizer's step on gradient arrays that stay the same from step to step, as those of a replayed step do."""

from itertools import chain
from operator import is_
from typing import Any

from minigrad.backend.replay import repeated_update
from minigrad.core.module import Module
from minigrad.core.trees import Grads
from minigrad.optim.optimizer import Optimizer
from minigrad.optim.rules.adam import AdamRule, AdamWRule
from minigrad.optim.rules.rmsprop import RMSpropRule
from minigrad.optim.rules.sgd import SGDRule
from minigrad.optim.updates import collect_updates

_WITH_KERNELS = (AdamRule, AdamWRule, RMSpropRule, SGDRule)


class RepeatedStep:
    """`optimizer.step(model, grads)`, for as long as the model keeps its layers, settings and arrays.

    Where that step is one fused launch for each group and nothing else, later calls only launch those again, with
    the rates and the step counts of the time.
    """

    def __init__(self, optimizer: Any, model: Module, grads: Grads) -> None:
        self.optimizer, self.model, self.grads = optimizer, model, grads
        self._groups: list[_Group] = []
        self._schedules: list[Any] = []
        self._settings: list[Any] = [(None,)]  # views of the attributes of the optimizer and its rules
        self._contents: list[Any] = [self]

    def __call__(self) -> None:
        if not all(map(is_, chain.from_iterable(self._settings), self._contents)):
            return self._step_and_prepare()
        if not self._groups:
            return self.optimizer.step(self.model, self.grads)
        for group in self._groups:
            group.next_rate = group.schedule.current  # a bad rate is an error before any weight changes
        for group in self._groups:
            group.step()
        for schedule in self._schedules:
            schedule.steps += 1
        if self.optimizer.average is not None:
            self.optimizer.average.update()

    def _step_and_prepare(self) -> None:
        optimizer, self._groups = self.optimizer, []
        launches = repeated_update(lambda: optimizer.step(self.model, self.grads))
        self._settings, self._contents = [], []
        if not isinstance(optimizer, Optimizer):
            return
        by_group: dict[Any, list[Any]] = {}
        if _only_launches(optimizer):
            for update in collect_updates(optimizer._index, self.grads):  # type: ignore[arg-type]
                slot = optimizer._slots[id(update[0])]
                by_group.setdefault(slot.group, []).append((slot, *update[1:]))
        self._settings = [vars(each).values() for each in (optimizer, *(group.rule for group in by_group))] + [(None,)]
        self._contents = list(chain.from_iterable(self._settings))
        if len(launches) == len(by_group) and all(map(_is_launch_of, launches, by_group.items())):
            pairs = zip(launches, by_group.items(), strict=True)
            self._groups = [
                _Group(group.schedule or optimizer.schedule, own, again) for (_, again), (group, own) in pairs
            ]
            self._schedules = list(
                {id(each): each for each in (optimizer.schedule, *optimizer._groups.schedules)}.values()
            )


def _only_launches(optimizer: Optimizer) -> bool:
    own_step = type(optimizer).step is not Optimizer.step or "step" in vars(optimizer)
    return not (own_step or optimizer._clipping or optimizer._index.custom_updaters)  # type: ignore[union-attr]


def _is_launch_of(launch: Any, item: tuple[Any, list[Any]]) -> bool:
    """Whether the kernel got the very arrays, and not sums of tied gradients, penalized ones or copies."""
    (flat, _), (group, own) = launch, item
    arrays = [*(slot.weight for slot, _, _ in own), *(grad for _, grad, _ in own)]
    given = (*flat.weights, *flat.grads)
    return type(group.rule) in _WITH_KERNELS and len(arrays) == len(given) and all(map(is_, arrays, given))


class _Group:
    def __init__(self, schedule: Any, own: list[Any], launch: Any) -> None:
        self.schedule, self.launch = schedule, launch
        self.multipliers = [multiplier for _, _, multiplier in own]
        self.counting = [slot.state for slot, _, _ in own if "step" in slot.state]
        self.rate, self.next_rate = -1.0, -1.0

    def step(self) -> None:
        steps = []
        for state in self.counting:
            state["step"] = count = state["step"] + 1
            steps.append(count)
        if self.next_rate == self.rate:
            self.launch(steps, None)
        else:
            self.rate = self.next_rate
            self.launch(steps, [self.rate * multiplier for multiplier in self.multipliers])
