"""CUDA kernels. `KERNELS` maps the name of a reference op to its replacement.

Each NAME.cu holds kernels and opens with their idea. NAME.py beside it allocates their results and launches them
through `launcher.py`. Matrix products go to cuBLAS, by CuPy's `@`.
Nothing here waits for the device, but `error_flag.take` and the writes that `indexing.py` leaves to the host.
"""

from collections.abc import Callable
from typing import Any

from . import (
    attention,
    channels,
    conv,
    elementwise,
    embedding,
    indexing,
    optimizers,
    pool,
    recurrent,
    row_norms,
    softmax,
)

FAMILIES = attention, channels, conv, elementwise, embedding, indexing, optimizers, pool, recurrent, row_norms, softmax
KERNELS: dict[str, Callable[..., Any]] = {
    name: kernel for family in FAMILIES for name, kernel in family.KERNELS.items()
}
