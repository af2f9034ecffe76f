"""Arithmetic, casts and reductions where ONNX and NumPy differ."""

from typing import Any, Literal

import numpy as np

from minigrad.autodiff import functional as F
from minigrad.autodiff.graph import value
from minigrad.onnx.runtime.common import DType, Number, Numbers, indices_along, library
from minigrad.ops.arithmetic import UFUNCS


def divide(a: Any, b: Any) -> Any:
    """The quotient of integers, rounded towards zero."""
    return (a - np.fmod(a, b)) // b


def remainder(a: Any, b: Any) -> Any:
    """a % b of floats, exact on a GPU too."""
    return UFUNCS[np.remainder](a, b)


def power(base: Any, exponent: Any) -> Any:
    """base ** exponent, with the dtype of the base whatever that of the exponent."""
    if base.dtype.kind in "iu" and exponent.dtype.kind in "iu":
        whole = base ** abs(exponent).astype(base.dtype)
        return np.where((exponent < 0) & (abs(base) != 1), 0, whole).astype(base.dtype)
    return (base.astype(np.float64) ** exponent.astype(np.float64)).astype(base.dtype)


def bit_shift(x: Any, by: Any, *, direction: Literal["LEFT", "RIGHT"]) -> Any:
    """A shift by a negative count, or by the whole width or more, leaves only what the sign fills in."""
    width = 8 * x.dtype.itemsize
    beyond = (by < 0) | (by >= width)
    within = np.where(beyond, 0, by).astype(x.dtype)
    if direction == "LEFT":
        return np.where(beyond, 0, x << within).astype(x.dtype)
    return np.where(beyond, x >> (width - 1) >> 1, x >> within)


def bit_cast(x: Any, *, to: DType) -> Any:
    """The same bits as another dtype of the same width."""
    return library(x).array(value(x)).view(to)


def saturate(x: Any, dtype: Any, infinity_is_nan: bool = False) -> Any:
    """Cast to a narrow float of ml_dtypes, with its largest number in place of an overflow."""
    import ml_dtypes

    largest = float(ml_dtypes.finfo(dtype).max)
    wide = value(x).astype(np.float64)
    return np.where(np.isinf(wide) & infinity_is_nan, np.nan, np.clip(wide, -largest, largest)).astype(dtype)


def power_of_two(x: Any, dtype: Any, saturate: bool = True, round_mode: str = "up") -> Any:
    """Cast to float8e8m0, which is an exponent alone. Its code 255 is NaN."""
    size = abs(value(x).astype(np.float64))
    fraction, exponent = np.frexp(size)  # size = fraction · 2^exponent, with fraction in [½, 1)
    rises = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[round_mode]
    code = np.clip(np.where(size == 0, 0, exponent + rises + 126), 0, 254 if saturate else 255)
    return np.where(np.isfinite(size), code, 255).astype(np.uint8).view(dtype)


def reduce_max(x: Any, axes: Numbers, keepdims: bool = False) -> Any:
    """`x.max`, where the maximum of nothing is the lowest number of the dtype."""
    return x.max(axes, keepdims=keepdims) if x.size else _of_nothing(x, axes, keepdims, -np.inf)


def reduce_min(x: Any, axes: Numbers, keepdims: bool = False) -> Any:
    """`x.min`, where the minimum of nothing is the highest number of the dtype."""
    return x.min(axes, keepdims=keepdims) if x.size else _of_nothing(x, axes, keepdims, np.inf)


def log_sum_exp(x: Any, axes: Numbers, keepdims: bool = False) -> Any:
    """log Σ exp x, without overflow."""
    if not x.size:
        return _of_nothing(x, axes, keepdims, -np.inf)
    return F.logsumexp(x if x.dtype.kind == "f" else x.astype(np.float64), axes, keepdims=keepdims)


def _of_nothing(x: Any, axes: Numbers, keepdims: bool, infinity: float) -> Any:
    fill: Any = infinity > 0 if x.dtype == bool else infinity
    if x.dtype.kind in "iu":
        fill = np.iinfo(x.dtype).max if infinity > 0 else np.iinfo(x.dtype).min
    return library(x).full(value(x).sum(axes, keepdims=keepdims).shape, fill, x.dtype)


def arg_max(x: Any, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Any:
    """Where the first or the last maximum lies."""
    return _position("argmax", x, axis, keepdims, select_last_index)


def arg_min(x: Any, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Any:
    """Where the first or the last minimum lies."""
    return _position("argmin", x, axis, keepdims, select_last_index)


def _position(method: str, x: Any, axis: int, keepdims: bool, last: bool) -> Any:
    found = getattr(np.flip(x, axis) if last else x, method)(axis, keepdims=keepdims).astype(np.int64)
    return x.shape[axis] - 1 - found if last else found


def hardmax(x: Any, axis: int = -1) -> Any:
    """1 at the first maximum along an axis, and 0 elsewhere."""
    return (indices_along(x, axis) == arg_max(x, axis=axis)).astype(x.dtype)


def log_softmax(x: Any, axis: int = -1) -> Any:
    """x − log Σ exp x. The maximum's own 1 stays out of the sum, so that a result near zero keeps its digits."""
    top = arg_max(x, axis=axis)
    shifted = x - F.gather(x, top, axis)
    return shifted - np.log1p(np.where(indices_along(x, axis) == top, 0, np.exp(shifted)).sum(axis, keepdims=True))


def cum_sum(x: Any, axis: Number, *, exclusive: bool = False, reverse: bool = False) -> Any:
    """Running sums. An `exclusive` one leaves its own entry out."""
    return _running(np.cumsum, np.zeros_like, x, axis, exclusive, reverse)


def cum_prod(x: Any, axis: Number, *, exclusive: bool = False, reverse: bool = False) -> Any:
    """Running products. An `exclusive` one leaves its own entry out."""
    return _running(np.cumprod, np.ones_like, x, axis, exclusive, reverse)


def _running(accumulate: Any, neutral: Any, x: Any, axis: int, exclusive: bool, reverse: bool) -> Any:
    steps = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
    if exclusive:
        steps = np.concatenate([neutral(value(steps)[:1]), steps[:-1]])
    return np.moveaxis(accumulate(steps, 0)[:: -1 if reverse else 1], 0, axis)


def lp_normalization(x: Any, *, axis: int = -1, p: Literal[1, 2] = 2) -> Any:
    """x divided by its p-norm along an axis. A vector of zeros stays as it is."""
    total = (abs(x) if p == 1 else x * x).sum(axis, keepdims=True)
    total = np.where(total == 0, 1, total)
    return x / (total if p == 1 else np.sqrt(total))
