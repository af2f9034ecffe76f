"""Functions that turn a NumPy function into its derivative."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.autodiff.graph import value
from minigrad.autodiff.recording import Function
from minigrad.autodiff.tape import Tape, evaluate
from minigrad.autodiff.tensor import Tensor
from minigrad.backend.arrays import as_features, is_float, xp
from minigrad.core.module import Module
from minigrad.core.parameter import Parameter, operand
from minigrad.core.trees import leaves, map_leaves, with_leaves
from minigrad.errors import ConfigError, InputTypeError, ShapeError, UnsupportedError

Argnums = int | tuple[int, ...]


def value_and_grad(f: Function, argnums: Argnums = 0, *, has_aux: bool = False, training: bool = False) -> Function:
    """A function that returns both `f`'s value, one number, and its gradient. See `grad`.

    With `has_aux=True` it returns `((value, aux), gradient)`.
    """

    @functools.wraps(f)
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        result, returned, pull_back = _record(f, args, kwargs, argnums, training)
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise InputTypeError("With has_aux=True, the function returns a tuple of two: (value, aux).")
        y = result[0] if has_aux else result
        if not isinstance(y, int | float | complex) and getattr(y, "size", None) != 1:
            got = f"shape {y.shape}" if hasattr(y, "shape") else f"a {type(y).__name__}"
            raise ShapeError(
                f"A gradient is of one number, but the function returned {got}. Sum it, or use mg.jacobian."
            )
        _require_real(y)
        return returned, pull_back(y, np.ones(getattr(y, "shape", ())), free=True)

    return differentiated


def grad(f: Function, argnums: Argnums = 0, *, has_aux: bool = False, training: bool = False) -> Function:
    """A function that returns the gradient of `f`, which is written with NumPy and returns one number.

    `argnums` picks the argument, or a tuple of them. It may be a number, an array, a tuple, list or dict of those, or
    a module, whose gradient is its `grads` tree. Modules behave as in inference unless `training=True`.
    With `has_aux=True`, `f` returns `(value, aux)` and the result is `(gradient, aux)`.
    """
    both = value_and_grad(f, argnums, has_aux=has_aux, training=training)

    @functools.wraps(f)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        result, gradient = both(*args, **kwargs)
        return (gradient, result[1]) if has_aux else gradient

    return differentiated


def vjp(f: Function, *args: Any, training: bool = False) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`f(*args)`, and a function from the gradient of that output to a tuple of the gradients of `args`."""
    y, returned, pull_back = _record(f, args, {}, tuple(range(len(args))), training)
    return returned, functools.partial(pull_back, y)


def jacobian(f: Function, argnums: Argnums = 0, *, training: bool = False) -> Function:
    """A function that returns every ∂y/∂x of `f`, with shape `y.shape + x.shape`. It costs one walk for each y."""

    @functools.wraps(f)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        y, _, pull_back = _record(f, args, kwargs, argnums, training)
        if isinstance(y, tuple | list | dict):
            raise InputTypeError("A Jacobian is of one array, but the function returned several. Concatenate them.")
        _require_real(y)
        shape = np.shape(y)
        size = int(np.prod(shape))
        # An empty output still takes one walk, to learn the shapes.
        rows = [pull_back(y, np.eye(1, size, i).reshape(shape)) for i in range(max(size, 1))]
        blocks = [
            None if row[0] is None else np.stack(row)[:size].reshape(shape + row[0].shape)
            for row in zip(*map(leaves, rows), strict=True)
        ]
        return with_leaves(rows[0], blocks)

    return differentiated


def _require_real(y: Any) -> None:
    if np.iscomplexobj(y):
        raise InputTypeError(
            "The function returned complex numbers. Return their `real`, `imag` or `abs`, or use mg.vjp."
        )


def _record(
    f: Function, args: tuple[Any, ...], kwargs: Any, argnums: Argnums, training: bool
) -> tuple[Any, Any, Function]:
    """Run `f` with Tensors for the chosen arguments.

    Returns its result as Tensors, that result as the caller gets it, and the function that walks back from it.
    """
    positions = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-len(args) <= i < len(args) for i in positions):
        raise ConfigError(f"argnums={argnums} does not fit a call with {len(args)} positional arguments.")
    given = leaves([args[i] for i in positions])
    watched = {leaf for leaf in given if isinstance(leaf, Parameter)}
    watched.update(*(leaf.parameters().values() for leaf in given if isinstance(leaf, Module)))
    tape = Tape(training, watched)
    chosen = {i % len(args): _variables(tape, args[i]) for i in positions}
    result = evaluate(tape, f, *[chosen.get(i, arg) for i, arg in enumerate(args)], **kwargs)
    if all(isinstance(leaf, Module) for leaf in given) and watched and not (tape.called or tape.tensors):
        raise UnsupportedError(
            "The function never used the model on the tape, so there is no gradient. Call it as `model(x)`, "
            "and use a parameter as it is, not its `.data`."
        )

    def pull_back(y: Any, dy: Any, free: bool = False) -> Any:
        variables = {*tape.tensors.values(), *(leaf for leaf in leaves(chosen) if isinstance(leaf, Tensor))}
        found = tape.gradients(y, dy, variables, free)

        def gradient(leaf: Any) -> Any:
            if isinstance(leaf, Module):
                return tape.grads(leaf, found)
            if not isinstance(leaf, Tensor | Parameter):
                return None
            tensor = tape.tensors.get(leaf) if isinstance(leaf, Parameter) else leaf
            return found[tensor].copy() if tensor in found else xp(value(leaf)).zeros_like(value(leaf))

        gradients = tuple(map_leaves(gradient, chosen[i % len(args)]) for i in positions)
        return gradients[0] if isinstance(argnums, int) else gradients

    return result, result if tape.is_differentiated(result) else map_leaves(value, result), pull_back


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
