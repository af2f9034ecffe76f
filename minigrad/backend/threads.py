"""How many threads the CPU kernels use."""

import numpy as np

import minigrad.kernels.host as host
from minigrad.errors import ConfigError


def get_num_threads() -> int:
    """How many threads the `cpu` backend uses.

    At first that is MINIGRAD_NUM_THREADS, else OMP_NUM_THREADS, else the cores that this process may use, within its
    container's CPU quota.
    """
    return host.threads


def set_num_threads(threads: int) -> None:
    """Choose how many threads the `cpu` backend uses. The thread settings of other libraries stay as they are."""
    if isinstance(threads, bool) or not isinstance(threads, int | np.integer) or not 1 <= threads <= host.MOST_THREADS:
        raise ConfigError(f"The number of threads is a whole number from 1 to {host.MOST_THREADS}, not {threads!r}.")
    host.threads = int(threads)
