"""The derivatives of the ufuncs of `scipy.special`, and of NumPy's one Bessel function.

SciPy computes the values, on the host. It is first imported when a program hands one of its functions a Tensor.
"""

import importlib
from collections.abc import Callable
from math import factorial, pi, sqrt
from types import SimpleNamespace
from typing import Any

import numpy as np

from minigrad.backend.arrays import Array, beside, on_gpu, to_numpy
from minigrad.errors import UnsupportedError
from minigrad.ops.activations import sigmoid
from minigrad.ops.arithmetic import where
from minigrad.ops.op import Op, op

S = SimpleNamespace()  # the ops, under SciPy's names
_ERF_SLOPE = 2 / sqrt(pi)
_FLAT = 30.0  # past this exp(−x²/2) is as good as 0, and x² might overflow


def _gaussian(x: Array) -> Array:
    """exp(−x²)"""
    return np.exp(-np.square(np.clip(x, -_FLAT, _FLAT)))


def _log_ndtr_backward(dy: Array, y: Array, x: Array) -> Array:
    """dx = dy · φ(x) / Φ(x). Far to the left both vanish, and the scaled `erfcx` gives their ratio."""
    left = sqrt(2 / pi) / S.erfcx(where(x < 0, x, 0) / -sqrt(2))
    right = _gaussian(x / sqrt(2)) * np.exp(-where(x < 0, 0, y)) / sqrt(2 * pi)
    return dy * where(x < 0, left, right)


def _exprel_slope(x: Array) -> Array:
    """The derivative of (eˣ − 1) / x. Near 0 its closed form would cancel, so there it is a series."""
    is_small = abs(x) < 1
    large = where(is_small, 1, x)
    return where(is_small, S.hyp1f1(2, 3, where(is_small, x, 0)) / 2, (np.exp(large) * (large - 1) + 1) / large**2)


def _trigamma(x: Array) -> Array:
    """ψ′(x) = ζ(2, x). For negative x, where that would sum |x| terms, it is π² / sin²(πx) − ζ(2, 1 − x)."""
    series = S.zeta(2, where(x < 0, 1 - x, x))
    return where(x < 0, (pi / np.sin(pi * where(x < 0, x - np.rint(x), 0.5))) ** 2 - series, series)


def _one_where_both_vanish(a: Array, b: Array) -> Array:
    """b, for a · log b, which counts as 0 at a = b = 0."""
    return b + ((a == 0) & (b == 0))


def _gamma_density(a: Array, b: Array) -> Array:
    return np.exp(S.xlogy(a - 1, b) - b - S.gammaln(a))


def _beta_density(a: Array, b: Array, c: Array) -> Array:
    return np.exp(S.xlogy(a - 1, c) + S.xlog1py(b - 1, -c) - S.betaln(a, b))


# y = f(x), and dx. None is a gradient of zero.
_UNARY: dict[str, Callable[..., Any]] = {
    "erf": lambda dy, x: dy * _ERF_SLOPE * _gaussian(x),
    "erfc": lambda dy, x: -dy * _ERF_SLOPE * _gaussian(x),
    "erfcx": lambda dy, y, x: dy * (2 * x * y - _ERF_SLOPE),
    "erfi": lambda dy, x: dy * _ERF_SLOPE * np.exp(x * x),
    "dawsn": lambda dy, y, x: dy * (1 - 2 * x * y),
    "erfinv": lambda dy, y: dy * np.exp(y * y) / _ERF_SLOPE,
    "erfcinv": lambda dy, y: -dy * np.exp(y * y) / _ERF_SLOPE,
    "ndtr": lambda dy, x: dy * _gaussian(x / sqrt(2)) / sqrt(2 * pi),
    "log_ndtr": _log_ndtr_backward,
    "ndtri": lambda dy, y: dy * np.exp(y * y / 2) * sqrt(2 * pi),
    "logit": lambda dy, x: dy / (x * (1 - x)),
    "log_expit": lambda dy, x: dy * sigmoid(-x),
    "entr": lambda dy, x: -dy * (1 + np.log(x)),
    "exprel": lambda dy, x: dy * _exprel_slope(x),
    "expi": lambda dy, x: dy * np.exp(x) / x,
    "exp1": lambda dy, x: -dy * np.exp(-x) / x,
    "gamma": lambda dy, y, x: dy * y * S.psi(x),
    "gammaln": lambda dy, x: dy * S.psi(x),
    "loggamma": lambda dy, x: dy * S.psi(x),
    "gammasgn": lambda dy: None,
    "psi": lambda dy, x: dy * _trigamma(x),
    "i0": lambda dy, x: dy * S.i1(x),
    "i1": lambda dy, x: dy * (S.i0(x) + S.iv(2, x)) / 2,
    "i0e": lambda dy, y, x: dy * (S.i1e(x) - np.sign(x) * y),
    "i1e": lambda dy, y, x: dy * where(x == 0, 0.5, S.i0e(x) - y * (np.sign(x) + 1 / (x + (x == 0)))),
    "j0": lambda dy, x: -dy * S.j1(x),
    "j1": lambda dy, x: dy * (S.j0(x) - S.jv(2, x)) / 2,
    "y0": lambda dy, x: -dy * S.y1(x),
    "y1": lambda dy, y, x: dy * (S.y0(x) - y / x),
    "k0": lambda dy, x: -dy * S.k1(x),
    "k1": lambda dy, y, x: -dy * (S.k0(x) + y / x),
    "k0e": lambda dy, y, x: dy * (y - S.k1e(x)),
    "k1e": lambda dy, y, x: dy * (y - S.k0e(x) - y / x),
}

# y = f(a, b) or f(a, b, c), and the gradient of each argument. None stands for one that has no closed form.
_OF_SEVERAL: dict[str, tuple[Callable[..., Any] | None, ...]] = {
    "betaln": (lambda dy, a, b: dy * (S.psi(a) - S.psi(a + b)), lambda dy, a, b: dy * (S.psi(b) - S.psi(a + b))),
    "beta": (
        lambda dy, y, a, b: dy * y * (S.psi(a) - S.psi(a + b)),
        lambda dy, y, a, b: dy * y * (S.psi(b) - S.psi(a + b)),
    ),
    "xlogy": (
        lambda dy, a, b: dy * np.log(where((a == 0) & (b <= 0), 1, b)),
        lambda dy, a, b: dy * a / _one_where_both_vanish(a, b),
    ),
    "xlog1py": (
        lambda dy, a, b: dy * np.log1p(where((a == 0) & (b <= -1), 0, b)),
        lambda dy, a, b: dy * a / _one_where_both_vanish(a, 1 + b),
    ),
    "rel_entr": (lambda dy, a, b: dy * (np.log(a / b) + 1), lambda dy, a, b: -dy * a / _one_where_both_vanish(a, b)),
    "kl_div": (lambda dy, a, b: dy * np.log(a / b), lambda dy, a, b: dy * (1 - a / _one_where_both_vanish(a, b))),
    "boxcox": (
        lambda dy, a, b: dy * a ** (b - 1),
        lambda dy, a, b: dy * np.log(a) ** 2 * _exprel_slope(b * np.log(a)),
    ),
    "zeta": (None, lambda dy, a, b: -dy * a * S.zeta(a + 1, b)),
    "gammainc": (None, lambda dy, a, b: dy * _gamma_density(a, b)),
    "gammaincc": (None, lambda dy, a, b: -dy * _gamma_density(a, b)),
    "betainc": (None, None, lambda dy, a, b, c: dy * _beta_density(a, b, c)),
    "hyp1f1": (None, None, lambda dy, a, b, c: dy * (a / b) * S.hyp1f1(a + 1, b + 1, c)),
    "iv": (None, lambda dy, a, b: dy * (S.iv(a - 1, b) + S.iv(a + 1, b)) / 2),
    "ive": (None, lambda dy, y, a, b: dy * ((S.ive(a - 1, b) + S.ive(a + 1, b)) / 2 - np.sign(b) * y)),
    "jv": (None, lambda dy, a, b: dy * (S.jv(a - 1, b) - S.jv(a + 1, b)) / 2),
    "yv": (None, lambda dy, a, b: dy * (S.yv(a - 1, b) - S.yv(a + 1, b)) / 2),
    "kv": (None, lambda dy, a, b: -dy * (S.kv(a - 1, b) + S.kv(a + 1, b)) / 2),
    "kve": (None, lambda dy, y, a, b: dy * (y - (S.kve(a - 1, b) + S.kve(a + 1, b)) / 2)),
}


def _scipy_op(name: str, *backwards: Callable[..., Any] | None) -> Op:
    def reference(*args: Any) -> Array:
        function = getattr(importlib.import_module("scipy.special"), name)
        y = function(*[to_numpy(arg) if on_gpu(arg) else arg for arg in args])
        return beside(y, args[-1])

    def no_closed_form(dy: Array) -> None:
        raise UnsupportedError(f"scipy.special.{name} has a derivative on the tape only for its last argument.")

    arguments = ["x"] if len(backwards) == 1 else ["a", "b", "c"][: len(backwards)]
    declared = Op(reference, name, arguments=arguments)
    for argument, backward in zip(arguments, backwards, strict=True):
        declared.backward(backward or no_closed_form, of=argument)
    return declared


vars(S).update({name: _scipy_op(name, backward) for name, backward in _UNARY.items()})
vars(S).update({name: _scipy_op(name, *backwards) for name, backwards in _OF_SEVERAL.items()})

_BESSEL_OVERFLOW = 720.0  # past this, Iₙ(x) is too large for float64


@op
def bessel_i(x: Array, order: int) -> Array:
    """Iₙ(x) = Σ (x/2)²ᵏ⁺ⁿ / (k! · (k + n)!), for `np.i0` and its derivatives. Its terms fade soon after k = |x|."""
    total = term = (x / 2) ** order / factorial(order)
    reach = float(np.fmin(abs(x), _BESSEL_OVERFLOW).max()) if x.size else 0
    for k in range(1, int(reach) + 20):
        term = term * (x * x / (4 * k * (k + order)))
        total = total + term
    return total


@bessel_i.backward
def bessel_i_backward(dy: Array, x: Array, order: int) -> Array:
    """dx = dy · (Iₙ₋₁ + Iₙ₊₁) / 2, where I₋₁ = I₁."""
    return dy * (bessel_i(x, abs(order - 1)) + bessel_i(x, order + 1)) / 2
