"""Changing a model that is already built: wrapping its layers and freezing its parameters, by their paths."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from minigrad.core.module import Module, walk
from minigrad.core.parameter import Parameter
from minigrad.core.patterns import Patterns, as_patterns, matching
from minigrad.core.trees import BRANCHES, join
from minigrad.errors import ConfigError, InputTypeError


def wrap(model: Module, pattern: Patterns | type[Module], wrapper: Callable[[Any], Module]) -> list[str]:
    """Put `wrapper(layer)` in the place of each layer that matches, in place. Returns their paths.

        nn.wrap(model, "*.linear1", lambda layer: nn.LoRA(layer, rank=8))

    `pattern` is a path with wildcards, a list of them, or a class. A pattern stops at the outermost layer that it fits,
    so "blocks.*" wraps each block and nothing inside. A path takes a layer with its wrappers, and a class finds it
    inside them. A layer that is used twice gets one wrapper. No match is an error, and an error changes nothing.
    """
    _check_model("wrap", model)
    if isinstance(wrapper, Module) or not callable(wrapper):
        raise InputTypeError(f"wrap needs a function from a layer to its replacement, such as nn.Frozen: {wrapper!r}.")
    places = _chosen(list(_places(model, "")), pattern)
    frozen = {parameter: parameter.frozen for parameter in model.parameters().values()}
    wrapped: dict[int, Module] = {}
    try:
        for place in reversed(places):  # children before their parents, which may look at them
            if id(place.layer) not in wrapped:
                wrapped[id(place.layer)] = _replacement(wrapper, place.layer, place.path)
            place.put(wrapped[id(place.layer)])
    except BaseException:
        for place in places:
            place.put(place.layer)
        for parameter, was in frozen.items():
            parameter.frozen = was
        raise
    return [place.path for place in places]


def freeze(model: Module, pattern: Patterns = "*") -> list[str]:
    """Keep the parameters that match, or that lie under a match, from learning. Returns their paths.

    This sets each one's `frozen`. Unlike `nn.Frozen`, it leaves dropout and running statistics at work.
    """
    return _set_frozen("freeze", model, pattern, True)


def unfreeze(model: Module, pattern: Patterns = "*") -> list[str]:
    """Undo `freeze` for the parameters that match. Returns their paths."""
    return _set_frozen("unfreeze", model, pattern, False)


def _set_frozen(caller: str, model: Module, pattern: Patterns, frozen: bool) -> list[str]:
    _check_model(caller, model)
    parameters = {path: member for path, member in walk(model) if isinstance(member, Parameter)}
    paths = matching(parameters, pattern)
    for path in paths:
        parameters[path].frozen = frozen
    return paths


class Place(NamedTuple):
    """Where a layer is held: by which module, and under which attribute and keys of lists, tuples and dicts."""

    path: str
    layer: Module
    parent: Module
    keys: tuple[Any, ...]

    def put(self, layer: Module) -> None:
        _with_item(vars(self.parent), self.keys, layer)


def _places(parent: Module, prefix: str) -> Iterator[Place]:
    """Every layer under `parent`, parents first. A wrapper and the layer inside it share a path."""

    def search(branch: Any, keys: tuple[Any, ...]) -> Iterator[Place]:
        for key, item in branch.items() if isinstance(branch, dict) else enumerate(branch):
            if isinstance(item, BRANCHES):
                yield from search(item, (*keys, key))
            elif isinstance(item, Module):
                name = ".".join(map(str, (*keys, key)))
                path = prefix if name == parent.__nameless__ else join(prefix, name)
                yield Place(path, item, parent, (*keys, key))
                yield from _places(item, path)

    return search(vars(parent), ())


def _with_item(branch: Any, keys: tuple[Any, ...], layer: Module) -> Any:
    """`branch` with `layer` at these keys. Lists and dicts are changed, and tuples made anew."""
    item = _with_item(branch[keys[0]], keys[1:], layer) if keys[1:] else layer
    if isinstance(branch, tuple):
        return getattr(branch, "_make", tuple)([*branch[: keys[0]], item, *branch[keys[0] + 1 :]])
    branch[keys[0]] = item
    return branch


def _chosen(places: list[Place], pattern: Patterns | type[Module]) -> list[Place]:
    if isinstance(pattern, type):
        if not (found := [place for place in places if isinstance(place.layer, pattern)]):
            raise ConfigError(f"The model has no {pattern.__name__} among its layers.")
        return found
    named = {place.path: place for place in places if place.keys != (place.parent.__nameless__,)}
    chosen = set()
    for each in as_patterns(pattern):
        paths = set(matching(named, each, "layer"))
        chosen |= {path for path in paths if paths.isdisjoint(_parents(path))}
    return [place for path, place in named.items() if path in chosen]


def _parents(path: str) -> list[str]:
    return [path[:end] for end, letter in enumerate(path) if letter == "."]


def _replacement(wrapper: Callable[[Any], Module], layer: Module, path: str) -> Module:
    try:
        new = wrapper(layer)
    except Exception as error:
        error.add_note(f"This was the layer at {path!r}. The model is as it was.")
        raise
    if not isinstance(new, Module):
        raise InputTypeError(f"wrap needs a module in place of {path!r}, but the function returned {new!r}.")
    return new


def _check_model(caller: str, model: Any) -> None:
    if not isinstance(model, Module):
        raise InputTypeError(f"{caller} takes a module first, not a {type(model).__name__}.")
    model.parameters()  # refuses a model that contains itself
