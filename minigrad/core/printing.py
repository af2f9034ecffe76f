"""How a module is shown, by `print(model)` and in errors: as the call that would build it."""

import inspect
import textwrap
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

E = TypeVar("E", bound=Exception)

_PLAIN = (bool, int, float, str, type(None))


def _is_plain(value: object) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple) else isinstance(value, _PLAIN)


def settings(module: object) -> dict[str, Any]:
    """The constructor's arguments that the module keeps under the same name, less those left at their default."""
    found = {}
    for name, argument in inspect.signature(type(module).__init__).parameters.items():
        value = vars(module).get(name, argument.empty)
        if isinstance(argument.default, bool) and value is not argument.empty and not isinstance(value, bool):
            # `bias=True` is kept as a Parameter, and `bias=False` as None. A norm without a weight never has one.
            value = value is not None or vars(module).get("weight", True) is None
        default_on_each_axis = isinstance(value, tuple) and set(map(repr, value)) == {repr(argument.default)}
        if _is_plain(value) and value != argument.default and not default_on_each_axis:
            found[name] = value
    return found


def heading(module: object) -> str:
    """One line for a module without its children: `Linear(in_features=3, out_features=2)`."""
    return describe(module, [])


def describe(module: object, children: list[tuple[str, Any]]) -> str:
    """A module with its children. A wrapper's child, which has no name, comes first among the arguments."""
    arguments = [repr(child) for name, child in children if not name]
    arguments += [f"{name}={value!r}" for name, value in settings(module).items()]
    named = "".join(f"({name}): {child!r}\n" for name, child in children if name)
    body = "\n" + textwrap.indent(named, "  ") if named else ""
    return f"{type(module).__name__}({', '.join(arguments)}{body})"


def layer_error(kind: Callable[[str], E], module: object, problem: str) -> E:
    """An error about a layer, which does not know its path: the modules that it is raised through fill that in."""
    error = kind(f"{heading(module)} {problem}".strip())
    vars(error)["_layer"] = id(module), heading(module), problem
    return error


def add_path(error: Exception, members: Iterable[tuple[str, object]]) -> None:
    """If `error` is a `layer_error` about one of these members, say where in the model that is."""
    if "_layer" in vars(error):
        identity, name, problem = vars(error)["_layer"]
        if path := next((path for path, member in members if id(member) == identity), ""):
            error.args = (f"Layer {path!r}, {name}, {problem}".strip(),)
