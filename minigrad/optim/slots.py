"""Where an optimizer keeps each parameter's state."""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigrad.core.parameter import Parameter
from minigrad.errors import StateError
from minigrad.optim.groups import Recipe
from minigrad.optim.rule import Rule, State, moved, recorded_shape
from minigrad.records.tags import Record, check_tag, field


@dataclass(slots=True)
class Slot:
    """One parameter's place in the optimizer."""

    parameter: Parameter
    recipe: Recipe
    state: State | None = None  # until its first gradient
    weight: Any = None  # the array that the state was made for; `to` and `astype` put another in its place

    def follow(self) -> None:
        """Make the state, or bring it to the weight's device and dtype."""
        weight = self.parameter.data
        if self.state is None or self.weight.shape != weight.shape:
            self.state = self.recipe.rule.init(weight)
        else:
            self.state = moved(self.state, self.weight.dtype.name, weight)
        self.weight = weight

    def inherit(self, old: "Slot") -> None:
        """Take over the parameter's state, unless a new path has put it in a group whose rule keeps another kind."""
        rule, before, weight = self.recipe.rule, old.recipe.rule, self.parameter.data
        if rule is before or (rule.kind == before.kind and rule.init(weight).keys() == before.init(weight).keys()):
            self.state, self.weight = old.state, old.weight

    def load(self, record: Record, path: str) -> None:
        self.weight = self.parameter.data
        self.state = self.recipe.rule.into_state(record, self.weight, repr(path))


def check_readable(record: Record, path: str, rules: list[Rule]) -> None:
    """Without a model it is not known which rule a parameter has, but one of them must be able to read its record."""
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


@contextmanager
def undone_on_error(slots: Iterable[Slot]) -> Iterator[None]:
    """Put these weights and states back if the block fails."""
    before = [(slot, slot.parameter.data.copy(), copy.deepcopy(slot.state), slot.weight) for slot in slots]
    try:
        yield
    except BaseException:
        for slot, values, state, weight in before:
            slot.parameter.data[...] = values
            slot.state, slot.weight = state, weight
        raise
