"""Noticing a branch that a recording takes and a plain call would not: after `isinstance`, or into an `except`.

No operator of a Tensor sees such a branch. So the user's code is traced, as a debugger would, on Tensors and on arrays.
"""

import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

from minigrad import random
from minigrad.compiler.watching import is_library
from minigrad.core.parameter import Buffer, Owned, substituted
from minigrad.errors import UnsupportedError

_NOT_FROM_ARRAYS = (StopIteration, GeneratorExit, KeyError, ImportError)

Visited = dict[CodeType, set[int]]  # for each function, the offsets of the instructions that ran


@contextmanager
def tracing() -> Iterator[Visited]:
    """Note where the user's code goes. An error that it catches may depend on the values, and is refused."""
    visited: Visited = defaultdict(set)
    caught: list[BaseException] = []

    def trace(frame: FrameType, event: str, arg: Any) -> Any:
        if event == "call":
            if is_library(frame.f_globals.get("__name__", "")):
                return None
            frame.f_trace_opcodes = True
        elif event == "opcode":
            visited[frame.f_code].add(frame.f_lasti)
        elif event == "exception" and not isinstance(arg[1], _NOT_FROM_ARRAYS):
            caught.append(arg[1])
        return trace

    outer, here = sys.gettrace(), inspect.currentframe()
    here.f_trace_opcodes = True  # type: ignore[union-attr]  # Python 3.12 reports none unless asked before `settrace`
    sys.settrace(trace)
    try:
        yield visited
    finally:
        sys.settrace(outer)
    if caught:
        raise UnsupportedError(f"It catches an error, which another call may not raise: {caught[0]!r}.")


def plain_call(function: Callable[..., Any], arrays: list[Any], owned: Iterable[Owned], recorded: Visited) -> Any:
    """The function's result on arrays, if it goes where it went on Tensors. Buffers and the random stream stay."""
    stream = random.get_state()
    try:
        with substituted({each: each.data.copy() for each in owned if isinstance(each, Buffer)}), tracing() as visited:
            result = function(*arrays)
    finally:
        random.set_state(stream)
    for code in visited.keys() & recorded.keys():
        if visited[code] != recorded[code]:
            raise UnsupportedError(f"{code.co_name} tells a Tensor from an array, as `isinstance` does.")
    return result
