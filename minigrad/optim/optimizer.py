"""The adaptor that turns a rule for one parameter into an optimizer for a model."""

import copy
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from operator import is_
from typing import Any

from minigrad.autodiff.graph import followed
from minigrad.backend.arrays import xp
from minigrad.core.module import Module
from minigrad.core.trees import Grads
from minigrad.errors import InputTypeError, UnsupportedError
from minigrad.optim.average import MovingAverage
from minigrad.optim.base import BaseOptimizer
from minigrad.optim.bookkeeping.arrays import as_model
from minigrad.optim.bookkeeping.groups import Group, GroupSettings, ParameterGroups
from minigrad.optim.bookkeeping.index import ModelIndex
from minigrad.optim.bookkeeping.slots import Slots, check_readable, make_slots, state_records
from minigrad.optim.clipping import Clipping
from minigrad.optim.custom_updates import apply_in_turn
from minigrad.optim.rules.base import Rule
from minigrad.optim.updates import PendingUpdate, collect_updates
from minigrad.records.tags import Record, check_tag, field
from minigrad.schedule import Schedule

VERSION = 1


class Optimizer(BaseOptimizer):
    """Step a model by a rule: check the gradients, sum the tied ones, clip, update, advance the schedule.

    lr                    a number or a schedule
    groups                parameters with a rule, settings or a schedule of their own
    clip_value            the limit on each number of a gradient
    clip_norm             the limit on each gradient's norm
    clip_global_norm      the limit on the norm of all gradients together
    l1, l2                add l1 · sign(w) + l2 · w to the clipped gradient
    decay_bias_and_norm   False spares biases and norm layers the weight decay, l1 and l2
    maximize              climb instead
    average               a `MovingAverage` to update after each step, and to keep in the record
    """

    def __init__(
        self,
        rule: Rule,
        lr: float | Schedule = 1e-3,
        *,
        groups: Sequence[Group] = (),
        clip_value: float | None = None,
        clip_norm: float | None = None,
        clip_global_norm: float | None = None,
        l1: float = 0.0,
        l2: float = 0.0,
        decay_bias_and_norm: bool = True,
        maximize: bool = False,
        average: MovingAverage | None = None,
    ) -> None:
        super().__init__(lr)
        if not isinstance(average, MovingAverage | None):
            raise InputTypeError(f"`average` is an optim.MovingAverage(model, decay), not {average!r}.")
        self.rule = rule
        self.average = average
        self._groups = ParameterGroups(self, groups, rule, l1, l2, decay_bias_and_norm)
        limits = clip_value, clip_norm, clip_global_norm
        self._clipping = Clipping(self, *limits) if any(limit is not None for limit in limits) else None
        self._maximize = maximize
        self._slots: Slots = {}  # each parameter's group and state
        self._waiting: Mapping[str, Record] = {}  # records that were loaded before there was a model

    def step(self, model: Module | dict[str, Any], grads: Grads) -> None:
        """Step each parameter that has a gradient. `grads` is left as it was, and so is all else if a check fails."""
        if followed.get() is not None:
            raise UnsupportedError("It steps an optimizer. Compile the gradient alone, or use a Learner.")
        model = model if isinstance(model, Module) else as_model(model, grads, self._model)
        index = self._current_index(model) or self._bind_model(model, grads)
        updates = collect_updates(index, grads)
        schedules, rates = {}, {}  # by id, since groups may share one
        for schedule in (self.schedule, *self._groups.schedules):
            schedules[id(schedule)], rates[id(schedule)] = schedule, schedule.current
        if self._clipping is not None:
            updates = self._clipping(updates)

        if index.custom_updaters:  # a module's own `update` may read a weight as soon as it has passed it on
            apply_in_turn(index, self._slots, grads, updates, lambda update: self._apply([update], rates))
        else:
            self._apply(updates, rates)

        for schedule in schedules.values():
            schedule.steps += 1
        if self.average is not None:
            self.average.update()

    def schedules(self) -> list[Schedule]:
        return [self.schedule, *self._groups.schedules]

    def _apply(self, updates: list[PendingUpdate], rates: dict[int, float]) -> None:
        """Give the parameters to their rules, with one call for each group."""
        calls: dict[GroupSettings, tuple[list[Any], ...]] = {}
        for parameter, grad, multiplier in updates:
            slot, weight = self._slots[id(parameter)], parameter.data
            group = slot.group
            if slot.weight is not weight:
                slot.prepare_state()
            if self._maximize:
                grad = xp(grad).asarray(-grad)
            if group.l1 or group.l2:
                grad = group.penalized(weight, grad)
            weights, grads, states, lrs = calls.get(group) or calls.setdefault(group, ([], [], [], []))
            weights.append(weight)
            grads.append(grad)
            states.append(slot.state)
            lrs.append(rates[id(group.schedule or self.schedule)] * multiplier)
        for group, arguments in calls.items():
            group.rule.step_all(*arguments)

    def _current_index(self, model: Module) -> ModelIndex | None:
        """The index of the last step, unless a layer or a parameter has been added, removed or replaced since."""
        index = self._index
        if index is None or index.model is not model:
            return None
        untouched = all(map(is_, chain.from_iterable(index.containers), index.contents))
        return index if untouched or index.absorb_data_changes() else None

    def _bind_model(self, model: Module, grads: Grads) -> ModelIndex:
        """Find the model's parameters, and give each its group and its state."""
        index = self.check_model(model)
        index.check_frozen()
        slots = make_slots(index, self._groups, self._slots, self._waiting)
        collect_updates(index, grads)  # a first step that fails must not tie the optimizer to this model
        self._model, self._index, self._slots, self._waiting = model, index, slots, {}
        return index

    def to_record(self) -> Record:
        """The kind of rule and the progress of the schedule for each group, and each parameter's state by path."""
        groups = self._groups.to_records(self.schedule)
        parameters = copy.deepcopy(dict(self._waiting)) | state_records(self._slots, self._model)
        record = {"kind": "optimizer", "version": VERSION, "groups": groups, "parameters": parameters}
        return record if self.average is None else record | {"average": self.average.to_record()}

    def prepare_load(self, record: Record, model: Module | None) -> Callable[[], None]:
        check_tag(record, "optimizer", VERSION, "the optimizer")
        load_schedules = self._groups.prepare_load(field(record, "groups", list, "the optimizer"), self.schedule)
        load_average = self.average and self.average.prepare_load(field(record, "average", Mapping, "the optimizer"))
        parameters = field(record, "parameters", Mapping, "the optimizer")
        if model is None:
            check_readable(parameters, self._groups)
            slots, waiting = {}, copy.deepcopy(parameters)
        else:
            slots, waiting = make_slots(self.check_model(model), self._groups, {}, parameters), {}

        def load() -> None:
            load_schedules()
            if load_average:
                load_average()
            self._model, self._index, self._slots, self._waiting = model, None, slots, waiting

        return load

    def __repr__(self) -> str:
        return f"{type(self).__name__}(rule={self.rule!r}, lr={self.schedule!r})"
