"""Telling attention where each token stands: by itself it sees a set, not a sequence.

Each layer takes x, whose tokens stand at 0, 1, 2, ... or after those that a key-value cache holds, or (x, positions)
with integer positions (B, T) or (T,): for rows that are padded on the left, or that hold several sequences.
"""

from typing import Any, NamedTuple

import numpy as np

from minigrad import init
from minigrad.backend.arrays import Array, as_features, beside, xp
from minigrad.core.arguments import real_number, whole_number
from minigrad.core.checks import as_integers, as_sequence, check_last_axis, repack, shape_error, tuple_size, unpack
from minigrad.core.module import Module
from minigrad.core.parameter import Parameter
from minigrad.core.past import first_position
from minigrad.core.printing import layer_error
from minigrad.core.trees import Grads
from minigrad.errors import ConfigError, LabelError
from minigrad.nn.parts import Deterministic, as_gradient
from minigrad.ops.embedding import embedding, embedding_backward
from minigrad.ops.indices import check_indices
from minigrad.ops.positions import positions, rotate, waves

_FORMS = "x or (x, positions)"


class PositionsTrace(NamedTuple):
    shape: tuple[int, ...]  # of x and of y
    positions: Array  # (T,) or (B, T)
    like: Array  # empty: it only remembers the dtype and the device
    tuple_size: int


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

    def traced_forward(self, x: Any) -> tuple[Array, PositionsTrace]:
        tokens, given = unpack(self, x, (1, 2), _FORMS)
        tokens, start = as_sequence(self, tokens, self.embedding_dim, self.weight.data), first_position()
        trace = _trace(self, x, tokens)
        if given is not None:
            try:
                check_indices(trace.positions, self.max_length, None)
            except LabelError as error:
                raise layer_error(LabelError, self, f"has no such position. {error}") from None
        elif start + tokens.shape[1] > self.max_length:
            fix = f"The cache holds {start} already: start a new one from the latest tokens." if start else ""
            raise shape_error(self, f"at most {self.max_length} positions", tokens.shape, fix)
        return tokens + embedding(self.weight.data, trace.positions), trace

    def backprop(self, trace: PositionsTrace, dy: Array) -> tuple[Any, Grads]:
        dy = as_gradient(self, dy, trace.like, trace.shape)
        dweight = embedding_backward(dy.sum(0) if trace.positions.ndim == 1 else dy, trace.positions, self.max_length)
        return repack(trace.tuple_size, dy), {"weight": dweight}


class SinusoidalPositions(Deterministic):
    """Add the fixed waves of "Attention Is All You Need". They suit any length.

    With x of shape (B, T, C), and θ = t / base^(2i / C):

        y[b, t, 2i] = x[b, t, 2i] + sin θ           dx = dy
        y[b, t, 2i + 1] = x[b, t, 2i + 1] + cos θ
    """

    def __init__(self, embedding_dim: int, *, base: float = 10000.0) -> None:
        self.embedding_dim = whole_number(self, "embedding_dim", embedding_dim)
        self.base = real_number(self, "base", base, least=1)

    def traced_forward(self, x: Any) -> tuple[Array, PositionsTrace]:
        tokens = as_sequence(self, unpack(self, x, (1, 2), _FORMS)[0], self.embedding_dim)
        trace = _trace(self, x, tokens)
        sin, cos = waves(trace.positions, self.embedding_dim, self.base, tokens.dtype)
        table = np.stack([sin, cos], -1).reshape(*sin.shape[:-1], 2 * sin.shape[-1])
        return tokens + table[..., : self.embedding_dim], trace

    def backprop(self, trace: PositionsTrace, dy: Array) -> tuple[Any, Grads]:
        return repack(trace.tuple_size, as_gradient(self, dy, trace.like, trace.shape)), {}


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

    def traced_forward(self, x: Any) -> tuple[Array, PositionsTrace]:
        tokens = as_features(unpack(self, x, (1, 2), _FORMS)[0])
        if tokens.ndim < 2:
            raise shape_error(self, f"an input of shape (..., time, {self.head_dim})", tokens.shape)
        check_last_axis(self, tokens, self.head_dim)
        trace = _trace(self, x, tokens)
        return self._rotate(tokens, trace.positions), trace

    def backprop(self, trace: PositionsTrace, dy: Array) -> tuple[Any, Grads]:
        dy = as_gradient(self, dy, trace.like, trace.shape)
        return repack(trace.tuple_size, self._rotate(dy, trace.positions, backward=True)), {}

    def _rotate(self, x: Array, places: Array, backward: bool = False) -> Array:
        return rotate(x, -places if backward else places, self.base, self.interleaved)


def as_positions(layer: Module, given: Any, x: Array) -> Array:
    """The positions of the tokens of x (B, ..., T, C), as int64 beside it."""
    given, length = as_integers(layer, "positions", given), x.shape[-2]
    if given.shape != (length,) and (x.ndim < 3 or given.shape != (len(x), length)):
        raise shape_error(layer, f"one position for each token, {(length,)} or {(len(x), length)}", given.shape)
    return beside(given, x)


def _trace(layer: Module, x: Any, tokens: Array) -> PositionsTrace:
    given = x[1] if tuple_size(x) == 2 else None
    places = (
        positions(tokens, tokens.ndim - 2, first_position()) if given is None else as_positions(layer, given, tokens)
    )
    return PositionsTrace(tokens.shape, places, xp(tokens).empty(0, tokens.dtype), tuple_size(x))
