"""What layers are built from: the commonest traces, parameters and gradients, and a container's children."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from minigrad import init
from minigrad.backend.arrays import Array, as_features, xp
from minigrad.core.arguments import child_module
from minigrad.core.checks import gradient_error
from minigrad.core.module import Module
from minigrad.core.parameter import Parameter
from minigrad.core.trees import Grads
from minigrad.errors import ConfigError
from minigrad.ops.windows import Sizes


class InputTrace(NamedTuple):
    x: Array


class OutputTrace(NamedTuple):
    y: Array


class ShapeTrace(NamedTuple):
    x_shape: Sizes
    y_shape: Sizes
    like: Array  # empty: it only remembers the dtype and the device


class Deterministic(Module):
    """A layer that trains and infers alike, so that `forward` is `traced_forward` less the trace."""

    def forward(self, x: Any) -> Any:
        return self.traced_forward(x)[0]


def shape_trace(x: Array, y: Array) -> ShapeTrace:
    """The trace of a linear layer without parameters, whose gradient depends on no value."""
    return ShapeTrace(x.shape, y.shape, xp(y).empty(0, y.dtype))


def as_gradient(module: Module, dy: Array, like: Array, shape: Sizes | None = None) -> Array:
    """`dy` with the dtype and on the device of `like`. It must have `shape`, by default that of `like`."""
    dy, shape = as_features(dy, like), like.shape if shape is None else shape
    if dy.shape != shape:  # NumPy would broadcast some wrong shapes in silence
        raise gradient_error(module, dy, shape)
    return dy


def ones(shape: int | Sizes) -> Parameter:
    """A learned scale, which starts by changing nothing."""
    return Parameter(init=init.constant(1), shape=shape)


def zeros(shape: int | Sizes) -> Parameter:
    """A learned shift, which starts by changing nothing."""
    return Parameter(init=init.constant(0), shape=shape)


def affine_grads(module: Any, dweight: Array, dbias: Array) -> Grads:
    """The gradients of `weight` and `bias`, for whichever of the two the layer has."""
    if module.bias is not None:
        return {"weight": dweight, "bias": dbias}
    return {} if module.weight is None else {"weight": dweight}


def adopt(container: Module, children: Sequence[Any], named: Mapping[str, Module]) -> None:
    """Make children the attributes of a container: numbered, or named by keywords or by one dict."""
    given = children[0] if len(children) == 1 and isinstance(children[0], Mapping) else dict(enumerate(children))
    for key, child in [*given.items(), *named.items()]:
        name = str(key)
        if not name or "." in name or hasattr(container, name):
            owner = type(container).__name__
            raise ConfigError(f"{owner} cannot name a layer {name!r}: it is empty, has a dot, or is taken.")
        vars(container)[name] = child_module(container, child)
