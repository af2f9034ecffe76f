"""Activations, softmax and dropout as functions."""

from typing import Any

from minigrad import random
from minigrad.autodiff.elementwise import floats
from minigrad.autodiff.functional.arguments import axis_of
from minigrad.autodiff.recording import Function
from minigrad.core.operand import recorder
from minigrad.errors import ConfigError, ShapeError
from minigrad.ops import activations as ops
from minigrad.ops import gates, gaussian
from minigrad.ops import random as random_ops
from minigrad.ops import softmax as softmax_ops
from minigrad.ops.op import Op


def of_floats(op: Op) -> Function:
    """An activation without settings as a function, which takes integers and lists too."""

    def activation(x: Any) -> Any:
        return op(floats(x))

    activation.__name__ = activation.__qualname__ = op.name
    activation.__doc__ = op.__doc__
    return activation


_GELUS = {"none": gaussian.gelu, "tanh": gaussian.gelu_tanh}


def gelu(x: Any, approximate: str = "none") -> Any:
    """y = x · Φ(x), exactly or with `approximate="tanh"`."""
    if approximate not in _GELUS:
        raise ConfigError(f"gelu needs approximate to be 'none' or 'tanh', not {approximate!r}.")
    return _GELUS[approximate](floats(x))


def leaky_relu(x: Any, negative_slope: float = 0.01) -> Any:
    """y = x where x > 0, else negative_slope · x."""
    return ops.leaky_relu(floats(x), float(negative_slope))


def prelu(x: Any, slope: Any) -> Any:
    """`leaky_relu` with an array of slopes, which broadcasts against x and gets a gradient."""
    x = floats(x)
    return gates.prelu(x, floats(slope, x))


def elu(x: Any, alpha: float = 1.0) -> Any:
    """y = x where x > 0, else α · (eˣ − 1)."""
    return ops.elu(floats(x), float(alpha))


def softplus(x: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    """y = log(1 + exp(βx)) / β, and x itself where βx > threshold."""
    return ops.softplus(floats(x), float(beta), float(threshold))


def glu(x: Any, axis: int = -1) -> Any:
    """y = a · σ(b), where a and b are the halves of x along `axis`."""
    x = floats(x)
    axis = axis_of(x, axis)
    if x.shape[axis] % 2:
        raise ShapeError(f"glu needs an even size along axis {axis}, to cut in two, but got shape {x.shape}.")
    return gates.glu(x, axis)


def softmax(x: Any, axis: int = -1) -> Any:
    """y = exp(x) / Σ exp(x) along `axis`."""
    x = floats(x)
    return softmax_ops.softmax(x, axis_of(x, axis))


def log_softmax(x: Any, axis: int = -1) -> Any:
    """y = x − log Σ exp(x) along `axis`."""
    x = floats(x)
    return softmax_ops.log_softmax(x, axis_of(x, axis))


def dropout(x: Any, p: float = 0.5, training: bool | None = None) -> Any:
    """Zero each number with probability p, and enlarge the others. By default, only while the tape is training."""
    p = dropout_rate(p, training)
    return random_ops.dropout(floats(x), p, random.next_key()) if p else x


def dropout_rate(p: float, training: bool | None) -> float:
    """p in training, 0 otherwise. None leaves it to the tape that is recording."""
    if not 0 <= p <= 1:
        raise ConfigError(f"A dropout probability is from 0 to 1, not {p!r}.")
    tape = recorder.get()
    return float(p) if (tape is not None and tape.training if training is None else training) else 0.0
