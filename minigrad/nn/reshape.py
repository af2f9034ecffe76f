"""Layers that change no number. They convert nothing either, so ids and masks may pass through."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from minigrad.backend.arrays import Array, as_features, xp
from minigrad.core.arguments import axis_number, whole_number
from minigrad.core.checks import find_axis, gradient_error, shape_error
from minigrad.core.trees import Grads
from minigrad.errors import ConfigError
from minigrad.nn.parts import Deterministic
from minigrad.ops.shapes import reshape
from minigrad.ops.windows import Sizes


class IdentityTrace(NamedTuple):
    pass


class Identity(Deterministic):
    """y = x, and dx = dy: a stand-in for a layer that is left out."""

    def traced_forward(self, x: Any) -> tuple[Any, IdentityTrace]:
        return x, IdentityTrace()

    def backprop(self, trace: IdentityTrace, dy: Any) -> tuple[Any, Grads]:
        return dy, {}


class ReshapeTrace(NamedTuple):
    x_shape: Sizes
    y_shape: Sizes


class Reshape(Deterministic):
    """y is x in the shape that `_output_shape` gives, and dx is dy in the shape of x."""

    def traced_forward(self, x: Array) -> tuple[Array, ReshapeTrace]:
        x = _as_array(x)
        y = reshape(x, self._output_shape(x))
        return y, ReshapeTrace(x.shape, y.shape)

    def backprop(self, trace: ReshapeTrace, dy: Array) -> tuple[Array, Grads]:
        dy = _as_array(dy)
        if dy.shape != trace.y_shape:
            raise gradient_error(self, dy, trace.y_shape)
        return dy.reshape(trace.x_shape), {}

    def _output_shape(self, x: Array) -> Sizes:
        raise NotImplementedError


def _as_array(x: Any) -> Array:
    if hasattr(x, "reshape"):
        return x
    checked = as_features(x)
    return xp(checked).asarray(x)


class Flatten(Reshape):
    """Merge the axes from `start_dim` to `end_dim` into one: by default, (B, C, H, W) becomes (B, C · H · W)."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim = axis_number(self, "start_dim", start_dim)
        self.end_dim = axis_number(self, "end_dim", end_dim)

    def _output_shape(self, x: Array) -> Sizes:
        start, stop = find_axis(self, self.start_dim, x), find_axis(self, self.end_dim, x) + 1
        if stop <= start:
            raise shape_error(
                self, f"an input whose axis {self.start_dim} is not after its axis {self.end_dim}", x.shape
            )
        return (*x.shape[:start], prod(x.shape[start:stop]), *x.shape[stop:])


class Unflatten(Reshape):
    """Split axis `dim` into axes of `unflattened_size`. One size may be −1, for whatever is left."""

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        self.dim = axis_number(self, "dim", dim)
        if not isinstance(unflattened_size, tuple | list) or not unflattened_size or unflattened_size.count(-1) > 1:
            raise ConfigError(f"Unflatten needs a tuple of sizes, with one -1 at most, not {unflattened_size!r}.")
        self.unflattened_size = tuple(-1 if n == -1 else whole_number(self, "each size", n) for n in unflattened_size)

    def _output_shape(self, x: Array) -> Sizes:
        axis, known = find_axis(self, self.dim, x), abs(prod(self.unflattened_size))
        sizes = [x.shape[axis] // known if size == -1 else size for size in self.unflattened_size]
        if prod(sizes) != x.shape[axis]:
            wanted = f"a multiple of {known}" if -1 in self.unflattened_size else known
            raise shape_error(self, f"{wanted} entries along axis {self.dim}", x.shape)
        return (*x.shape[:axis], *sizes, *x.shape[axis + 1 :])
