"""Arrays that end, or begin, at a page that may not be touched: a kernel that strays crashes the test run."""

import ctypes
import math
import mmap
import sys

import numpy as np

POISON = 0x7FC0BEEF  # a NaN, so that an element left unwritten shows
PAGE_NOACCESS = 1
_system = ctypes.WinDLL("kernel32") if sys.platform == "win32" else ctypes.CDLL(None)


def forbid(address, size):
    pages = ctypes.c_void_p(address), ctypes.c_size_t(size)
    if sys.platform == "win32":
        assert _system.VirtualProtect(*pages, PAGE_NOACCESS, ctypes.byref(ctypes.c_uint32()))
    else:
        assert _system.mprotect(*pages, 0) == 0


def guarded_empty(shape, dtype=np.float32, at_end=True):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    inner = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    fence = 16 * mmap.PAGESIZE  # wide, since a kernel that strays may do so by a whole row
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * fence), np.uint8)
    memory[fence : fence + inner].view(np.uint32)[:] = POISON
    for start in (0, fence + inner):
        forbid(memory.ctypes.data + start, fence)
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
