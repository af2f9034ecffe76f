"""CUDA kernels. `KERNELS` maps the name of a reference op to its replacement.

Each NAME.cu holds kernels and opens with their idea. NAME.py beside it allocates their results and launches them
through `launcher.py`. Matrix products go to cuBLAS, by CuPy's `@`.
Nothing here waits for the device, but `error_flag.take`.
"""

from collections.abc import Callable
from typing import Any

from . import attention, channels, conv, elementwise, embedding, optimizers, pool, recurrent, row_norms, softmax

KERNELS: dict[str, Callable[..., Any]] = {
    name: kernel
    for family in (attention, channels, conv, elementwise, embedding, optimizers, pool, recurrent, row_norms, softmax)
    for name, kernel in family.KERNELS.items()
}
