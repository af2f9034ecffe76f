"""Arrays with a page on either side that may not be touched, so that a step past the end is a fault."""

import math
import mmap

import numpy as np

from tests.kernels.cpu.guarded import forbid

PAGE = mmap.PAGESIZE


def guarded(shape, dtype, at_start=False):
    """A new array that ends right at the upper guard page, or with `at_start` begins right after the lower one."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = -(-size // PAGE) * PAGE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * PAGE, flags=mmap.MAP_PRIVATE), np.uint8)
    for offset in (0, PAGE + room):
        forbid(memory.ctypes.data + offset, PAGE)
    start = PAGE if at_start else PAGE + room - size
    return memory[start : start + size].view(dtype).reshape(shape)
