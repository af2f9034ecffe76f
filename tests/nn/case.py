"""One entry of the contract test's table."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minigrad import nn


class Case(NamedTuple):
    """A module and an input for it. It covers the class of the module that `build` returns, exactly.

    Keep the sizes small, and unequal on every axis: square shapes hide a missing transpose.
    """

    build: Callable[[], nn.Module]
    x: Callable[[np.random.Generator], Any]  # a NumPy array, or a tuple of them and None; floats are float32
    label: str = ""  # tells several cases of one class apart


def floats(*shape):
    """`Case.x` for one standard normal array."""
    return lambda rng: rng.standard_normal(shape).astype(np.float32)
