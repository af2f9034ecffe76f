"""Handing all the parameters of a model to one kernel.

They are treated as one flat array, and each task takes an equal slice, however large or small they are. A table
gives each one's size, rate and step count. In Python, checking so many arrays would take a small model longer than its
step, so a kernel does it: it reads their headers, as `PyArray_FLAGS` and its kin do in C.
"""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from ... import host
from ..layout import Declined, dense
from ..runtime import capture
from ..runtime.compiling import inline
from ..runtime.launch import Task, kernel, share_vectors
from ..runtime.memory import Array
from ..runtime.pointers import ARRAYS, INDEX, INDICES, Arrays, Doubles, Indices, primitive
from ..runtime.target import LANES
from ..runtime.thread_pool import SERIAL, get_pool

SIZE, RATE, STEP = range(3)  # the rows of the table

# Where NumPy's stable C layout keeps things, in 64-bit words from the end of an object's header.
_TYPE, _RANK, _SHAPE, _DTYPE, _FLAGS, _DTYPE_LETTERS = -1, 1, 2, 5, 6, 1
_HEADER, _NDARRAY = object.__basicsize__ // 8, id(np.ndarray)
_FLOAT_LETTERS, _BIG_ENDIAN = ord("f") << 8 | ord("f"), ord(">")
_C_ORDER, _WRITABLE = 0x1, 0x400


class FlatParameters(NamedTuple):
    weights: Arrays
    grads: Arrays
    table: Doubles
    tensors: int
    size: int  # of all together


@primitive(types.int64, ARRAYS, types.int64)
def _address(builder: Any, items: Any, number: Any) -> Any:
    return builder.load(builder.gep(builder.bitcast(items, INDEX.as_pointer()), [number]))


@primitive(INDICES, types.int64)
def _words(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, INDEX.as_pointer())


@inline
def _size(array: Indices, ndarray: int, flags: int) -> int:
    """The size of a float32 array that has these flags, and 0 for any other object."""
    if array[_TYPE] != ndarray or array[_FLAGS] & flags != flags:
        return 0
    letters = _words(array[_DTYPE])[_HEADER + _DTYPE_LETTERS]  # kind, type, byte order
    size = 1 if letters & 0xFFFF == _FLOAT_LETTERS and letters >> 16 & 0xFF != _BIG_ENDIAN else 0
    for axis in range(array[_RANK] & 0xFF):
        size *= _words(array[_SHAPE])[axis]
    return size


@kernel
def _measure(task: Task, arrays: Arrays, count: int, tensors: int, ndarray: int, table: Doubles) -> None:
    """`arrays` holds the gradients and then runs of what is changed. If all fit, the table ends in their total size."""
    total = 0
    for i in range(count):
        size = _size(_words(_address(arrays, i)) + _HEADER, ndarray, _C_ORDER if i < tensors else _C_ORDER | _WRITABLE)
        if size == 0 or (i >= tensors and size != table[i % tensors]):
            return
        if i < tensors:
            table[i], total = size, total + size
    table[3 * tensors] = total


def as_flat(
    weights: list[Array], grads: list[Array], lrs: list[float], steps: list[int], *states: Any
) -> FlatParameters:
    """What is changed in place must be writable and in C order already, or the step is declined."""
    tensors, changed = len(grads), [*weights]
    if not 0 < tensors == len(weights) == len(lrs) == len(steps):
        raise Declined
    for arrays in states:
        if arrays is not None:
            if len(arrays) != tensors:
                raise Declined
            changed += arrays
    table = np.array([0.0] * tensors + lrs + steps + [0.0], np.float64)
    _measure(1, (*grads, *changed), tensors + len(changed), tensors, _NDARRAY, table)
    if not (size := table.item(-1)):  # a gradient may only be in another order
        grads = list(map(dense, grads))
        _measure(1, (*grads, *changed), tensors + len(changed), tensors, _NDARRAY, table)
        if not (size := table.item(-1)):
            raise Declined
    return FlatParameters(tuple(weights), tuple(grads), table, tensors, int(size))


@inline
def entry(p: FlatParameters, row: int, tensor: int) -> float:
    return p.table[row * p.tensors + tensor]


@inline
def slice_of(task: Task, p: FlatParameters, tensor: int, offset: int) -> tuple[int, int, int]:
    """This task's part of a tensor that starts at `offset`, and the next tensor's offset."""
    start, stop = share_vectors(task, p.size)
    size = int(entry(p, SIZE, tensor))
    # Both ends are moved down to a whole vector of the tensor, which the neighbouring task does alike.
    first, last = max(start - offset, 0), max(stop - offset, 0)
    first, last = first - first % LANES if first < size else size, last - last % LANES if last < size else size
    return first, last, offset + size


def repeatable(update: Callable[[], Any]) -> list[tuple[FlatParameters, Callable[..., None]]]:
    """Run an optimizer's step. For each of its fused launches, give the arrays and a function that launches it again.

    That function takes the step counts, if the rule has any, and the rates unless they are those of the last time.
    """
    noted = capture.run(update, (), capture.Arena())[1]
    launches = [each for each in noted.launches if not each.on_host and type(each.args[-1][0]) is FlatParameters]
    return [(each.args[-1][0], _again(each)) for each in launches] if noted.replayable else []


def _again(launch: capture.Launch) -> Callable[..., None]:
    entry, args, flat = launch.function, launch.args, launch.args[-1][0]
    rate_row, step_row = flat.table[:-1].reshape(3, -1)[RATE:]
    write = struct.Struct(f"{flat.tensors}d").pack_into  # NumPy takes several times as long to read a list

    def again(steps: list[int], rates: list[float] | None) -> None:
        if steps:
            write(step_row, 0, *steps)
        if rates is not None:
            write(rate_row, 0, *rates)
        entry((SERIAL if args[0] == 1 else get_pool(host.threads)).control, *args)

    return again
