"""What an optimizer knows of a model's structure. It looks once, and again only if the structure has changed."""

from collections.abc import Mapping
from operator import getitem, is_
from typing import Any

from minigrad.backend.arrays import Array, as_features
from minigrad.core.module import Module, walk
from minigrad.core.parameter import Owned, Parameter
from minigrad.core.trees import BRANCHES, Grads, entries, flatten, join
from minigrad.errors import ConfigError, InputTypeError, ShapeError, StateError
from minigrad.nn.wrappers import LR, Frozen, Wrapper

# These only pass gradients down. Any other `update` may look at the weights after it has handed them over.
_PLAIN_UPDATES = (Module.update, Wrapper.update, LR.update, Frozen.update)


class Layout:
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
        self.tied = len(self.paths) < len(self.by_path)
        self.frozen = {
            path for start, module in modules if isinstance(module, Frozen) for path, _ in walk(module, start)
        }
        self.custom = [
            module for _, module in modules if getattr(module.update, "__func__", None) not in _PLAIN_UPDATES
        ]

        self._holders: list[Any] = []  # each module's attributes, and the lists and dicts among them
        self._links: list[tuple[Any, Any, Any]] = []  # (holder, key, what was there)
        for _, module in modules:
            self._remember(vars(module))
        self._sizes = list(map(len, self._holders))
        self._where, self._keys, self._items = ([link[i] for link in self._links] for i in range(3))

    def _remember(self, holder: Any) -> None:
        self._holders.append(holder)
        for key, item in holder.items() if isinstance(holder, dict) else enumerate(holder):
            is_branch = isinstance(item, BRANCHES) and (_holds_members(item) or not item)
            if is_branch or item is None or isinstance(item, Module | Owned):
                self._links.append((holder, key, item))
            if is_branch:
                self._remember(item)

    def is_current(self) -> bool:
        """Whether each module still holds what it held. `map` runs in C, so this costs a hundredth of a new look."""
        try:
            same = all(map(is_, map(getitem, self._where, self._keys), self._items))
        except LookupError:
            return False
        return same and list(map(len, self._holders)) == self._sizes

    def name(self, parameter: Parameter) -> str:
        """A parameter's first path."""
        if id(parameter) not in self.paths:
            raise StateError(f"An `update` handed over a {parameter!r} that is no attribute of the model.")
        return self.paths[id(parameter)][0]

    def learning(self) -> dict[str, Parameter]:
        """The parameters that are not frozen, each under its first path."""
        return {paths[0]: self.by_path[paths[0]] for paths in self.paths.values() if paths[0] not in self.frozen}

    def check_frozen(self) -> None:
        """Refuse a tied parameter that is frozen on one path and learns on another."""
        for paths in self.paths.values():
            still = [path for path in paths if path in self.frozen]
            if learning := still and [path for path in paths if path not in still]:
                raise ConfigError(
                    f"{still[0]!r} is frozen, but {learning[0]!r} is the same parameter and is not. "
                    "Tied weights have one multiplier: freeze all of their paths or none."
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

    def fitted(self, parameter: Parameter, grad: Any) -> Array:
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


def _holds_members(branch: Any) -> bool:
    return any(
        _holds_members(item) if isinstance(item, BRANCHES) else isinstance(item, Module | Owned)
        for _, item in entries(branch)
    )
