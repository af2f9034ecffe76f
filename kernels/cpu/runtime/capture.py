"""Writing down what a kernel's Python side launches, so that it can be launched again without that Python.

That is right only if the Python looks at shapes and strides alone. So it hands any work on the numbers themselves to
`on_host`, a branch on them to `holds`, and otherwise calls `not_replayable`.
"""

import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from math import prod
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...host import Declined

T = TypeVar("T")

ALIGNMENT = 64  # bytes: a cache line
MOST_WASTE = 4  # a free block is not used for an array that is this many times smaller


class Launch(NamedTuple):
    """A kernel reads only an array's address. A step on the host takes the arrays themselves, and may have a result."""

    function: Callable[..., Any]
    args: tuple[Any, ...]  # of a kernel: all but the thread pool's control block, which comes first
    on_host: bool = False
    result: Any = None


class Arena:
    """The memory of launches that are replayed. A block serves a later array as soon as nothing refers to the last."""

    def __init__(self) -> None:
        self.blocks: list[Any] = []
        self._free: list[Any] = []
        self._lent: set[int] = set()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        size = prod(shape) * dtype.itemsize
        fitting = [i for i, block in enumerate(self._free) if size <= len(block) < MOST_WASTE * size]
        if fitting:  # the smallest, and of those the last one freed, which is the likeliest to be in the cache
            block = self._free.pop(min(reversed(fitting), key=lambda i: len(self._free[i])))
        else:
            memory = np.empty(size + ALIGNMENT, np.uint8)
            block = memory[-memory.ctypes.data % ALIGNMENT :][:size]
            self.blocks.append(block)
        loan = np.frombuffer(block.data, np.uint8)  # every view of the array refers to this
        self._lent.add(id(loan))
        weakref.finalize(loan, _give_back, self._free, self._lent, block, id(loan))
        return np.ndarray(shape, dtype, loan)

    def alias(self, array: Any) -> Any:
        """The same memory as an array that does not keep its block in use."""
        base = array
        while isinstance(base.base, np.ndarray):
            base = base.base
        if id(base) not in self._lent:
            return array
        return np.asarray(SimpleNamespace(__array_interface__=array.__array_interface__, blocks=self.blocks))


def _give_back(free: list[Any], lent: set[int], block: Any, loan: int) -> None:
    lent.discard(loan)
    free.append(block)


class Capture:
    """While it is `current`, launches are run and noted, and their arrays come from the arena."""

    def __init__(self, arena: Arena) -> None:
        self.arena = arena
        self.launches: list[Launch] = []
        self.replayable = True


current: ContextVar[Capture | None] = ContextVar("capture", default=None)


def run(function: Callable[..., T], args: Sequence[Any], arena: Arena) -> tuple[T, Capture]:
    """What a function returns, and what it launched."""
    capture = Capture(arena)
    token = current.set(capture)
    try:
        return function(*args), capture
    finally:
        current.reset(token)


def on_host(function: Callable[..., T], *args: Any) -> T:
    """Call a function that reads or writes the numbers in some arrays. Its result may only be returned."""
    result = function(*args)
    if (capture := current.get()) is not None:
        capture.launches.append(Launch(function, args, True, result))
    return result


def holds(test: Callable[..., Any], *args: Any) -> bool:
    """Branch on the numbers in some arrays. A replay in which the test fails is declined."""
    if not test(*args):
        not_replayable()
        return False
    if (capture := current.get()) is not None:
        capture.launches.append(Launch(_require, (test, *args), True))
    return True


def _require(test: Callable[..., Any], *args: Any) -> None:
    if not test(*args):
        raise Declined


def not_replayable() -> None:
    """Say that this call's launches do not hold all of its work."""
    if (capture := current.get()) is not None:
        capture.replayable = False
