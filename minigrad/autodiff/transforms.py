"""Functions that turn a NumPy function into its derivative."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from minigrad.autodiff.elementwise import array_like
from minigrad.autodiff.graph import as_array, value
from minigrad.autodiff.recording import Function, has_gradient
from minigrad.autodiff.tape import Tape, evaluate, spread
from minigrad.autodiff.tensor import Tensor
from minigrad.autodiff.views import copied
from minigrad.backend.arrays import as_features, is_float, xp
from minigrad.core.module import Module, walk
from minigrad.core.parameter import Parameter, operand
from minigrad.core.trees import flatten, leaves, map_leaves, with_leaves
from minigrad.errors import ConfigError, InputTypeError, ShapeError, StateError, UnsupportedError

Argnums = int | tuple[int, ...]


def value_and_grad(f: Function, argnums: Argnums = 0, *, has_aux: bool = False, training: bool = False) -> Function:
    """A function that returns both `f`'s value, one number, and its gradient. See `grad`.

    With `has_aux=True` it returns `((value, aux), gradient)`.
    """

    @functools.wraps(f, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        call = Recording(f, args, kwargs, argnums, training)
        result = call.y
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise InputTypeError("With has_aux=True, the function returns a tuple of two: (value, aux).")
        y = result[0] if has_aux else result
        if not isinstance(y, int | float | complex) and getattr(y, "size", None) != 1:
            got = f"shape {y.shape}" if hasattr(y, "shape") else f"a {type(y).__name__}"
            raise ShapeError(
                f"A gradient is of one number, but the function returned {got}. Sum it, or use mg.jacobian."
            )
        require_real(y)
        return call.returned, call.pull_back(y, np.ones(getattr(y, "shape", ())), free=True)

    return differentiated


def grad(f: Function, argnums: Argnums = 0, *, has_aux: bool = False, training: bool = False) -> Function:
    """A function that returns the gradient of `f`, which is written with NumPy and returns one number.

    `argnums` picks the argument, or a tuple of them. It may be a number, an array, a tuple, list or dict of those, or
    a module, whose gradient is its `grads` tree. Modules behave as in inference unless `training=True`.
    With `has_aux=True`, `f` returns `(value, aux)` and the result is `(gradient, aux)`.
    """
    both = value_and_grad(f, argnums, has_aux=has_aux, training=training)

    @functools.wraps(f, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        result, gradient = both(*args, **kwargs)
        return (gradient, result[1]) if has_aux else gradient

    return differentiated


def vjp(f: Function, *args: Any, training: bool = False) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`f(*args)`, and a function from the gradient of that output to a tuple of the gradients of `args`."""
    call = Recording(f, args, {}, tuple(range(len(args))), training)
    return map_leaves(copied, call.returned), functools.partial(call.pull_back, call.y)


def jvp(f: Function, primals: Sequence[Any], tangents: Sequence[Any], *, training: bool = False) -> tuple[Any, Any]:
    """`f(*primals)`, and how fast that changes as the arguments move along `tangents`: the Jacobian times those.

    A tangent is nested like the gradient of its argument, so a module's is a `grads` tree. None is zero.
    """
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)) or len(primals) != len(tangents):
        raise InputTypeError("jvp takes a tuple of arguments and a tuple of as many tangents: jvp(f, (x,), (v,)).")
    call = Recording(f, tuple(primals), {}, tuple(range(len(primals))), training)
    return call.returned, call.push_forward()(call.by_variable(tangents))


def hvp(f: Function, x: Any, v: Any, *, training: bool = False) -> Any:
    """The Hessian of `f` at `x` times `v`, at the cost of a few gradients. `v` is nested like the gradient."""
    gradient = Recording(grad(f, training=training), (x,), {}, 0, training)
    # The Hessian is symmetric, so one more walk back gives the product.
    along = gradient.by_variable([v])
    rows = gradient.by_variable([gradient.y])
    return gradient.pull_back([rows.get(tensor) for tensor in along], list(along.values()), free=True)


class Recording:
    """One call of `f` with Tensors for the chosen arguments. `y` is its result, and `returned` what the caller gets."""

    def __init__(self, f: Function, args: tuple[Any, ...], kwargs: Any, argnums: Argnums, training: bool) -> None:
        positions = [argnums] if isinstance(argnums, int) else list(argnums)
        if not all(-len(args) <= i < len(args) for i in positions):
            raise ConfigError(f"argnums={argnums} does not fit a call with {len(args)} positional arguments.")
        given = leaves([args[i] for i in positions])
        watched = {leaf for leaf in given if isinstance(leaf, Parameter)}
        watched.update(*(leaf.parameters().values() for leaf in given if isinstance(leaf, Module)))
        self.tape = tape = Tape(training, watched)
        chosen = {i % len(args): _variables(tape, args[i]) for i in positions}
        self.args, self.is_single = [chosen[i % len(args)] for i in positions], isinstance(argnums, int)
        inputs = [leaf for leaf in leaves(chosen) if isinstance(leaf, Tensor)]
        self.y = evaluate(tape, f, *[chosen.get(i, arg) for i, arg in enumerate(args)], **kwargs)
        if all(isinstance(leaf, Module) for leaf in given) and watched and not (tape.called or tape.tensors):
            raise UnsupportedError(
                "The function never used the model on the tape, so there is no gradient. Call it as `model(x)`, "
                "and use a parameter as it is, not its `.data`."
            )
        self.variables = dict.fromkeys([*inputs, *tape.tensors.values()])
        self.returned = self.y if tape.is_differentiated(self.y) else map_leaves(value, self.y)

    def pull_back(self, y: Any, dy: Any, free: bool = False) -> Any:
        """The gradients of the chosen arguments, given that of `y`, which is the result or a part of it."""
        return self.arranged(self.tape.gradients(y, dy, self.variables, free))

    def push_forward(self) -> Callable[[dict[Tensor, Any]], Any]:
        """A function from the tangents of the variables to that of the result.

        The walk back, dx = Jᵀ · dy, is linear in dy. So a walk back through that walk multiplies by J itself.
        """
        tape, outputs = Tape(training=False, watched=()), leaves(self.y)
        tape.nested |= self.tape.is_differentiated(self.y)
        # Any dy will do. A small one that is not zero sets off neither clipping nor a shortcut in a user's code.
        dys = [tape.variable(np.full_like(value(y), 2.0**-20)) if has_gradient(y) else None for y in outputs]
        with np.errstate(all="ignore"):
            dxs = self.tape.gradients(outputs, dys, self.variables)

        def push(tangents: dict[Tensor, Any]) -> Any:
            wanted = {dy for dy in dys if dy is not None}
            found = tape.gradients(list(dxs.values()), [tangents.get(tensor) for tensor in dxs], wanted)
            pairs = zip(dys, map(as_array, outputs), strict=True)
            return with_leaves(self.y, [_found_or_zeros(found, dy, y) if is_float(y) else None for dy, y in pairs])

        return push

    def arranged(self, found: dict[Tensor, Any], leading: tuple[int, ...] = ()) -> Any:
        """What was found for the variables, nested like the chosen arguments. Zeros get the `leading` axes too."""

        def gradient(leaf: Any) -> Any:
            if isinstance(leaf, Module):
                return self.tape.grads(leaf, found)
            if not isinstance(leaf, Tensor | Parameter):
                return None
            tensor = self.tape.tensors.get(leaf) if isinstance(leaf, Parameter) else leaf
            return _found_or_zeros(found, tensor, leaf, leading)

        gradients = tuple(map_leaves(gradient, arg) for arg in self.args)
        return gradients[0] if self.is_single else gradients

    def by_variable(self, tangents: Sequence[Any]) -> dict[Tensor, Any]:
        """The inverse of `arranged`, for one tangent of each chosen argument."""
        pairs: list[tuple[Any, Any]] = []
        for arg, tangent in zip(self.args, tangents, strict=True):
            for leaf, part in zip(leaves(arg), spread(tangent, arg), strict=True):
                if not isinstance(leaf, Module) or part is None:
                    pairs.append((leaf, part))
                    continue
                parameters = dict(walk(leaf))
                if not isinstance(part, Mapping) or not flatten(part).keys() <= parameters.keys():
                    raise StateError(f"The tangent of a module is a dict like its `grads`: {list(leaf.parameters())}.")
                pairs += [(parameters[path], item) for path, item in flatten(part).items()]
        found = {}
        for leaf, part in pairs:
            tensor = self.tape.tensors.get(leaf) if isinstance(leaf, Parameter) else leaf
            if isinstance(tensor, Tensor) and part is not None:
                found[tensor] = part = array_like(part, tensor)
                if part.shape != tensor.shape:
                    raise ShapeError(f"A tangent needs the shape of its argument, {tensor.shape}, not {part.shape}.")
        return found


def _found_or_zeros(found: dict[Tensor, Any], tensor: Any, like: Any, leading: tuple[int, ...] = ()) -> Any:
    return found[tensor].copy() if tensor in found else xp(value(like)).zeros(leading + like.shape, like.dtype)


def require_real(y: Any) -> None:
    """Refuse a complex result, which has no one gradient."""
    if np.iscomplexobj(y):
        raise InputTypeError(
            "The function returned complex numbers. Return their `real`, `imag` or `abs`, or use mg.vjp."
        )


def _variables(tape: Tape, arg: Any) -> Any:
    """An argument with a Tensor for each float. Integers count as floats, but inside a tuple they are ids."""
    if isinstance(arg, int | list) and all(isinstance(leaf, int | float) for leaf in leaves(arg)):
        arg = np.asarray(arg, np.float64)
    elif not isinstance(arg, tuple | list | dict | Module | Parameter):
        arg = arg if isinstance(arg, complex) or is_float(arg) else as_features(arg)

    def variable(leaf: Any) -> Any:
        is_variable = not isinstance(leaf, Module | Parameter) and (isinstance(leaf, float | complex) or is_float(leaf))
        return tape.variable(operand(leaf)) if is_variable else leaf

    return map_leaves(variable, arg)
