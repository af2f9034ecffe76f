"""Arrays that end, or begin, at a page that may not be touched: a kernel that strays crashes the test run."""

import ctypes
import math
import mmap

import numpy as np

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
POISON = 0x7FC0BEEF  # a NaN, so that an element left unwritten shows


def guarded_empty(shape, dtype=np.float32, at_end=True):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    inner = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    fence = 16 * mmap.PAGESIZE  # wide, since a kernel that strays may do so by a whole row
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * fence), np.uint8)
    memory[fence : fence + inner].view(np.uint32)[:] = POISON
    for start in (0, fence + inner):
        assert _libc.mprotect(memory.ctypes.data + start, fence, 0) == 0
    return np.ndarray(shape, dtype, memory, fence + inner - size if at_end else fence)


def guarded_copy(x, at_end=True):
    """`x` with the same strides, and a guard right at one end of the memory that they span."""
    if not x.size:
        return x.copy()
    reach = [stride * (size - 1) for size, stride in zip(x.shape, x.strides, strict=True)]
    low, high = sum(min(r, 0) for r in reach), sum(max(r, 0) for r in reach)
    memory = guarded_empty((high - low + x.itemsize,), np.uint8, at_end)
    copy = np.ndarray(x.shape, x.dtype, memory, -low, x.strides)
    copy[...] = x
    return copy
