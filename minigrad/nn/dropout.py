"""Layers that forget at random while training, so that no unit can lean on another."""

from typing import NamedTuple

from minigrad import random
from minigrad.backend.arrays import Array, as_features, xp
from minigrad.core.arguments import real_number
from minigrad.core.checks import check_rank
from minigrad.core.module import Module
from minigrad.core.trees import Grads
from minigrad.nn.parts import as_gradient
from minigrad.ops.random import dropout
from minigrad.ops.windows import Sizes


class DropoutTrace(NamedTuple):
    key: int | None  # draws the same mask again, so the mask is not kept; None if nothing was dropped
    shape: Sizes
    like: Array  # empty: it only remembers the dtype and the device


class Dropout(Module):
    """In training, zero each number with probability p, and enlarge the others so that the mean stays.

        y = x · keep / (1 − p)              dx = dy · keep / (1 − p)

    In inference, y = x. PyTorch's `inplace` does nothing: no layer writes to its input.
    """

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p = real_number(self, "p", p, least=0, most=1)

    def forward(self, x: Array) -> Array:
        return self._input(x)

    def traced_forward(self, x: Array) -> tuple[Array, DropoutTrace]:
        x = self._input(x)
        key = random.next_key() if self.p and self.training else None
        return x if key is None else self._drop(x, key), DropoutTrace(key, x.shape, xp(x).empty(0, x.dtype))

    def backprop(self, trace: DropoutTrace, dy: Array) -> tuple[Array, Grads]:
        dy = as_gradient(self, dy, trace.like, trace.shape)
        return dy if trace.key is None else self._drop(dy, trace.key), {}

    def _input(self, x: Array) -> Array:
        return as_features(x)

    def _drop(self, x: Array, key: int) -> Array:
        return dropout(x, self.p, key)


class Dropout2d(Dropout):
    """Dropout of whole channels of x (B, C, H, W). Neighbouring pixels are too alike for one to be missed."""

    def _input(self, x: Array) -> Array:
        x = as_features(x)
        check_rank(self, x, 2)
        return x

    def _drop(self, x: Array, key: int) -> Array:
        return x * dropout(xp(x).ones((*x.shape[:2], 1, 1), x.dtype), self.p, key)
