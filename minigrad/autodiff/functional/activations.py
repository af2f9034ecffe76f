"""Activations, softmax and dropout as functions."""

from typing import Any

from minigrad import random
from minigrad.autodiff import elementwise
from minigrad.autodiff.elementwise import floats
from minigrad.autodiff.functional.arguments import axis_of
from minigrad.autodiff.pairs import Function, pair
from minigrad.core.operand import recorder
from minigrad.errors import ConfigError, ShapeError
from minigrad.ops import activations as ops
from minigrad.ops import gates
from minigrad.ops import random as random_ops
from minigrad.ops import softmax as softmax_ops


def _from_output(forward: Function, backward: Function) -> Function:
    return pair(forward, lambda dy, y, x, *settings: backward(dy, y, *settings))


def _from_input(forward: Function, backward: Function) -> Function:
    return pair(forward, lambda dy, y, x, *settings: backward(dy, x, *settings))


def _on_floats(joined: Function, documented: Function) -> Function:
    def activation(x: Any) -> Any:
        return joined(floats(x))

    activation.__name__ = activation.__qualname__ = documented.__name__
    activation.__doc__ = documented.__doc__
    return activation


relu = _on_floats(_from_output(ops.relu, ops.relu_backward), ops.relu)
relu6 = _on_floats(_from_output(ops.relu6, ops.relu6_backward), ops.relu6)
sigmoid = _on_floats(_from_output(ops.sigmoid, ops.sigmoid_backward), ops.sigmoid)
tanh = _on_floats(elementwise.tanh, ops.tanh)
silu = _on_floats(_from_input(ops.silu, ops.silu_backward), ops.silu)
selu = _on_floats(_from_input(ops.selu, ops.selu_backward), ops.selu)
mish = _on_floats(_from_input(ops.mish, ops.mish_backward), ops.mish)
hardsigmoid = _on_floats(_from_input(ops.hardsigmoid, ops.hardsigmoid_backward), ops.hardsigmoid)
hardswish = _on_floats(_from_input(ops.hardswish, ops.hardswish_backward), ops.hardswish)
erf = _on_floats(_from_input(ops.erf, ops.erf_backward), ops.erf)

_gelus = {
    "none": _from_input(ops.gelu, ops.gelu_backward),
    "tanh": _from_input(ops.gelu_tanh, ops.gelu_tanh_backward),
}
_leaky_relu = _from_input(ops.leaky_relu, ops.leaky_relu_backward)
_prelu = pair(ops.leaky_relu, lambda dy, y, x, slope: gates.prelu_backward(dy, x, slope), name="prelu")
_elu = _from_input(ops.elu, ops.elu_backward)
_softplus = _from_input(ops.softplus, ops.softplus_backward)
_glu = _from_input(gates.glu, gates.glu_backward)
_softmax = _from_output(softmax_ops.softmax, softmax_ops.softmax_backward)
_log_softmax = _from_output(softmax_ops.log_softmax, softmax_ops.log_softmax_backward)
_dropout = pair(random_ops.dropout, lambda dy, y, x, p, key: random_ops.dropout(dy, p, key))


def gelu(x: Any, approximate: str = "none") -> Any:
    """y = x · Φ(x), exactly or with `approximate="tanh"`."""
    if approximate not in _gelus:
        raise ConfigError(f"gelu needs approximate to be 'none' or 'tanh', not {approximate!r}.")
    return _gelus[approximate](floats(x))


def leaky_relu(x: Any, negative_slope: float = 0.01) -> Any:
    """y = x where x > 0, else negative_slope · x."""
    return _leaky_relu(floats(x), float(negative_slope))


def prelu(x: Any, slope: Any) -> Any:
    """`leaky_relu` with an array of slopes, which broadcasts against x and gets a gradient."""
    x = floats(x)
    return _prelu(x, floats(slope, x))


def elu(x: Any, alpha: float = 1.0) -> Any:
    """y = x where x > 0, else α · (eˣ − 1)."""
    return _elu(floats(x), float(alpha))


def softplus(x: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    """y = log(1 + exp(βx)) / β, and x itself where βx > threshold."""
    return _softplus(floats(x), float(beta), float(threshold))


def glu(x: Any, axis: int = -1) -> Any:
    """y = a · σ(b), where a and b are the halves of x along `axis`."""
    x = floats(x)
    axis = axis_of(x, axis)
    if x.shape[axis] % 2:
        raise ShapeError(f"glu needs an even size along axis {axis}, to cut in two, but got shape {x.shape}.")
    return _glu(x, axis)


def softmax(x: Any, axis: int = -1) -> Any:
    """y = exp(x) / Σ exp(x) along `axis`."""
    x = floats(x)
    return _softmax(x, axis_of(x, axis))


def log_softmax(x: Any, axis: int = -1) -> Any:
    """y = x − log Σ exp(x) along `axis`."""
    x = floats(x)
    return _log_softmax(x, axis_of(x, axis))


def dropout(x: Any, p: float = 0.5, training: bool | None = None) -> Any:
    """Zero each number with probability p, and enlarge the others. By default, only while the tape is training."""
    p = dropout_rate(p, training)
    return _dropout(floats(x), p, random.next_key()) if p else x


def dropout_rate(p: float, training: bool | None) -> float:
    """p in training, 0 otherwise. None leaves it to the tape that is recording."""
    if not 0 <= p <= 1:
        raise ConfigError(f"A dropout probability is from 0 to 1, not {p!r}.")
    tape = recorder.get()
    return float(p) if (tape is not None and tape.training if training is None else training) else 0.0
