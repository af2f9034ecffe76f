"""Room for results, reused from step to step.

A large array fresh from the system costs a page fault for every 4 KB, which is more than most kernels spend on
filling it. So large arrays are views of blocks that are kept. Every view holds a reference to its block; a block
with no reference but the list's is one that no caller can see, and it is handed out again.
"""

import sys
import time
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

FLOAT, INT, INT64 = np.dtype(np.float32), np.dtype(np.int32), np.dtype(np.int64)
SMALL = 4096  # elements; `malloc` does as well below this
ALIGNMENT = 64  # bytes: a cache line
MOST_IDLE = 64 << 20  # elements in unused blocks, beyond which they are given back before a new one is made
STALE = 5.0  # seconds after which an unused block is given back likewise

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
_blocks: dict[int, list[_MemoryBlock]] = {}


def empty(shape: tuple[int, ...], dtype: np.dtype[Any] = FLOAT) -> Array:
    """An uninitialised C-ordered array of a 4-byte dtype."""
    size = prod(shape)
    if size < SMALL:
        return np.empty(shape, dtype)
    size += -size % (1 << size.bit_length() - 4)  # eight sizes an octave, so that near sizes share blocks
    for block in _blocks.get(size, ()):
        if (memory := block.take(_FREE)) is not None:
            break
    else:
        _trim()
        block = _MemoryBlock(size)
        memory = block.memory
        _blocks.setdefault(size, []).append(block)
    block.used = time.monotonic()
    return np.ndarray(shape, dtype, memory, block.offset)


def _trim() -> None:
    idle = [block for blocks in list(_blocks.values()) for block in blocks if block.take(_FREE) is not None]
    dropped, kept, now = set(), 0, time.monotonic()
    for block in sorted(idle, key=lambda block: -block.used):
        kept += block.memory.size
        if kept > MOST_IDLE or now - block.used > STALE:
            dropped.add(block)
    if dropped:
        for size, blocks in list(_blocks.items()):
            _blocks[size] = [block for block in blocks if block not in dropped]
