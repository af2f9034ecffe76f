"""The pretended GPU: its memory, and a count of what the host asks of it."""

import math
import traceback
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import cupy as real
import numpy as np

from tests.kernels.cuda.emulator.memory import guarded

HERE = str(Path(__file__).parent)


@dataclass
class Device:
    guard: bool = False  # give each new array guard pages, which costs several system calls
    reverse: bool = False  # run the last thread first, and guard the start of each array rather than its end
    memory: int = 8 << 30  # bytes; a larger array is refused
    kernels: Counter = field(default_factory=Counter)  # launches of raw kernels, by name
    routines: Counter = field(default_factory=Counter)  # calls of CuPy's own, each at least one launch
    uploads: int = 0
    pinned: int = 0  # bytes of host memory that CuPy would have pinned for them, and kept
    waits: list = field(default_factory=list)  # where each happened

    @property
    def launches(self):
        return self.kernels.total() + self.routines.total()

    def reset(self):
        self.__init__()

    def wait(self):
        frames = (frame for frame, _ in traceback.walk_stack(None))
        callers = [frame for frame in frames if not frame.f_code.co_filename.startswith(HERE)][:3]
        self.waits.append(" < ".join(f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}" for frame in callers))

    def reserve(self, shape, dtype):
        """An array in C order."""
        if dtype.kind not in "biufc":
            raise ValueError(f"Unsupported dtype {dtype}")
        size = math.prod(shape) * dtype.itemsize
        if size > self.memory:
            raise real.cuda.memory.OutOfMemoryError(size, self.memory)
        return guarded(shape, dtype, self.reverse) if self.guard and size else np.empty(shape, dtype)

    def allocate(self, shape, dtype):
        """The same, full of NaN or of huge integers, as fresh memory holds whatever was there before."""
        dtype = np.dtype(dtype)
        memory = self.reserve(shape, dtype)
        memory[...] = np.nan if dtype.kind in "fc" else True if dtype.kind == "b" else np.iinfo(dtype).max // 3
        return memory


device = Device()
