"""Numba kernels. `KERNELS` maps the name of a reference op to its replacement. docs/kernels.md is the guide."""

# ruff: noqa: F401 (importing a file registers its kernels)

import sys

from . import attention, dropout, elementwise, embedding, positions, rectifiers, resample, softmax
from .conv import depthwise, direct, max_pool
from .layout import KERNELS
from .matmul import bfloat16, linear, stacked
from .norm import batch_norm, group_norm, layer_norm
from .optimizers import steps
from .recurrent import sequences
from .runtime import launch, memory, pointers, target
from .simd import vectors

__all__ = ["KERNELS"]

# What a user's own kernel is written with can also be imported from here, as in `minigrad.kernels.cpu.launch`.
for _module in launch, memory, pointers, target, vectors:
    sys.modules[f"{__name__}.{_module.__name__.rpartition('.')[2]}"] = _module
