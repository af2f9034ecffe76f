"""NumPy's ufuncs and other element-by-element functions on Tensors."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from minigrad.autodiff.graph import value
from minigrad.autodiff.overrides import OVERRIDES, override
from minigrad.autodiff.tensor import Tensor, made
from minigrad.backend.arrays import as_features, beside, is_float, xp
from minigrad.core.operand import Operand, recorder
from minigrad.core.parameter import operand
from minigrad.core.trees import leaves, map_leaves
from minigrad.errors import InputTypeError
from minigrad.ops import activations, arithmetic
from minigrad.ops import complex as complex_ops
from minigrad.ops.complex import is_complex


def array_like(x: Any, *others: Any) -> Any:
    """An operand as a Tensor or an array. A list or a number goes to the device of the others."""
    x = operand(x)
    if isinstance(x, Tensor) or (hasattr(x, "ndim") and not isinstance(x, np.generic)):
        return x
    if any(isinstance(leaf, Operand) for leaf in leaves(x)):
        return OVERRIDES[np.stack](x)
    like = next((value(other) for other in others if hasattr(other, "ndim")), None)
    return np.asarray(x) if like is None else beside(x, like)


def _on_operands(op: Any) -> Any:
    # Python's numbers stay as they are, so that they do not turn float32 into float64.
    return lambda a, b: op(array_like(a, b) if type(a) in _LISTS else a, array_like(b, a) if type(b) in _LISTS else b)


def _outer(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    a, b = array_like(a, b), array_like(b, a)
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b)


_LISTS = (list, tuple)

for _ufunc, _op in arithmetic.UFUNCS.items():
    OVERRIDES[_ufunc] = _op if _ufunc.nin == 1 else _on_operands(_op)
    if _ufunc.nin == 2:
        OVERRIDES[_ufunc.outer] = partial(_outer, _ufunc)
OVERRIDES.update({new: OVERRIDES[old] for new, old in [(np.radians, np.deg2rad), (np.degrees, np.rad2deg)]})
OVERRIDES[np.fabs] = lambda x: abs(x if is_float(x) else x * 1.0)
OVERRIDES[np.fix] = OVERRIDES[np.trunc]

OVERRIDES[np.tanh] = lambda x: (activations.tanh if x.dtype.kind == "f" else arithmetic.UFUNCS[np.tanh])(x)
OVERRIDES[np.conjugate] = lambda x: complex_ops.conjugate(x) if is_complex(x) else np.positive(x)
OVERRIDES[np.real] = lambda val: complex_ops.real(val) if is_complex(val) else val
OVERRIDES[np.imag] = lambda val: complex_ops.imag(val) if is_complex(val) else np.zeros_like(val)


@override(np.sign)
def _sign(x: Any) -> Any:
    return x / abs(where(x == 0, 1, x)) * (x != 0) if is_complex(x) else arithmetic.UFUNCS[np.sign](x)


@override(np.angle)
def _angle(z: Any, deg: bool = False) -> Any:
    angle = np.arctan2(z.imag if is_complex(z) else 0, z.real)
    return np.rad2deg(angle) if deg else angle


def stop_gradient(x: Any) -> Any:
    """The same numbers, through which no gradient flows."""
    x = operand(x)
    return x.detach() if isinstance(x, Tensor) else x.copy() if hasattr(x, "ndim") else x  # a write reaches only one


@override(np.astype)
def astype(x: Any, dtype: DTypeLike, copy: bool = True) -> Any:
    return x if isinstance(x, Tensor) and x.dtype == dtype else arithmetic.astype(x, np.dtype(dtype))


def floats(x: Any, like: Any = None) -> Any:
    """`as_features`, except that a Tensor stays one even if it has no history."""
    x = operand(x)
    if not isinstance(x, Tensor):
        return as_features(x, value(like))
    if is_complex(x):
        raise InputTypeError(f"Expected an array of real numbers, but got a Tensor of dtype {x.dtype}.")
    return astype(x, like.dtype if like is not None else x.dtype if is_float(x) else np.float32)


@override(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(condition)
    condition = array_like(condition, *choices)
    a, b = (array_like(choice, condition) if type(choice) in _LISTS else choice for choice in choices)
    return arithmetic.where(condition if condition.dtype == bool else condition != 0, a, b)


@override(np.ufunc)
def _with_settings(function: Any, *inputs: Any, where: Any = True, dtype: DTypeLike | None = None) -> Any:
    """A ufunc's `dtype` and `where`. An entry that is left out is 0. It is computed from NaN, which never warns."""
    if dtype is not None:
        inputs = tuple(astype(array_like(x, *inputs), dtype) for x in inputs)
    if where is True:
        return function(*inputs)
    mask = astype(beside(array_like(where, *inputs), next(x for x in (*inputs, where) if isinstance(x, Operand))), bool)
    inputs = tuple(x if np.isscalar(x) else array_like(x, mask) for x in inputs)
    masked = [x if np.isscalar(x) else np.where(mask, x, x.dtype.type(np.nan if is_float(x) else 1)) for x in inputs]
    return map_leaves(lambda y: np.where(mask, y, y.dtype.type(0)), function(*masked))


@override(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    given = array_like(a, a_min, a_max, min, max), min if a_min is None else a_min, max if a_max is None else a_max
    return arithmetic.clip(*[array_like(each, *given) if type(each) in _LISTS else each for each in given])


@override(np.real_if_close)
def _real_if_close(a: Any, tol: float = 100) -> Any:
    if not is_complex(a):
        return a
    return a.real if (abs(a.imag) < (tol * np.finfo(a.real.dtype).eps if tol > 1 else tol)).all() else a


@override(np.round, np.around)
def _round(a: Any, decimals: int = 0) -> Any:
    if not is_float(a) and decimals >= 0:
        return a
    return np.rint(a * 10.0**decimals) / 10.0**decimals if decimals else np.rint(a)


@override(np.float_power)
def _float_power(a: Any, b: Any) -> Any:
    a = array_like(a, b)
    return astype(a, np.result_type(a.dtype, np.float64)) ** b


@override(np.divmod)
def _divmod(a: Any, b: Any) -> tuple[Any, Any]:
    return np.floor_divide(a, b), np.remainder(a, b)


@override(np.nan_to_num)
def _nan_to_num(x: Any, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if is_complex(x):
        return _nan_to_num(x.real, copy, nan, posinf, neginf) + 1j * _nan_to_num(x.imag, copy, nan, posinf, neginf)
    if not is_float(x):
        return x
    largest = float(np.finfo(x.dtype).max)
    x = where(x == np.inf, largest if posinf is None else posinf, where(np.isnan(x), nan, x))
    return where(x == -np.inf, -largest if neginf is None else neginf, x)


@override(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = where(condition, choice, default)
    return default


def _filler(fill: float) -> Any:
    return lambda a, dtype=None, shape=None: _full_like(a, fill, dtype, shape)


@override(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: DTypeLike | None = None, shape: Any = None) -> Any:
    dtype, shape = a.dtype if dtype is None else dtype, a.shape if shape is None else shape
    if isinstance(fill_value, Operand):
        return np.broadcast_to(astype(fill_value, dtype), shape)
    filled = xp(value(a)).full_like(value(a), fill_value, dtype, shape=shape)
    # While a tape records it is a Tensor, so that Tensors can be written into it.
    return made(filled, 0) if is_float(filled) and recorder.get() is not None else filled


OVERRIDES.update({np.zeros_like: _filler(0), np.empty_like: _filler(0), np.ones_like: _filler(1)})
