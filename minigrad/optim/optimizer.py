"""The adaptor that turns a rule for one parameter into an optimizer for a model."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from minigrad.backend.arrays import Array, xp
from minigrad.core.arguments import real_number
from minigrad.core.module import Module
from minigrad.core.trees import Grads
from minigrad.errors import InputTypeError, StateError
from minigrad.optim.applyers import Handed, Receiver, check_multipliers, collect, refilled
from minigrad.optim.average import MovingAverage
from minigrad.optim.base import BaseOptimizer
from minigrad.optim.clipping import Clipping
from minigrad.optim.groups import Group, Recipe, as_rule, choose_recipes
from minigrad.optim.layout import Layout
from minigrad.optim.rule import Rule
from minigrad.optim.slots import Slot, check_readable, undone_on_error
from minigrad.records.tags import Record, check_tag, field
from minigrad.schedule import Schedule

VERSION = 1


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
        if not isinstance(groups, list | tuple) or not all(isinstance(group, Group) for group in groups):
            raise InputTypeError(f'`groups` is a list such as [optim.Group("head", lr=0.01)], not {groups!r}.')
        own = Recipe(as_rule(rule), None, real_number(self, "l1", l1, least=0), real_number(self, "l2", l2, least=0))
        given = {"clip_value": clip_value, "clip_norm": clip_norm, "clip_global_norm": clip_global_norm}
        limits = [None if limit is None else real_number(self, name, limit, least=0) for name, limit in given.items()]
        if not isinstance(average, MovingAverage | None):
            raise InputTypeError(f"`average` is an optim.MovingAverage(model, decay), not {average!r}.")
        self.rule = rule
        self.average = average
        self._groups = list(groups)
        self._recipes = [own, *map(own.changed_by, groups)]
        self._group_schedules = list({id(g.schedule): g.schedule for g in groups if g.schedule is not None}.values())
        self._clipping = None if limits == [None] * 3 else Clipping(*limits)
        self._decay_all = decay_bias_and_norm
        self._maximize = maximize
        self._slots: dict[int, Slot] = {}  # by the id of the parameter
        self._waiting: Mapping[str, Record] = {}  # records that were loaded before there was a model

    def step(self, model: Module, grads: Grads) -> None:
        """Step each parameter that has a gradient. `grads` is left as it was, and so is all else if a check fails."""
        layout = self._layout
        if layout is None or layout.model is not model or not layout.is_current():
            layout = self._meet(model, grads)
        try:
            handed = collect(layout, grads)
        except StateError:  # an unknown key, or a parameter that has taken the place of a plain attribute
            layout = self._meet(model, grads)
            handed = collect(layout, grads)
        rates = {id(None): self.schedule.current}
        for schedule in self._group_schedules:
            rates[id(schedule)] = schedule.current

        if self._clipping is not None:
            clipped = self._clipping([grad for _, grad, _ in handed])
            handed = [(p, grad, multiplier) for (p, _, multiplier), grad in zip(handed, clipped, strict=True)]
        if layout.custom:
            self._apply_in_turn(layout, refilled(grads, layout, handed), rates)
        else:
            self._apply(handed, rates)

        self.schedule.steps += 1
        for schedule in self._group_schedules:
            schedule.steps += schedule is not self.schedule
        if self.average is not None:
            self.average.update()

    def _meet(self, model: Module, grads: Grads) -> Layout:
        """Take a new look at the model. A first step that fails does not tie the optimizer to it."""
        layout = self._look_at(model)
        layout.check_frozen()
        slots = self._slots_for(layout, self._waiting or None)
        collect(layout, grads)
        self._model, self._layout, self._slots, self._waiting = model, layout, slots, {}
        return layout

    def _apply(self, handed: list[Handed], rates: dict[int, float]) -> None:
        """Step checked parameters, with one call of the rule for each group."""
        calls: dict[Recipe, tuple[list[Array], list[Array], list[Any], list[float]]] = {}
        recipe = None
        for parameter, grad, multiplier in handed:
            slot = self._slots[id(parameter)]
            if slot.weight is not parameter.data:
                slot.follow()
            if slot.recipe is not recipe:
                recipe = slot.recipe
                weights, grads, states, lrs = calls.setdefault(recipe, ([], [], [], []))
                rate, penalized = rates[id(recipe.schedule)], recipe.l1 or recipe.l2
            if self._maximize:
                grad = xp(grad).asarray(-grad)
            weights.append(slot.weight)
            grads.append(slot.recipe.penalized(slot.weight, grad) if penalized else grad)
            states.append(slot.state)
            lrs.append(rate * multiplier)
        for recipe, arguments in calls.items():
            recipe.rule.step_all(*arguments)

    def _apply_in_turn(self, layout: Layout, grads: Grads, rates: dict[int, float]) -> None:
        """Step each parameter as it is handed over, for a model with an `update` of its own that may then read it."""
        multipliers: dict[int, float] = {}

        def receive(handed: Handed) -> None:
            parameter, grad, multiplier = handed
            if id(parameter) in multipliers:
                check_multipliers(layout, parameter, multipliers[id(parameter)], multiplier)
            else:
                self._apply([(parameter, layout.fitted(parameter, grad), multiplier)], rates)
                multipliers[id(parameter)] = multiplier

        # A tied parameter's second multiplier shows only half way through, so such a model needs a way back.
        with undone_on_error(self._slots.values() if layout.tied else ()):
            layout.model.update(Receiver(receive), grads)

    def _slots_for(self, layout: Layout, records: Mapping[str, Record] | None) -> dict[int, Slot]:
        """A slot for each parameter. Its state comes from `records` or, without them, is the one that it has."""
        recipes = choose_recipes(layout, self._groups, self._recipes, self._decay_all)
        slots = {id(parameter): Slot(parameter, recipes[id(parameter)]) for parameter in layout.by_path.values()}
        for old in self._slots.values() if records is None else ():
            if id(old.parameter) in slots:
                slots[id(old.parameter)].inherit(old)
        for path, record in (records or {}).items():
            if path not in layout.by_path:
                raise StateError(
                    f"The optimizer's record has a state for {path!r}, but the model has no such parameter."
                )
            slots[id(layout.by_path[path])].load(record, path)
        return slots

    def _schedules(self) -> list[Schedule]:
        return [recipe.schedule or self.schedule for recipe in self._recipes]

    def to_record(self) -> Record:
        """The kind of rule and the progress of the schedule for each group, and each parameter's state by path."""
        parameters = copy.deepcopy(dict(self._waiting))
        slots = {id(slot.parameter): slot for slot in self._slots.values()}
        for path, parameter in self._model.parameters().items() if self._model is not None else ():
            slot = slots.get(id(parameter))
            if slot is not None and slot.state is not None and slot.weight.shape == parameter.shape:
                parameters[path] = slot.recipe.rule.from_state(slot.state, slot.weight)
        groups = [
            {"rule": recipe.rule.kind, "schedule": schedule.to_record()}
            for recipe, schedule in zip(self._recipes, self._schedules(), strict=True)
        ]
        record = {"kind": "optimizer", "version": VERSION, "groups": groups, "parameters": parameters}
        return record if self.average is None else record | {"average": self.average.to_record()}

    def _prepare_load(self, record: Record, model: Module | None) -> Callable[[], None]:
        check_tag(record, "optimizer", VERSION, "the optimizer")
        groups = field(record, "groups", list, "the optimizer")
        parameters = field(record, "parameters", Mapping, "the optimizer")
        kinds = [field(group, "rule", str, "a group") for group in groups]
        if kinds != (own := [recipe.rule.kind for recipe in self._recipes]):
            raise StateError(f"The optimizer's record is for the rules {kinds}, one a group, but this one has {own}.")
        for schedule, group in zip(self._schedules(), groups, strict=True):
            schedule.copy().load_record(field(group, "schedule", Mapping, "a group"))
        load_average = self.average and self.average._prepare_load(field(record, "average", Mapping, "the optimizer"))
        if model is None:
            for path, item in parameters.items():
                check_readable(item, path, [recipe.rule for recipe in self._recipes])
        else:
            slots = self._slots_for(self._look_at(model), parameters)

        def load() -> None:
            for schedule, group in zip(self._schedules(), groups, strict=True):
                schedule.load_record(group["schedule"])
            if load_average:
                load_average()
            if model is None:
                self._waiting = copy.deepcopy(parameters)
            else:
                self._model, self._layout, self._slots, self._waiting = model, None, slots, {}

        return load

    def __repr__(self) -> str:
        return f"{type(self).__name__}(rule={self.rule!r}, lr={self.schedule!r})"
