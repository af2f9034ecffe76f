"""Code that cannot run on Tensors, such as a Numba kernel. It runs on their arrays, as one op with no derivative."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, NamedTuple, NoReturn

import numpy as np

from minigrad.autodiff.graph import strict
from minigrad.autodiff.tensor import Tensor
from minigrad.core.operand import recorder
from minigrad.core.trees import leaves, map_leaves, with_leaves
from minigrad.errors import UnsupportedError
from minigrad.ops.op import Op


class Opaque(Op):
    """An op around code that the tape cannot see into. It may draw random numbers and write to buffers."""


class Box:
    """Carries a trace from one opaque op to another, as the `data` of a Tensor where the program is followed."""

    dtype, shape, ndim = np.dtype(object), (), 0

    def __init__(self, content: Any) -> None:
        self.content = content


class OpaqueTrace(NamedTuple):
    """The trace of a module that ran on arrays. What it holds is no constant: it depends on `x`."""

    box: Any
    x: Any
    cause: str  # why it could not run on Tensors


def on_arrays(name: str, cause: str, function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)` with arrays for the Tensors in `args`. To differentiate the result is an error, not zero."""
    given, context = leaves(args), copy_context()
    nesting: list[Any] = []
    places = [i for i, leaf in enumerate(given) if isinstance(leaf, Tensor)]
    given, tensors = [None if isinstance(leaf, Tensor) else leaf for leaf in given], [given[i] for i in places]
    args = map_leaves(lambda _: None, args)

    def off_the_tape(arrays: tuple[Any, ...]) -> Any:
        recorder.set(None)
        by_place = dict(zip(places, arrays, strict=True))
        return function(*with_leaves(args, [by_place.get(i, leaf) for i, leaf in enumerate(given)]))

    def reference(*arrays: Any) -> tuple[Any, ...]:
        result = context.copy().run(off_the_tape, arrays)
        nesting[:] = [map_leaves(lambda _: None, result)]
        return tuple(leaves(result))

    def refuse(*_: Any) -> NoReturn:
        raise UnsupportedError(
            f"{name} has only a first derivative, in reverse mode, since its code does not run on Tensors. "
            f"Write it with NumPy functions that the tape knows. The cause was {cause}"
        )

    opaque = Opaque(reference, name)
    opaque.backward(refuse)
    results = opaque(*tensors) if tensors else reference()
    return with_leaves(nesting[0], results)


def unboxed(trace: Any) -> Any:
    """A trace with the real one in place of each `OpaqueTrace` inside it."""
    if isinstance(trace, OpaqueTrace):
        return trace.box.content
    if isinstance(trace, dict):
        return {key: unboxed(item) for key, item in trace.items()}
    if isinstance(trace, (tuple, list)):
        return getattr(trace, "_make", type(trace))([unboxed(item) for item in trace])
    return trace


def cause_of(error: Exception) -> str:
    """An error in one line."""
    return f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[0]}"


@contextmanager
def strictly(on: bool = True) -> Iterator[None]:
    """Inside the block, `item()` is an error. In a layer's or an op's code it would lose a derivative unnoticed."""
    token = strict.set(on)
    try:
        yield
    finally:
        strict.reset(token)
