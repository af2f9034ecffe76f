"""What L-BFGS remembers, and the direction that follows from it. Every vector holds all parameters in a row."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from minigrad.backend.arrays import Array, to_numpy
from minigrad.errors import StateError
from minigrad.records.tags import Record, field

_LEAST_CURVATURE = 1e-10  # a pair with less would make the estimate of the Hessian singular


def dot(a: Array, b: Array) -> float:
    """a · b. NumPy's own sum gives the same bits for any number of threads, which BLAS does not."""
    return float((a * b).sum())


class Pair(NamedTuple):
    """One move, and what it showed of the Hessian H: H · move ≈ change."""

    move: Array  # s
    change: Array  # y, of the gradient
    curvature: float  # y · s


class Memory(NamedTuple):
    """The latest pairs, oldest first, and the half of the next pair that is known."""

    pairs: tuple[Pair, ...]
    move: Array  # the last one
    gradient: Array  # before that move

    def pairs_with(self, gradient: Array, most: int) -> tuple[Pair, ...]:
        """The pairs, now that the gradient after the last move is known."""
        change = gradient - self.gradient
        curvature = dot(change, self.move)
        return (*self.pairs, Pair(self.move, change, curvature))[-most:] if curvature > _LEAST_CURVATURE else self.pairs

    def converted(self, convert: Callable[[Array], Array]) -> "Memory":
        pairs = tuple(Pair(convert(pair.move), convert(pair.change), pair.curvature) for pair in self.pairs)
        return Memory(pairs, convert(self.move), convert(self.gradient))

    def to_record(self) -> Record:
        copied = self.converted(lambda vector: to_numpy(vector).copy())
        return copied._asdict() | {"pairs": [pair._asdict() for pair in copied.pairs]}

    @staticmethod
    def from_record(record: Mapping[str, object], size: int) -> "Memory":
        def vector(holder: object, name: str) -> Array:
            found = field(holder, name, np.ndarray, "LBFGS")
            if found.shape != (size,) or found.dtype.kind != "f":
                raise StateError(f"The record of LBFGS has a {name!r} that is not {size} floats, one for each weight.")
            return found.copy()

        pairs = tuple(
            Pair(vector(pair, "move"), vector(pair, "change"), field(pair, "curvature", float, "LBFGS"))
            for pair in field(record, "pairs", list, "LBFGS")
        )
        if not all(pair.curvature > 0 for pair in pairs):
            raise StateError("The record of LBFGS has a curvature that is not above 0.")
        return Memory(pairs, vector(record, "move"), vector(record, "gradient"))


def direction(pairs: tuple[Pair, ...], gradient: Array) -> Array:
    """−H⁻¹ · gradient by the two-loop recursion (Nocedal and Wright, algorithm 7.4), which never forms H."""
    q = -gradient
    alphas = []
    for move, change, curvature in reversed(pairs):
        alphas.append(dot(move, q) / curvature)
        q -= alphas[-1] * change
    if pairs:
        q *= pairs[-1].curvature / dot(pairs[-1].change, pairs[-1].change)
    for (move, change, curvature), alpha in zip(pairs, reversed(alphas), strict=True):
        q += (alpha - dot(change, q) / curvature) * move
    return q
