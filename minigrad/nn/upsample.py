"""The layer that resizes signals, images and volumes."""

from collections.abc import Sequence
from typing import Any

from minigrad.autodiff.functional.resizing import RANKS, resized, stencils
from minigrad.backend.arrays import Array, as_features
from minigrad.core.arguments import one_of, real_number, whole_number
from minigrad.core.checks import check_rank, shape_error
from minigrad.core.trees import Grads
from minigrad.errors import ConfigError
from minigrad.nn.parts import Deterministic, ShapeTrace, as_gradient, shape_trace
from minigrad.ops import resample as ops
from minigrad.ops.windows import Sizes


class Upsample(Deterministic):
    """Resize the spatial axes of x (B, C, ...) to `size`, or by `scale_factor`: give one of the two.

    The nearest modes copy an input; the linear ones blend two along each axis. Either way an output is a weighted
    sum of inputs, and its gradient returns to them with the same weights.

    With `align_corners`, the centres of the corner pixels stay put. Without it, the edges of the image do.
    """

    def __init__(
        self,
        size: int | Sequence[int] | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        if (size is None) == (scale_factor is None):
            raise ConfigError("Upsample needs either `size` or `scale_factor`, and not both.")
        self.size = _each(size, lambda n: whole_number(self, "size", n))
        self.scale_factor = _each(scale_factor, lambda factor: real_number(self, "scale_factor", factor, least=1e-9))
        self.mode = one_of(self, "mode", mode, tuple(RANKS))
        self.align_corners = align_corners
        self.recompute_scale_factor = recompute_scale_factor
        if align_corners and mode.startswith("nearest"):
            raise ConfigError(f"Upsample can align corners only in a linear mode, not in {mode!r}.")
        if not self._ranks():
            raise ConfigError(
                f"Upsample in mode {mode!r} cannot resize the axes that {size or scale_factor!r} asks for."
            )

    def traced_forward(self, x: Array) -> tuple[Array, ShapeTrace]:
        x = as_features(x)
        check_rank(self, x, *self._ranks())
        y = ops.resample(x, self._stencils(x.shape))
        return y, shape_trace(x, y)

    def backprop(self, trace: ShapeTrace, dy: Array) -> tuple[Array, Grads]:
        dy = as_gradient(self, dy, trace.like, trace.y_shape)
        return ops.resample_backward(dy, self._stencils(trace.x_shape)), {}

    def _ranks(self) -> list[int]:
        given = self.scale_factor if self.size is None else self.size
        return [rank for rank in RANKS[self.mode] if not isinstance(given, tuple) or len(given) == rank]

    def _stencils(self, x_shape: Sizes) -> list[ops.Stencil]:
        sizes = resized(x_shape[2:], self.size, self.scale_factor)
        if 0 in (*x_shape[2:], *sizes):
            raise shape_error(self, "an input that leaves at least one entry along each spatial axis", x_shape)
        factors = None if self.recompute_scale_factor else self.scale_factor
        return stencils(x_shape[2:], sizes, factors, self.mode, bool(self.align_corners))


def _each(value: Any, check: Any) -> Any:
    """A checked argument that may be None, one number, or one for each axis."""
    if isinstance(value, tuple | list):
        return tuple(map(check, value))
    return None if value is None else check(value)
