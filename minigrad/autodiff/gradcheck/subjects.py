"""What `gradcheck` is given, as a module: a function, a loss, or the backward pass of another module."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minigrad.autodiff.gradcheck.arrays import floats, is_array, map_arrays, named
from minigrad.autodiff.tape import spread
from minigrad.autodiff.transforms import vjp
from minigrad.backend.arrays import Array, is_float, on_gpu, xp
from minigrad.core.inspection import Snapshot
from minigrad.core.module import Applyer, Module
from minigrad.core.parameter import Parameter, operand
from minigrad.core.printing import heading
from minigrad.core.trees import Grads, flatten, leaves, map_leaves, unflatten, with_leaves
from minigrad.errors import GradientError, InputTypeError, MinigradError, UnsupportedError
from minigrad.ops.op import Op


class Subject(NamedTuple):
    """A module to check, its input in float64, and what messages call the two."""

    module: Module
    x: Any
    title: str
    x_name: str = "x"  # empty where x is a dict of named arguments


def subject_of(given: Any, x: Any, target: Any) -> Subject:
    """The module that stands for the first argument of `gradcheck`."""
    if isinstance(given, type) or not callable(given):
        fix = f" Build one: {given.__name__}(...)." if isinstance(given, type) else ""
        raise InputTypeError(f"gradcheck takes a module, a loss or a function, and an input, but got {given!r}.{fix}")
    if isinstance(given, Module):
        if target is not None:
            raise InputTypeError("`target` is for checking a loss. A module is checked with a random dy.")
        x = x if isinstance(x, tuple | dict) or on_gpu(x) else np.asarray(x)
        return Subject(given, _in_float64(x), heading(given))
    is_loss_object = hasattr(given, "unreduced")
    title = given.name if isinstance(given, Op) else getattr(given, "__name__", None) or repr(given)
    if is_loss_object and target is None and isinstance(x, tuple) and len(x) == 2:
        x, target = x
    if is_loss_object or target is not None:
        return Subject(LossModule(given), _in_float64({"y": _as_arrays(x), "target": target}), title, "")
    # A plain number among an op's arguments is a setting, such as eps.
    x = _in_float64(x if isinstance(given, Op) and isinstance(x, tuple) and floats(x) else _as_arrays(x))
    function = (lambda args: given(*args)) if isinstance(x, tuple) and _takes_several(given) else given
    return Subject(FunctionModule(function, x), x, title)


class FunctionModule(Module):
    """A function of one tree. Its `backprop` is the tape's, and the modules in that tree are its children."""

    def __init__(self, function: Callable[[Any], Any], x: Any) -> None:
        self.function = function
        self.x = {str(i): leaf for i, leaf in enumerate(leaves(x)) if isinstance(leaf, Module | Parameter)}

    def forward(self, x: Any) -> Any:
        return map_leaves(operand, self.function(x))

    def traced_forward(self, x: Any) -> tuple[Any, Any]:
        given = leaves(x)
        variables = {i: leaf for i, leaf in enumerate(given) if is_float(leaf) and str(i) not in self.x}

        def function(variables: dict[int, Any], _: Any) -> Any:
            return self.function(with_leaves(x, [variables.get(i, leaf) for i, leaf in enumerate(given)]))

        y, pull_back = vjp(function, variables, self.x)
        return y, (x, pull_back)

    def backprop(self, trace: Any, dy: Any) -> tuple[Any, Grads]:
        x, pull_back = trace
        found, grads = pull_back(dy)
        return with_leaves(x, map(found.get, range(len(leaves(x))))), {"x": grads}


class LossModule(Module):
    """{y, target} -> the sum of the losses. The trace is the gradient that the loss returned."""

    def __init__(self, loss: Callable[[Any, Any], Any]) -> None:
        self.loss = loss

    def traced_forward(self, x: dict[str, Any]) -> tuple[Any, Any]:
        result = self.loss(x["y"], x["target"])
        is_pair = isinstance(result, tuple) and len(result) == 2 and result[1] is not None
        if not is_pair or np.ndim(result[0]) > max(map(np.ndim, leaves(result[1]))):
            raise GradientError(
                "A loss must return (value, dy): the loss, and then its gradient. "
                "To check a function that returns the value alone, leave out `target=` and pass (y, target)."
            )
        value, dy = result
        return value.sum() if hasattr(value, "sum") else np.float64(value), dy

    def backprop(self, trace: Any, dy: Any) -> tuple[Any, Grads]:
        return {"y": map_leaves(lambda part: None if part is None else dy * part, trace)}, {}


class BackwardModule(Module):
    """(x, dy) -> (dx, grads) of another module. Its gradient, which the tape finds, is that one's second derivative."""

    __nameless__ = "module"

    def __init__(self, subject: Subject, dy: Any, dy_name: str, checked: dict[str, Array]) -> None:
        self.module = subject.module
        given = named(subject.x_name, subject.x) | named(dy_name, dy)
        # What was not checked, such as a mask or a frozen parameter, stays a constant.
        self.arguments = lambda x: with_leaves((subject.x, dy), (given | x).values())
        self.names = list(named(subject.x_name, subject.x))
        self.inputs = {name: leaf for name, leaf in given.items() if name in checked}
        self.inputs |= {name: leaf for name, leaf in named(dy_name, dy).items() if leaf is not None}
        self.paths = [path for path, p in self.module.parameters().items() if checked.get(path) is p.data]
        self.snapshot = Snapshot(self.module.buffers().values())

    def traced_forward(self, x: dict[str, Any]) -> tuple[Any, Any]:
        return self._gradients(x), x

    def backprop(self, trace: dict[str, Any], dy: Any) -> tuple[Any, Grads]:
        parameters = {path: self.module.parameters()[path] for path in self.paths}
        try:
            dx, grads = vjp(lambda x, _: self._gradients(x), trace, parameters)[1](dy)
        except (MinigradError, TypeError, ValueError, AttributeError) as error:
            raise UnsupportedError(
                "Derivatives above the first run the forward and the backward pass on Tensors, so both must be plain "
                f"array code, with functions that the tape knows. Here that failed: {error}"
            ) from error
        return dx, unflatten(grads)

    def update(self, applyer: Applyer, grads: Grads) -> None:
        for path in self.paths:
            applyer.apply(self.module.parameters()[path], flatten(grads)[path])

    def _gradients(self, inputs: dict[str, Any]) -> tuple[Any, ...]:
        x, dy = self.arguments(inputs)
        with self.snapshot.replay():
            dx, grads = self.module.backprop(self.module.traced_forward(x)[1], dy)
        found = [grad for name, grad in zip(self.names, spread(dx, x), strict=True) if name in inputs]
        return tuple(grad for grad in [*found, *flatten(grads).values()] if grad is not None)


def derivative_of(subject: Subject, dy: Any, checked: dict[str, Array]) -> Subject:
    """The backward pass of a subject, as a function of `dy` and of the arrays that were `checked`."""
    if isinstance(subject.module, LossModule) and hasattr(subject.module.loss, "forward"):
        forward = subject.module.loss.forward  # the way that a loss goes on the tape
        subject = subject._replace(module=FunctionModule(lambda x: forward(x["y"], x["target"]).sum(), subject.x))
    dy_name = "dy"
    while any(name.startswith(dy_name) for name in named(subject.x_name, subject.x)):
        dy_name = f"d{dy_name}"
    module = BackwardModule(subject, dy, dy_name, checked)
    return Subject(module, module.inputs, subject.title, "")


def _takes_several(function: Callable[..., Any]) -> bool:
    """Whether a tuple is this function's arguments, and not its one argument."""
    if isinstance(function, Op | np.ufunc):
        return True
    try:
        bound = inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        return True
    return (None,) in bound.arguments.values()  # it takes *args


def _as_arrays(x: Any) -> Any:
    """Numbers, and lists of them, as float arrays. Inside a tree, a whole number is an id or a size."""
    if isinstance(x, int | float | list) and all(isinstance(leaf, int | float) for leaf in leaves(x)):
        return np.asarray(x, np.float64)
    if is_array(x) and x.dtype.kind in "iu":
        return x.astype(np.float64)
    return map_leaves(lambda leaf: np.asarray(leaf) if isinstance(leaf, float) else leaf, x)


def _in_float64(x: Any) -> Any:
    """Copies, so that the caller's arrays are safe from a layer that writes into its input."""
    return map_arrays(lambda array: xp(array).array(array, np.float64 if is_float(array) else array.dtype), x)
