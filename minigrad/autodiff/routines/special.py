"""`scipy.special` on Tensors, and the NumPy functions that take a float apart or are special in the same sense."""

from functools import partial
from math import factorial
from typing import Any

import numpy as np

from minigrad.autodiff.elementwise import astype, where
from minigrad.autodiff.graph import value
from minigrad.autodiff.overrides import OVERRIDES, SCIPY_OVERRIDES, override
from minigrad.autodiff.recording import Function
from minigrad.autodiff.reductions import exact
from minigrad.autodiff.routines.arguments import inexact, operands
from minigrad.errors import InputTypeError, UnsupportedError
from minigrad.ops.activations import sigmoid
from minigrad.ops.complex import is_complex
from minigrad.ops.op import Op
from minigrad.ops.special import S, bessel_i


def _on_reals(function: Function, *args: Any) -> Any:
    """Call it with arrays of one dtype. A Python number takes that of the others."""
    arrays = operands(*args)
    dtype = np.result_type(1.0, *(arg if np.isscalar(arg) else value(a) for arg, a in zip(args, arrays, strict=True)))
    if dtype.kind == "c":
        raise UnsupportedError("On the tape, the functions of scipy.special take only real numbers.")
    return function(*[astype(array, dtype) for array in arrays])


_SPECIAL = {**vars(S), "_zeta": S.zeta, "expit": sigmoid, "yn": S.yv, "log1p": np.log1p, "expm1": np.expm1}
SCIPY_OVERRIDES.update({name: partial(_on_reals, function) for name, function in _SPECIAL.items() if name != "zeta"})


@override(np.i0)
def _i0(x: Any) -> Any:
    if is_complex(x):
        raise InputTypeError("np.i0 takes only real numbers.")
    return bessel_i(inexact(x), 0)


_SINC_SERIES = [(-1) ** k / factorial(2 * k + 1) for k in range(8)]  # exact in float64 for angles under ½


@override(np.sinc)
def _sinc(x: Any) -> Any:
    """Near 0, the derivatives of sin(t) / t would lose all their digits. Those of its series do not."""
    angle = np.pi * x
    is_small = abs(angle) < 0.5
    square, large, series = np.square(where(is_small, angle, 0)), where(is_small, 1, angle), 0.0
    for coefficient in reversed(_SINC_SERIES):
        series = series * square + coefficient
    return where(is_small, series, np.sin(large) / large)


@override(np.modf)
def _modf(x: Any) -> tuple[Any, Any]:
    x = inexact(x)
    finite = where(np.isinf(x), 0, x)
    return finite - np.trunc(finite), np.trunc(x)


ldexp = Op(np.ldexp, arguments=["x", "exponent"])
ldexp.backward(lambda dy, exponent: ldexp(dy, exponent))
OVERRIDES[np.ldexp] = lambda x, exponent: ldexp(*operands(x, exponent))
_exponent = exact("frexp", lambda x: np.frexp(x)[1])


@override(np.frexp)
def _frexp(x: Any) -> tuple[Any, Any]:
    exponent = _exponent(x)
    return ldexp(x, -exponent), exponent
