"""Whether matrix products and convolutions may round their inputs."""

from collections.abc import Iterator
from contextlib import contextmanager

import minigrad.kernels.host as host
from minigrad.backend import cuda
from minigrad.errors import ConfigError

PRECISIONS = ("float32", "bfloat16")


def get_matmul_precision() -> str:
    """What products may round their inputs to: `float32`, which is not at all, or `bfloat16`."""
    return host.precision


def set_matmul_precision(precision: str) -> None:
    """With "bfloat16", float32 products and convolutions may round their inputs, where that makes them faster.

    Arrays, sums, weights and files stay float32. The choice holds for all threads. `minigrad info` says whether this
    CPU has the instruction; without it, and on the `numpy` backend, nothing changes.
    """
    if not isinstance(precision, str) or precision not in PRECISIONS:
        raise ConfigError(f'The precision of products is "float32" or "bfloat16", not {precision!r}.')
    host.precision = precision
    cuda.follow_precision()


@contextmanager
def use_matmul_precision(precision: str) -> Iterator[None]:
    """`set_matmul_precision` for the length of a `with` block."""
    before = get_matmul_precision()
    set_matmul_precision(precision)
    try:
        yield
    finally:
        set_matmul_precision(before)
