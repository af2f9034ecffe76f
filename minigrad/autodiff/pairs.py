"""A forward and its backward, joined into one function that the tape can record."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from minigrad.autodiff.overrides import OVERRIDES
from minigrad.autodiff.tensor import FOLLOWED, Step, Tensor, as_array, made
from minigrad.backend.arrays import is_float, together, xp
from minigrad.core.operand import Operand
from minigrad.core.parameter import operand
from minigrad.errors import InputTypeError, UnsupportedError

Function = Callable[..., Any]


class Pair:
    """Call it as you would `forward`. On arrays it is just that; on Tensors it also records a step.

    `backward(needs, dy, y, *args)` returns the gradients of the leading arguments; `needs` says for each argument
    whether anyone waits for its gradient. With no `backward`, as for a comparison, the result is a plain array.
    If `forward` returns a tuple, the caller gets its first `outputs` items, and the rest are kept for `backward`.
    """

    def __init__(self, name: str, forward: Function, backward: Function | None, outputs: int | None = None) -> None:
        self.name, self.forward, self.backward, self.outputs = name, forward, backward, outputs

    def __call__(self, *given: Any) -> Any:
        args, values, sources, wrapped = list(given), list(given), 0, False
        for i, arg in enumerate(given):
            if isinstance(arg, Operand):
                args[i] = values[i] = arg = operand(arg)
                if isinstance(arg, Tensor):
                    values[i], sources, wrapped = arg.data, sources | arg.sources, True
        values = together(values)
        y = self.forward(*values)
        several = isinstance(y, tuple)
        ys = y[: self.outputs] if several else (y,)
        if sources & FOLLOWED or (wrapped and self.backward is not None):
            ys = self._record(args, values, y if several else as_array(y), ys, sources)
        return ys if several and self.outputs != 1 else ys[0]

    def _record(self, args: list[Any], values: list[Any], y: Any, ys: Sequence[Any], sources: int) -> tuple[Any, ...]:
        def backward(dys: list[Any], wanted: int) -> Iterator[tuple[Tensor, Any]]:
            assert self.backward is not None
            needs = [isinstance(arg, Tensor) and bool(arg.sources & wanted) for arg in args]
            dy = tuple(filled(dys, ys)) if isinstance(y, tuple) and self.outputs != 1 else dys[0]
            grads = self.backward(needs, dy, y, *values)
            grads = grads if isinstance(grads, (tuple, list)) else (grads,)
            if any(needs[len(grads) :]):
                position = needs.index(True, len(grads)) + 1
                raise UnsupportedError(f"{self.name} has no derivative with respect to its argument number {position}.")
            return ((arg, grad) for arg, need, grad in zip(args, needs, grads, strict=False) if need)

        step = Step(self.name, self, args, backward, len(ys)) if sources else None
        return tuple([_output(y, sources, step, slot) for slot, y in enumerate(ys)])

    def __repr__(self) -> str:
        return f"Pair({self.name!r})"


def _output(y: Any, sources: int, step: Step | None, slot: int) -> Any:
    """Floats become Tensors. Whole numbers and truths have no gradient, and stay plain arrays."""
    y = as_array(y)
    if is_float(y) or sources & FOLLOWED:
        return made(y, sources, step, slot)
    if np.iscomplexobj(y):
        raise UnsupportedError("The tape has no complex numbers.")
    return y


def pair(
    forward: Function,
    *backward: Function,
    name: str | None = None,
    outputs: int | None = None,
    overrides: Function | None = None,
) -> Function:
    """Join a function of arrays and its derivative into one function that works on arrays and Tensors alike.

        cube = pair(lambda x: x**3, lambda dy, y, x: dy * 3 * x**2)

    `backward(dy, y, *args)` gets the output's gradient, the output and `forward`'s arguments, all as arrays. It
    returns the first argument's gradient, or a tuple of those of the leading arguments (None for zero). Or give one
    `backward` for each argument, and only those that are needed will run. Broadcasting is undone for you.

    If `forward` returns a tuple, `y` is all of it, and the caller gets the first `outputs` items (by default all);
    `dy` mirrors what the caller got. `overrides` names a NumPy function that should run this pair on Tensors.
    """
    if not backward or not all(map(callable, (forward, *backward))):
        raise InputTypeError("`pair` takes a forward function and at least one backward function.")

    def run_needed(needs: list[bool], *args: Any) -> Any:
        if len(backward) == 1:
            return backward[0](*args)
        return [function(*args) if need else None for function, need in zip(backward, needs, strict=False)]

    joined = Pair(name or getattr(forward, "__name__", "pair"), forward, run_needed, outputs)
    if overrides is not None:
        OVERRIDES[overrides] = joined
    return joined


def filled(dys: Sequence[Any], ys: Sequence[Any]) -> list[Any]:
    """The gradients of several outputs, with zeros for those that nothing used."""
    return [xp(y).zeros_like(y) if dy is None and is_float(y) else dy for dy, y in zip(dys, ys, strict=True)]
