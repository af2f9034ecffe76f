"""Room for results, reused from step to step.

A large array fresh from the system costs a page fault for every 4 KB, which is more than most kernels spend on
filling it. So large arrays are views of blocks that are kept. Every view holds a reference to its block; a block
with no reference but the list's is one that no caller can see, and it is handed out again.
"""

import os
import sys
import threading
import time
from collections import deque
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import capture

Array: TypeAlias = NDArray[Any]

FLOAT, INT, INT64 = np.dtype(np.float32), np.dtype(np.int32), np.dtype(np.int64)
SMALL = 4096  # elements; `malloc` does as well below this
ALIGNMENT = 64  # bytes: a cache line
MOST_IDLE = 64 << 20  # elements in unused blocks, beyond which they are given back before a new one is made
STALE = 5.0  # seconds after which an unused block is given back likewise
FAVOURED = 64  # blocks of one size that are always searched, and in one order, so that a step meets memory in cache
TRIES = 4  # of the others, which are searched in turn; a caller that keeps its results makes any number of them

# NumPy's own temporaries, as on the tape, meet the same faults: glibc returns free memory to the system as soon as it
# has twice the largest array that was ever freed (mallopt(3), M_MMAP_THRESHOLD). This one is freed untouched.
np.empty(16 << 20, np.uint8)


class _MemoryBlock:
    __slots__ = ("memory", "offset", "used")

    def __init__(self, size: int) -> None:
        self.memory = np.empty(size + ALIGNMENT // 4, FLOAT)
        self.offset = -self.memory.ctypes.data % ALIGNMENT
        self.used = 0.0

    def take(self, references: int) -> Array | None:
        # The reference comes before the count, so two threads can never both find the block free.
        memory = self.memory
        return memory if sys.getrefcount(memory) == references else None


_FREE = next(count for count in range(1, 9) if _MemoryBlock(0).take(count) is not None)  # depends on Python's version
_blocks: dict[int, list[_MemoryBlock]] = {}  # the first FAVOURED of each size
_others: dict[int, deque[_MemoryBlock]] = {}  # the rest, with the one that was looked at longest ago in front
_lock = threading.RLock()  # for all but the search among the favoured
_until_trim = 0  # elements in new blocks


def empty(shape: tuple[int, ...], dtype: np.dtype[Any] = FLOAT) -> Array:
    """An uninitialised C-ordered array of a 4-byte dtype."""
    size = prod(shape)
    if size < SMALL:
        return np.empty(shape, dtype)
    if (noting := capture.current.get()) is not None:
        return noting.arena.empty(shape, dtype)
    size += -size % (1 << size.bit_length() - 4)  # eight sizes an octave, so that near sizes share blocks
    for block in _blocks.get(size, ()):
        if (memory := block.take(_FREE)) is not None:
            break
    else:
        block, memory = _another(size)
    block.used = time.monotonic()
    return np.ndarray(shape, dtype, memory, block.offset)


def _another(size: int) -> tuple[_MemoryBlock, Array]:
    """One of the other blocks, or else a new one."""
    global _until_trim
    with _lock:
        others = _others.setdefault(size, deque())
        for _ in range(min(len(others), TRIES)):
            others.rotate(-1)
            if (memory := others[-1].take(_FREE)) is not None:
                return others[-1], memory
        _until_trim -= size
        if _until_trim <= 0:  # trimming looks at every block, so it waits until new memory has cost more than that
            _until_trim = _trim() * SMALL // 4
        block = _MemoryBlock(size)
        memory, favoured = block.memory, _blocks.setdefault(size, [])
        (favoured if len(favoured) < FAVOURED else _others[size]).append(block)
        return block, memory


def _trim() -> int:
    """Give back unused blocks that are stale or too many, and count those that stay."""
    blocks = [block for each in (*_blocks.values(), *_others.values()) for block in each]
    idle = [block for block in blocks if block.take(_FREE) is not None]
    dropped, kept, now = set(), 0, time.monotonic()
    for block in sorted(idle, key=lambda block: -block.used):
        kept += block.memory.size
        if kept > MOST_IDLE or now - block.used > STALE:
            dropped.add(block)
    if dropped:
        _blocks.update({size: [block for block in each if block not in dropped] for size, each in _blocks.items()})
        _others.update({size: deque(block for block in each if block not in dropped) for size, each in _others.items()})
    return len(blocks) - len(dropped)


if hasattr(os, "register_at_fork"):  # a child must not inherit the lock from a thread that it lacks
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
