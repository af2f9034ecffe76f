"""Element-by-element steps and activations in ONNX. What it has no operator for is spelled with simpler steps."""

from collections.abc import Callable
from functools import partial
from math import log, pi
from typing import Any

import numpy as np

from minigrad.autodiff.graph import value
from minigrad.backend.arrays import Array
from minigrad.errors import UnsupportedError
from minigrad.onnx.exporter.graph import LOWERINGS, Graph, lowers

_ANGLES = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_SAME_DTYPE = {
    **{name: name.capitalize() for name in ("sqrt", "exp", "log", "sign", "reciprocal", "add", "erf")},
    **{name: name.capitalize() for name in (*_ANGLES, "relu", "sigmoid", "mish", "gelu")},
    **{f"arc{name}": f"A{name}" for name in _ANGLES},
    **{f"logical_{name}": name.capitalize() for name in ("and", "or", "xor", "not")},
    **{f"bitwise_{name}": f"Bitwise{name.capitalize()}" for name in ("and", "or", "xor")},
    "negative": "Neg",
    "absolute": "Abs",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "maximum": "Max",
    "minimum": "Min",
    "invert": "BitwiseNot",
    "hardswish": "HardSwish",
    "prelu": "PRelu",
}
_ON_TRUTHS = {
    "Add": "Or",
    "Max": "Or",
    "Mul": "And",
    "Min": "And",
    "Abs": "Identity",
    **{f"Bitwise{name}": name for name in ("And", "Or", "Xor", "Not")},
}
_COMPARISONS = {
    "equal": "Equal",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
}


def _same_dtype(operator: str, graph: Graph, y: Array, *args: Any, **attributes: Any) -> str:
    """NumPy promotes the operands to the dtype of the result. ONNX needs them cast."""
    operator = _ON_TRUTHS.get(operator, operator) if y.dtype == bool else operator
    return graph.node(operator, *[graph.cast(arg, y.dtype) for arg in args], **attributes)


def _compare(operator: str, graph: Graph, y: Array, a: Any, b: Any) -> str:
    dtype = np.result_type(value(a), value(b))
    # The widest integers also hold a Python number that the operand's own dtype cannot.
    dtype = dtype if dtype.kind == "f" or dtype == np.uint64 else np.dtype(np.int64)
    return graph.node(operator, graph.cast(a, dtype), graph.cast(b, dtype))


def _on_floats(operator: str, otherwise: Callable[[Any], Any], graph: Graph, y: Array, x: Any) -> Any:
    return _same_dtype(operator, graph, x, x) if x.dtype.kind == "f" else otherwise(x).astype(y.dtype)


LOWERINGS.update({name: partial(_same_dtype, operator) for name, operator in _SAME_DTYPE.items()})
LOWERINGS.update({name: partial(_compare, operator) for name, operator in _COMPARISONS.items()})
LOWERINGS.update(
    floor=partial(_on_floats, "Floor", np.copy),
    ceil=partial(_on_floats, "Ceil", np.copy),
    rint=partial(_on_floats, "Round", np.copy),
    isnan=partial(_on_floats, "IsNaN", lambda x: x != x),
    isinf=partial(_on_floats, "IsInf", lambda x: x != x),
    fmod=partial(_same_dtype, "Mod", fmod=1),
    left_shift=lambda graph, y, a, b: _shift(graph, y, a, b, "LEFT"),
    right_shift=lambda graph, y, a, b: _shift(graph, y, a, b, "RIGHT"),
    gelu_tanh=partial(_same_dtype, "Gelu", approximate="tanh"),
    hardsigmoid=partial(_same_dtype, "HardSigmoid", alpha=1 / 6),
    leaky_relu=lambda graph, y, x, slope: graph.node("LeakyRelu", x, alpha=slope),
    selu=lambda graph, y, x, alpha, scale: graph.node("Selu", x, alpha=alpha, gamma=scale),
    elu=lambda graph, y, x, alpha: graph.node("Elu", x, alpha=alpha),
    softmax=lambda graph, y, x, axis: graph.node("Softmax", x, axis=axis),
    log_softmax=lambda graph, y, x, axis: graph.node("LogSoftmax", x, axis=axis),
    astype=lambda graph, y, x, dtype: graph.cast(x, dtype),
)


def _shift(graph: Graph, y: Array, a: Any, b: Any, direction: str) -> Any:
    if y.dtype.kind == "u":
        return _same_dtype("BitShift", graph, y, a, b, direction=direction)
    return a * 2**b if direction == "LEFT" else a // 2**b


@lowers("where")
def _where(graph: Graph, y: Array, condition: Any, a: Any, b: Any) -> Any:
    if y.dtype == bool:  # few runtimes choose between truths
        return (condition & a) | (~condition & b)
    return graph.node("Where", condition, graph.cast(a, y.dtype), graph.cast(b, y.dtype))


@lowers("clip")
def _clip(graph: Graph, y: Array, x: Any, low: Any, high: Any) -> Any:
    if np.ndim(low) == np.ndim(high) == 0:
        return graph.node("Clip", *[None if arg is None else graph.cast(arg, y.dtype) for arg in (x, low, high)])
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


@lowers("remainder")
def _remainder(graph: Graph, y: Array, a: Any, b: Any) -> Any:
    if y.dtype.kind != "f":
        return _same_dtype("Mod", graph, y, a, b)
    rest = np.fmod(a, b)
    return np.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


@lowers("floor_divide")
def _floor_divide(graph: Graph, y: Array, a: Any, b: Any) -> Any:
    multiple = a - a % b
    return np.rint(multiple / b) if y.dtype.kind == "f" else _same_dtype("Div", graph, y, multiple, b)


@lowers("softplus")
def _softplus(graph: Graph, y: Array, x: Any, beta: float, threshold: float) -> Any:
    scaled = x if beta == 1 else x * beta
    smooth = graph.tensor(graph.node("Softplus", scaled), y)
    return np.where(scaled > threshold, x, smooth if beta == 1 else smooth / beta)


@lowers("dropout")
def _dropout(*_: Any) -> None:
    raise UnsupportedError("It drops out at random even in inference.")


def _log1p(x: Any) -> Any:
    """1 + x is rounded. The factor x / ((1 + x) − 1) makes up for that."""
    rounded = 1 + x
    return np.where((rounded == 1) | (x == np.inf), x, np.log(rounded) * (x / (rounded - 1)))


def _expm1(x: Any) -> Any:
    """Near 0, where eˣ − 1 would cancel, by the tanh of the half."""
    half = np.tanh(x / 2)
    return np.where(abs(x) < 0.5, 2 * half / (1 - half), np.exp(x) - 1)


def _signbit(x: Any) -> Any:
    return (x < 0) | (np.divide(1, x) < 0)


def _arctan2(a: Any, b: Any) -> Any:
    half_turn = np.where(_signbit(b), np.copysign(a.dtype.type(pi), a), 0)
    return np.where(a == 0, a, np.arctan(a / b)) + half_turn


def _logaddexp(a: Any, b: Any) -> Any:
    return np.maximum(a, b) + np.log1p(np.exp(np.where(a == b, 0, -abs(a - b))))


_SPELLED: dict[str, Callable[..., Any]] = {
    "positive": lambda x: x,
    "square": lambda x: x * x,
    "cbrt": lambda x: np.sign(x) * abs(x) ** (1 / 3),
    "exp2": lambda x: 2.0**x,
    "log2": lambda x: np.log(x) / log(2),
    "log10": lambda x: np.log(x) / log(10),
    "log1p": _log1p,
    "expm1": _expm1,
    "deg2rad": lambda x: x * (pi / 180),
    "rad2deg": lambda x: x * (180 / pi),
    "trunc": lambda x: np.where(x < 0, np.ceil(x), np.floor(x)),
    "hypot": lambda a, b: np.sqrt(a * a + b * b),
    "arctan2": _arctan2,
    "logaddexp": _logaddexp,
    "logaddexp2": lambda a, b: _logaddexp(a * log(2), b * log(2)) / log(2),
    "copysign": lambda a, b: np.where(_signbit(b), -abs(a), abs(a)),
    "heaviside": lambda a, b: np.where(a == 0, b, np.maximum(np.sign(a), 0)),
    "fmax": lambda a, b: np.where((a > b) | np.isnan(b), a, b),
    "fmin": lambda a, b: np.where((a < b) | np.isnan(b), a, b),
    "relu6": lambda x: np.clip(x, 0, 6),
}


def _spelled(formula: Callable[..., Any], graph: Graph, y: Array, *args: Any) -> Any:
    return formula(*[arg.astype(y.dtype) if hasattr(arg, "dtype") else y.dtype.type(arg) for arg in args])


LOWERINGS.update({name: partial(_spelled, formula) for name, formula in _SPELLED.items()})
LOWERINGS.update(
    not_equal=lambda graph, y, a, b: ~np.equal(a, b),
    isfinite=lambda graph, y, x: ~(np.isnan(x) | np.isinf(x)),
    signbit=lambda graph, y, x: _signbit(x),
    stop_gradient=lambda graph, y, x: x,
    identity=lambda graph, y, x: x,
    root=lambda graph, y, x, p: np.sqrt(x) if p == 2 else x ** (1 / p),
)
