"""Layers that put a border around the last axes of their input."""

from collections.abc import Sequence
from numbers import Real
from typing import ClassVar

from minigrad.backend.arrays import Array, as_features
from minigrad.core.arguments import whole_number
from minigrad.core.checks import shape_error
from minigrad.core.module import Module
from minigrad.core.trees import Grads
from minigrad.errors import ConfigError
from minigrad.nn.parts import Deterministic, ShapeTrace, as_gradient, shape_trace
from minigrad.ops.pad import pad, pad_backward
from minigrad.ops.windows import Padding

_LONGEST_CROP = 2**31


def check_border(module: Module, x: Array, padding: Padding, mode: str) -> None:
    """Refuse an input that is too small to crop, or to copy the border from."""
    least = tuple(
        {"reflect": max(pair) + 1, "circular": max(*pair, 1), "replicate": 1}.get(mode, -sum(min(n, 0) for n in pair))
        for pair in padding
    )
    if x.ndim < len(least) or any(size < n for size, n in zip(x.shape[-len(least) :], least, strict=True)):
        raise shape_error(module, f"last axes of at least {least} for this {mode} padding", x.shape, "Pad less.")


class Pad(Deterministic):
    """y is x with a border. dx is the inside of dy, plus the gradient of each copy that the border made.

    `padding` is one number for every side or, as in PyTorch, two for each axis starting from the last:
    (left, right, top, bottom). A constant border may be negative, and then crops.
    """

    rank: ClassVar[int]  # how many axes are padded
    mode: ClassVar[str] = "constant"
    value: float = 0.0

    def __init__(self, padding: int | Sequence[int]) -> None:
        sides = tuple(padding) if isinstance(padding, tuple | list) else (padding,) * 2 * self.rank
        if len(sides) != 2 * self.rank:
            raise ConfigError(
                f"{type(self).__name__} needs padding to be one number or {2 * self.rank}, not {padding!r}."
            )
        least = -_LONGEST_CROP if self.mode == "constant" else 0
        self.padding = tuple(whole_number(self, "padding", side, least) for side in sides)

    def traced_forward(self, x: Array) -> tuple[Array, ShapeTrace]:
        x = as_features(x)
        check_border(self, x, self._padding(), self.mode)
        y = pad(x, self._padding(), self.mode, self.value)
        return y, shape_trace(x, y)

    def backprop(self, trace: ShapeTrace, dy: Array) -> tuple[Array, Grads]:
        return pad_backward(as_gradient(self, dy, trace.like, trace.y_shape), self._padding(), self.mode), {}

    def _padding(self) -> Padding:
        return tuple(zip(self.padding[::2], self.padding[1::2], strict=True))[::-1]


class ConstantPad(Pad):
    """A border of `value`, which may be infinite."""

    def __init__(self, padding: int | Sequence[int], value: float) -> None:
        super().__init__(padding)
        if not isinstance(value, Real):
            raise ConfigError(f"{type(self).__name__} needs value to be a number, not {value!r}.")
        self.value = float(value)


class ZeroPad1d(Pad):
    """Zeros around the last axis: 0 0 | a b c | 0 0."""

    rank = 1


class ZeroPad2d(Pad):
    """Zeros around the last two axes: 0 0 | a b c | 0 0."""

    rank = 2


class ConstantPad1d(ConstantPad):
    """`value` around the last axis: v v | a b c | v v."""

    rank = 1


class ConstantPad2d(ConstantPad):
    """`value` around the last two axes: v v | a b c | v v."""

    rank = 2


class ReflectionPad1d(Pad):
    """Mirror the last axis at the ends: c b | a b c | b a."""

    rank, mode = 1, "reflect"


class ReflectionPad2d(Pad):
    """Mirror the last two axes at the ends: c b | a b c | b a."""

    rank, mode = 2, "reflect"


class ReplicationPad1d(Pad):
    """Repeat the ends of the last axis: a a | a b c | c c."""

    rank, mode = 1, "replicate"


class ReplicationPad2d(Pad):
    """Repeat the ends of the last two axes: a a | a b c | c c."""

    rank, mode = 2, "replicate"


class CircularPad1d(Pad):
    """Wrap the last axis around: b c | a b c | a b."""

    rank, mode = 1, "circular"


class CircularPad2d(Pad):
    """Wrap the last two axes around: b c | a b c | a b."""

    rank, mode = 2, "circular"
