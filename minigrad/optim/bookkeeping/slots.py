"""Where an optimizer keeps each parameter's state."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from minigrad.core.module import Module
from minigrad.core.parameter import Parameter
from minigrad.errors import StateError
from minigrad.optim.bookkeeping.groups import GroupSettings, ParameterGroups
from minigrad.optim.bookkeeping.index import ModelIndex
from minigrad.optim.rules.base import Rule, State, moved, recorded_shape
from minigrad.records.tags import Record, check_tag, field


@dataclass(slots=True)
class Slot:
    """One parameter's place in the optimizer."""

    parameter: Parameter
    group: GroupSettings
    state: State | None = None  # until its first gradient
    weight: Any = None  # the array that the state was made for; `to` and `astype` put another in its place

    def prepare_state(self) -> None:
        """Make the state, or bring it to the weight's device and dtype."""
        weight = self.parameter.data
        if self.state is None or self.weight.shape != weight.shape:
            self.state = self.group.rule.init(weight)
        else:
            self.state = moved(self.state, self.weight.dtype.name, weight)
        self.weight = weight

    def inherit(self, old: "Slot") -> None:
        """Take over the parameter's state, unless a new path has put it in a group whose rule keeps another kind."""
        rule, before, weight = self.group.rule, old.group.rule, self.parameter.data
        if rule is before or (rule.kind == before.kind and rule.init(weight).keys() == before.init(weight).keys()):
            self.state, self.weight = old.state, old.weight


Slots: TypeAlias = dict[int, Slot]  # by the id of the parameter


def make_slots(index: ModelIndex, groups: ParameterGroups, old: Slots, records: Mapping[str, Record]) -> Slots:
    """A slot for each parameter, with the state from its old slot or its record if it has either."""
    settings = groups.assign(index)
    slots = {id(parameter): Slot(parameter, settings[id(parameter)]) for parameter in index.by_path.values()}
    for slot in old.values():  # in a copy of an optimizer, the keys are the ids of the originals
        if id(slot.parameter) in slots:
            slots[id(slot.parameter)].inherit(slot)
    for path, record in records.items():
        if path not in index.by_path:
            raise StateError(f"The optimizer's record has a state for {path!r}, but the model has no such parameter.")
        slot = slots[id(index.by_path[path])]
        slot.weight = slot.parameter.data
        slot.state = slot.group.rule.into_state(record, slot.weight, repr(path))
    return slots


def state_records(slots: Slots, model: Module | None) -> dict[str, Record]:
    """The record of each parameter that has a state, by the path that it has now."""
    by_id, records = {id(slot.parameter): slot for slot in slots.values()}, {}
    for path, parameter in model.parameters().items() if model is not None else ():
        slot = by_id.get(id(parameter))
        if slot is not None and slot.state is not None and slot.weight.shape == parameter.shape:
            records[path] = slot.group.rule.from_state(slot.state, slot.weight)
    return records


def check_readable(records: Mapping[str, Record], groups: ParameterGroups) -> None:
    """Without a model it is not known which rule a parameter has, but one of them must be able to read its record."""
    for path, record in records.items():
        _check_record(record, path, [settings.rule for settings in groups.settings])


def _check_record(record: Record, path: str, rules: list[Rule]) -> None:
    shape = recorded_shape(record, repr(path))
    held = max(map(np.size, field(record, "state", Mapping, repr(path)).values()), default=0)
    refusals = []
    for rule in rules:
        try:
            check_tag(record, rule.kind, rule.version, repr(path))
            if math.prod(shape) <= max(held, 2**20):  # allocate nothing large on the word of a declared shape
                rule.into_state(record, np.zeros(shape, np.float32), repr(path))
            return
        except StateError as error:
            refusals.append(error)
    raise refusals[0]
