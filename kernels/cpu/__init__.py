"""Numba kernels. `KERNELS` maps the name of a reference op to its replacement."""

from collections.abc import Callable
from typing import Any

KERNELS: dict[str, Callable[..., Any]] = {}
