"""A rule steps one parameter. The Optimizer around it does the rest."""

import copy
from collections.abc import Mapping
from contextlib import nullcontext
from itertools import chain
from typing import Any, ClassVar, TypeAlias

import numpy as np

from minigrad.backend.arrays import Array, beside, on_gpu, to_numpy
from minigrad.backend.faults import undone_after_fault
from minigrad.core.arguments import real_number
from minigrad.errors import ConfigError, StateError, UnsupportedError
from minigrad.records.tags import Record, check_tag, field

State: TypeAlias = dict[str, Any]  # named arrays and scalars


class Rule:
    """(weight, gradient, state, rate) → new weight and state, in place. A subclass writes `init` and `step`."""

    kind: ClassVar[str]  # names it in records; by default the name of the class
    version: ClassVar[int] = 1  # of its state. Whoever raises it writes `upgrade`.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.kind = vars(cls).get("kind", cls.__name__)
        # An inherited fused step knows nothing of a new `step`, and would silently go round it.
        nearest = next(base for base in cls.__mro__ if {"step", "step_all"} & vars(base).keys())
        if "step_all" not in vars(nearest):
            cls.step_all = Rule.step_all  # type: ignore[method-assign]

    def init(self, weight: Array) -> State:
        """The state before the first step."""
        return {}

    def step(self, weight: Array, grad: Array, state: State, lr: float) -> None:
        """Change `weight` and `state`, never `grad`."""
        raise UnsupportedError(f"{type(self).__name__} has no `step(self, weight, grad, state, lr)`. Write it.")

    def step_all(self, weights: list[Array], grads: list[Array], states: list[State], lrs: list[float]) -> None:
        """`step` for each parameter. A rule with a fused kernel does them in one call."""
        arrays = chain(weights, (item for state in states for item in state.values()))
        with undone_after_fault(arrays) if any(map(on_gpu, weights)) else nullcontext():
            for weight, grad, state, lr in zip(weights, grads, states, lrs, strict=True):
                self.step(weight, grad, state, lr)

    def upgrade(self, state: State, version: int) -> State:
        """Turn a state of `version` into one of `version + 1`."""
        raise StateError(f"{type(self).__name__} has no `upgrade` that reads version {version} of its state.")

    def from_state(self, state: State, weight: Array) -> Record:
        """One parameter's record: a copy of its state on the host, tagged with the kind, version and shape."""
        copied = {
            name: to_numpy(item).copy() if _is_array(item) else copy.deepcopy(item) for name, item in state.items()
        }
        shape = np.array(weight.shape, np.int64)
        return {"kind": self.kind, "version": self.version, "shape": shape, "dtype": weight.dtype.name, "state": copied}

    def into_state(self, record: Record, weight: Array, name: str = "the parameter") -> State:
        """The state in a record of any version so far, on the device of `weight`. Refuses one that does not fit."""
        version = check_tag(record, self.kind, self.version, name)
        if recorded_shape(record, name) != weight.shape:
            raise StateError(
                f"The record of {name} is for shape {recorded_shape(record, name)}, but it has shape {weight.shape}."
            )
        state = copy.deepcopy(dict(field(record, "state", Mapping, name)))
        for older in range(version, self.version):
            state = self.upgrade(state, older)
        self._check_state(state, self.init(weight), name)
        return moved(state, field(record, "dtype", str, name), weight)

    def _check_state(self, state: State, start: State, name: str) -> None:
        """Refuse a state that lacks something of `start`. It may hold more, since `step` is free to add to it."""
        for key, first in start.items():
            if key not in state:
                raise StateError(f"The record of {name} has no {key!r}: it was written with other settings.")
            if np.ndim(first) and np.shape(state[key]) != first.shape:
                raise StateError(
                    f"The record of {name} has a {key!r} of shape {np.shape(state[key])}, not {first.shape}."
                )


class LibraryRule(Rule):
    """The library's own rules: dataclasses that check their settings, and whose state never changes its layout."""

    def __post_init__(self) -> None:
        """Refuse settings that cannot work."""

    def _at_least_zero(self, *names: str) -> None:
        for name in names:
            setattr(self, name, real_number(self, name, getattr(self, name), least=0))

    def _betas(self, betas: Any, count: int) -> Any:
        if not isinstance(betas, list | tuple) or len(betas) != count or 1 in betas:
            raise ConfigError(f"{type(self).__name__} needs betas to be {count} numbers in [0, 1), not {betas!r}.")
        return tuple(real_number(self, "each of betas", beta, 0, 1) for beta in betas)

    def _check_state(self, state: State, start: State, name: str) -> None:
        super()._check_state(state, start, name)
        if type(self).step.__module__.startswith("minigrad.") and (extra := state.keys() - start.keys()):
            raise StateError(f"The record of {name} has a {min(extra)!r}: it was written with other settings.")
        for key, first in start.items():
            item = state[key]
            if key == "step" and (type(item) is not int or item < 0):
                raise StateError(f"The record of {name} has step = {item!r}, which is no count.")
            if _is_array(first) and not (
                _is_array(item) and (item.dtype.kind, item.shape) == (first.dtype.kind, first.shape)
            ):
                raise StateError(f"The record of {name} has a {key!r} that is no {first.dtype} array of {first.shape}.")


def blend_into(average: Array, value: Array, beta: float) -> None:
    """One step of a moving average: average ← β · average + (1 − β) · value."""
    average *= beta
    average += (1 - beta) * value


def with_settings(rule: Rule, settings: Mapping[str, Any]) -> Rule:
    """A copy of a rule with some settings changed."""
    changed = copy.copy(rule)
    for name, value in settings.items():
        if not hasattr(rule, name) or callable(getattr(rule, name)):
            raise ConfigError(f"{type(rule).__name__} has no setting {name!r}. It has: {', '.join(vars(rule))}.")
        setattr(changed, name, value)
    if isinstance(changed, LibraryRule):
        changed.__post_init__()
    return changed


def moved(state: State, was: str, weight: Array) -> State:
    """The state on the device of `weight`. Arrays of the dtype that the weight `was` take the one that it has now."""
    arrays = {name: beside(item, weight) for name, item in state.items() if _is_array(item)}
    return state | {
        name: array.astype(weight.dtype if array.dtype.name == was else array.dtype, order="C", copy=False)
        for name, array in arrays.items()
    }


def recorded_shape(record: Record, name: str) -> tuple[int, ...]:
    """The shape of the weight that a parameter's record was written for."""
    shape = np.asarray(field(record, "shape", np.ndarray | list | tuple, name))
    if shape.ndim != 1 or (shape.size and (shape.dtype.kind not in "iu" or shape.min() < 0)):
        raise StateError(f"The record of {name} has a 'shape' that is no list of sizes.")
    return tuple(shape.tolist())


def _is_array(item: object) -> bool:
    return isinstance(item, np.ndarray | np.generic) or on_gpu(item)
