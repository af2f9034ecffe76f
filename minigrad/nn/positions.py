"""Telling attention where each token stands: by itself it sees a set, not a sequence."""

from typing import NamedTuple

from minigrad import init
from minigrad.backend.arrays import Array, as_features, xp
from minigrad.core.arguments import real_number, whole_number
from minigrad.core.checks import as_sequence, check_last_axis, shape_error
from minigrad.core.parameter import Parameter
from minigrad.core.trees import Grads
from minigrad.errors import ConfigError
from minigrad.nn.cache import first_position
from minigrad.nn.parts import Deterministic, as_gradient
from minigrad.ops.indexing import getitem_backward
from minigrad.ops.positions import rotate, waves


class PositionsTrace(NamedTuple):
    shape: tuple[int, ...]  # of x and of y
    start: int  # the first position: 0, except behind a key-value cache
    like: Array  # empty: it only remembers the dtype and the device


def _trace(x: Array, start: int) -> PositionsTrace:
    return PositionsTrace(x.shape, start, xp(x).empty(0, x.dtype))


class LearnedPositions(Deterministic):
    """Add a learned vector for each position.

    With x of shape (B, T, embedding_dim), and T at most `max_length`:

        y[b, t] = x[b, t] + weight[t]       dx = dy
                                            dweight[t] = Σ dy[b, t]
    """

    def __init__(self, max_length: int, embedding_dim: int) -> None:
        self.max_length = whole_number(self, "max_length", max_length)
        self.embedding_dim = whole_number(self, "embedding_dim", embedding_dim)
        self.weight = Parameter(init=init.normal(), shape=(max_length, embedding_dim))

    def traced_forward(self, x: Array) -> tuple[Array, PositionsTrace]:
        x = as_sequence(self, x, self.embedding_dim, self.weight.data)
        start = first_position()
        if start + x.shape[1] > self.max_length:
            fix = f"The cache holds {start} already: start a new one from the latest tokens." if start else ""
            raise shape_error(self, f"at most {self.max_length} positions", x.shape, fix)
        return x + self.weight.data[start : start + x.shape[1]], _trace(x, start)

    def backprop(self, trace: PositionsTrace, dy: Array) -> tuple[Array, Grads]:
        dy = as_gradient(self, dy, trace.like, trace.shape)
        used = slice(trace.start, trace.start + dy.shape[1])
        return dy, {"weight": getitem_backward(dy.sum(0), self.weight.shape, used)}


class SinusoidalPositions(Deterministic):
    """Add the fixed waves of "Attention Is All You Need". They suit any length.

    With x of shape (B, T, C), and θ = t / base^(2i / C):

        y[b, t, 2i] = x[b, t, 2i] + sin θ           dx = dy
        y[b, t, 2i + 1] = x[b, t, 2i + 1] + cos θ
    """

    def __init__(self, embedding_dim: int, *, base: float = 10000.0) -> None:
        self.embedding_dim = whole_number(self, "embedding_dim", embedding_dim)
        self.base = real_number(self, "base", base, least=1)

    def traced_forward(self, x: Array) -> tuple[Array, PositionsTrace]:
        x, start = as_sequence(self, x, self.embedding_dim), first_position()
        sin, cos = waves(x, start, self.base)
        table = xp(x).stack([sin, cos], -1).reshape(len(sin), 2 * sin.shape[1])
        return x + table[:, : self.embedding_dim], _trace(x, start)

    def backprop(self, trace: PositionsTrace, dy: Array) -> tuple[Array, Grads]:
        return as_gradient(self, dy, trace.like, trace.shape), {}


class RotaryPositions(Deterministic):
    """Turn pairs of features by an angle that grows with the position, so that q · k depends on distance alone.

    It belongs on the queries and keys of each head: pass it, or True, as an attention layer's `rotary`.
    With x of shape (..., T, head_dim), and θ = t / base^(2i / head_dim) for pair i:

        y = each pair of x turned by θ      dx = each pair of dy turned by −θ

    Pair i is features i and i + head_dim / 2, or with `interleaved` 2i and 2i + 1.
    """

    def __init__(self, head_dim: int, *, base: float = 10000.0, interleaved: bool = False) -> None:
        self.head_dim = whole_number(self, "head_dim", head_dim)
        if head_dim % 2:
            raise ConfigError(f"RotaryPositions turns pairs of features, so head_dim must be even, not {head_dim}.")
        self.base = real_number(self, "base", base, least=1)
        self.interleaved = interleaved

    def traced_forward(self, x: Array) -> tuple[Array, PositionsTrace]:
        x, start = as_features(x), first_position()
        if x.ndim < 2:
            raise shape_error(self, f"an input of shape (..., time, {self.head_dim})", x.shape)
        check_last_axis(self, x, self.head_dim)
        return self._rotate(x, start), _trace(x, start)

    def backprop(self, trace: PositionsTrace, dy: Array) -> tuple[Array, Grads]:
        dy = as_gradient(self, dy, trace.like, trace.shape)
        return self._rotate(dy, trace.start, backward=True), {}

    def _rotate(self, x: Array, start: int, backward: bool = False) -> Array:
        return rotate(x, start, self.base, self.interleaved, backward)
