"""Where a model's parameters are, and the checks of gradients whose errors need those paths."""

import math
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

from minigrad.backend.arrays import Array, as_features
from minigrad.core.module import Module, walk
from minigrad.core.parameter import Owned, Parameter
from minigrad.core.trees import BRANCHES, Grads, entries, flatten, join
from minigrad.errors import ConfigError, InputTypeError, ShapeError, StateError
from minigrad.nn.wrappers import LR, Frozen, Wrapper

# These only pass gradients down. Any other `update` may look at the weights after it has passed them on.
_PLAIN_UPDATES = (Module.update, Wrapper.update, LR.update, Frozen.update)
_MOST_PLAIN_ITEMS = 64  # a longer list or dict without members is data, such as a vocabulary, and is not watched
_END = [object()]  # follows a list, so that an item cannot pass unnoticed from it to the next


class ModelIndex:
    """A model's parameters and the paths to them."""

    def __init__(self, model: Module) -> None:
        if not isinstance(model, Module):
            raise InputTypeError(f"An optimizer steps a module, not a {type(model).__name__}: step(model, grads).")
        self.model = model
        members = list(walk(model))
        modules = [(path, member) for path, member in members if isinstance(member, Module)]
        self.by_path = {path: member for path, member in members if isinstance(member, Parameter)}
        self.paths: dict[int, list[str]] = {}  # by the id of the parameter; a tied one has several
        for path, parameter in self.by_path.items():
            self.paths.setdefault(id(parameter), []).append(path)
        self.has_ties = len(self.paths) < len(self.by_path)
        self.frozen = {
            path for start, module in modules if isinstance(module, Frozen) for path, _ in walk(module, start)
        }
        self.custom_updaters = [
            module for _, module in modules if getattr(module.update, "__func__", None) not in _PLAIN_UPDATES
        ]

        # A step notices a change by comparing what these containers hold with `contents`, item by item.
        self.containers: list[Iterable[Any]] = []
        self._keys: set[Any] = set()
        for _, module in modules:
            self._watch(vars(module))
        self.containers.append(_END)
        self.contents = list(chain.from_iterable(self.containers))

    def _watch(self, branch: Any) -> None:
        if isinstance(branch, dict):
            self.containers += [branch.keys(), branch.values()]
            self._keys.update(branch)
        else:
            self.containers += [branch, _END]
        for _, item in entries(branch):
            if isinstance(item, BRANCHES) and _is_structure(item):
                self._watch(item)

    def absorb_data_changes(self) -> bool:
        """If only plain data has changed, such as a counter or a multiplier, note its new values and return True."""
        now = list(chain.from_iterable(self.containers))
        changed = (item for pair in zip(now, self.contents, strict=True) if pair[0] is not pair[1] for item in pair)
        if len(now) != len(self.contents) or any(isinstance(item, str) or _is_structure(item) for item in changed):
            return False  # a string may be a key, and so part of a path
        self.contents = now
        return True

    def name(self, parameter: Parameter) -> str:
        """A parameter's first path."""
        if id(parameter) not in self.paths:
            raise StateError(
                f"An `update` passed on a {parameter!r} that the optimizer has not found in the model. "
                "Assign it to an attribute, or to a new list of the model's."
            )
        return self.paths[id(parameter)][0]

    def learns(self, path: str) -> bool:
        """Whether a parameter is frozen neither by an `nn.Frozen` nor by its own flag, which may change at any time."""
        return path not in self.frozen and not self.by_path[path].frozen

    def trainable(self) -> dict[str, Parameter]:
        """The parameters that are not frozen, each under its first path."""
        return {paths[0]: self.by_path[paths[0]] for paths in self.paths.values() if self.learns(paths[0])}

    def check_frozen(self) -> None:
        """Refuse a tied parameter that is frozen on one path and learns on another."""
        for paths in self.paths.values():
            still = [path for path in paths if path in self.frozen]
            if learning := still and [path for path in paths if self.learns(path)]:
                raise ConfigError(
                    f"{still[0]!r} is frozen, but {learning[0]!r} is the same parameter and is not. "
                    "Tied weights have one multiplier: freeze all of their paths or none."
                )

    def check_multipliers(self, parameter: Parameter, first: float, second: float) -> None:
        """Refuse two rates for one tied parameter."""
        if not math.isclose(first, second):
            raise ConfigError(
                f"{' and '.join(map(repr, self.paths[id(parameter)]))} are one tied parameter, but it has two "
                f"learning-rate multipliers, {first:g} and {second:g}. Give all of its paths the same."
            )

    def check_keys(self, grads: Grads) -> dict[str, Any]:
        """The gradients by path. Refuses a key that leads to no parameter."""
        if not isinstance(grads, Mapping):
            raise InputTypeError(
                f"Gradients are a dict, not a {type(grads).__name__}. `backprop` returns (dx, grads): pass the second."
            )
        self._check_dots(grads, "")
        flat = flatten(grads)
        for path in flat:
            if path not in self.by_path:
                raise StateError(f"There is a gradient for {path!r}, but the model has no parameter of that name.")
        return flat

    def _check_dots(self, branch: Any, prefix: str) -> None:
        for name, item in entries(branch):
            if "." in name and name not in self._keys:
                raise StateError(
                    f"There is a gradient for {join(prefix, name)!r}, a key with a dot in it. "
                    "Gradients are nested dicts: `mg.unflatten` makes them from dotted paths."
                )
            if isinstance(item, BRANCHES):
                self._check_dots(item, join(prefix, name))

    def fit_gradient(self, parameter: Parameter, grad: Any) -> Array:
        """A gradient with the dtype and on the device of its parameter. Refuses another shape."""
        name = self.name(parameter)
        try:
            grad = as_features(grad, parameter.data)
        except InputTypeError as error:
            raise InputTypeError(f"The gradient for {name!r} cannot be used. {error}") from None
        if grad.shape != parameter.shape:
            raise ShapeError(
                f"The gradient for {name!r} has shape {grad.shape}, but the parameter has {parameter.shape}."
            )
        return grad


def _is_structure(item: Any) -> bool:
    """Whether an item is a member or the None that stands for one, holds any, or is a short list or dict that may."""
    if not isinstance(item, BRANCHES):
        return isinstance(item, Module | Owned | None)
    is_short = not isinstance(item, tuple) and len(item) <= _MOST_PLAIN_ITEMS
    return is_short or any(_is_structure(inner) for _, inner in entries(item))
