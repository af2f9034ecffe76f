"""Mistakes in a `backprop` that raise no error, found by watching one step. `fit` and `mg.explain` report them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from minigrad.backend.arrays import is_float
from minigrad.core.guards import is_users
from minigrad.core.inspection import Call
from minigrad.core.module import Module, members, walk
from minigrad.core.parameter import Parameter
from minigrad.core.trees import flatten, leaves
from minigrad.nn.taped import Taped
from minigrad.nn.wrappers import Frozen, Wrapper


class Mistake(NamedTuple):
    """What one layer's `backprop` got wrong."""

    call: Call
    kind: str  # "no gradient" or "wrong gradient"
    message: str


def trainable(model: Module) -> dict[str, Parameter]:
    """The parameters that should get a gradient, by every path. A wrapper with its own `update` may be freezing."""
    everything = list(walk(model))
    holders = [member for _, member in everything if isinstance(member, Module) and _may_freeze(member)]
    frozen = {id(member) for holder in holders for _, member in walk(holder)}
    return {path: m for path, m in everything if isinstance(m, Parameter) and not m.frozen and id(m) not in frozen}


def without_gradient(model: Module, grads: Any) -> set[Parameter]:
    """The parameters that should have a gradient in `grads`, and have none."""
    wanted = trainable(model)
    return set(wanted.values()) - {wanted[path] for path in flatten(grads or {}) if path in wanted}


def backprop_mistakes(model: Module, calls: list[Call]) -> list[Mistake]:
    """The mistakes in the calls that `watch` saw in one step. Each is laid to the innermost layer that made it."""
    learning = set(trainable(model).values())
    forwards = [call for call in calls if call.method == "traced_forward"]
    backwards = [call for call in calls if call.method == "backprop"]
    finished = backwards and backwards[-1].module is model
    missing = without_gradient(model, backwards[-1].result[1]) if finished else set()
    inputs = {id(leaf) for call in forwards if call.module is model for leaf in leaves(call.args[0])}
    found: list[Mistake] = []
    blamed: set[int] = set()  # the gradients that a layer further in has answered for

    for call in backwards:
        (dx, grads), module = call.result, call.module
        if is_users(type(module).backprop) and (position := _forward_of(call, forwards)) is not None:
            x = forwards[position].args[0]
            found += [Mistake(call, "wrong gradient", text) for text in _misfits(module, x, dx, grads, blamed)]
            own = set(module.parameters().values())
            earlier = {member for each in forwards[:position] for member in _parameters(each.module)} & learning - own
            is_computed = any(is_float(leaf) and id(leaf) not in inputs for leaf in leaves(x))
            if dx is None and is_computed and earlier and not _only_passes_none_on(call, found):
                text = "Its `backprop` returns None for dx, so the layers before it get no gradient through it."
                found.append(Mistake(call, "no gradient", text))
                missing -= earlier
            if names := [name for name, parameter in module.parameters().items() if parameter in missing]:
                text = f"Its `backprop` leaves {_listed(names)} out of `grads`, so that will not learn."
                found.append(Mistake(call, "no gradient", text))
                missing -= own
        elif isinstance(module, Taped):
            if names := [name for name, m in members(module).items() if isinstance(m, Parameter) and m in missing]:
                text = f"Its `call` gives {_listed(names)} no gradient. Use a parameter as it is, not its `.data`."
                found.append(Mistake(call, "no gradient", text))
            # A child that its `call` does not use, or uses under `stop_gradient`, is no mistake.
            missing -= set(module.parameters().values())
    return found


def _misfits(module: Module, x: Any, dx: Any, grads: Any, blamed: set[int]) -> Iterator[str]:
    """Gradients under the wrong key, or of the wrong shape."""
    shapes = {path: member.shape for path, member in walk(module) if isinstance(member, Parameter)}
    given = [(repr(path), grad, shapes.get(path)) for path, grad in flatten(grads or {}).items()]
    if hasattr(x, "shape") and dx is not None:
        given.append(("x", dx, x.shape))
    for name, grad, shape in given:
        got = getattr(grad, "shape", ())
        if got == shape or id(grad) in blamed:
            continue
        blamed.add(id(grad))
        if shape is None:
            yield f"`grads` has the key {name}, but the parameters are {_listed(list(shapes)) or 'none'}."
        else:
            yield f"The gradient of {name} has shape {got}, but {name} has shape {shape}."


def _forward_of(backward: Call, forwards: list[Call]) -> int | None:
    """The position of the call that made this one's trace."""
    own = [i for i, call in enumerate(forwards) if call.module is backward.module]
    return next((i for i in own if forwards[i].result[1] is backward.args[0]), own[-1] if own else None)


def _only_passes_none_on(call: Call, found: list[Mistake]) -> bool:
    inside = {id(member) for _, member in walk(call.module)} - {id(call.module)}
    return any(id(mistake.call.module) in inside and mistake.call.result[0] is None for mistake in found)


def _parameters(module: Module) -> list[Parameter]:
    return [member for member in members(module).values() if isinstance(member, Parameter)]


def _may_freeze(module: Module) -> bool:
    return isinstance(module, Frozen) or (isinstance(module, Wrapper) and is_users(type(module).update))


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:4])) + f" and {len(names) - 4} more" * (len(names) > 4)
