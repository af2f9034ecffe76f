"""What the feed-forward layers share: the commonest traces, and checks of their settings and inputs."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

import numpy as np

from minigrad import init
from minigrad.backend.arrays import Array, as_features, xp
from minigrad.checks import check_dy, child_module, shape_error, whole_number
from minigrad.errors import ConfigError
from minigrad.module import Module
from minigrad.ops.windows import Padding, Sizes, output_size, spans
from minigrad.parameter import Parameter
from minigrad.trees import Grads

T = TypeVar("T")

LAYOUTS = {0: "(B, C)", 1: "(B, C, L)", 2: "(B, C, H, W)", 3: "(B, C, D, H, W)"}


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
    dy = as_features(dy, like)
    check_dy(module, dy, like.shape if shape is None else shape)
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


def one_of(owner: object, name: str, value: T, choices: Sequence[T]) -> T:
    """A constructor's argument that must be one of `choices`."""
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ConfigError(f"{type(owner).__name__} needs {name} to be one of {listed}, not {value!r}.")
    return value


def axis_number(owner: object, name: str, value: Any) -> int:
    """A constructor's argument that names an axis, counted from the end if negative."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise ConfigError(f"{type(owner).__name__} needs {name} to be the number of an axis, not {value!r}.")
    return int(value)


def each_axis(owner: object, name: str, value: Any, rank: int) -> tuple[Any, ...]:
    """A constructor's argument that is given once for all of `rank` axes, or once for each."""
    values = tuple(value) if np.iterable(value) and not isinstance(value, str) else (value,)
    if len(values) not in (1, rank):
        raise ConfigError(
            f"{type(owner).__name__} needs {name} to be one value, or one for each of {rank} spatial "
            f"{'axis' if rank == 1 else 'axes'}, not {value!r}."
        )
    return values * (rank // len(values))


def axis_sizes(owner: object, name: str, value: Any, rank: int, least: int = 1) -> Sizes:
    """`each_axis` for whole numbers."""
    return tuple(whole_number(owner, name, size, least) for size in each_axis(owner, name, value, rank))


def axis_padding(owner: object, value: Any, rank: int) -> tuple[Any, ...]:
    """`each_axis` for padding, where an axis has one number for both ends, or a (before, after) pair."""
    return tuple(
        axis_sizes(owner, "a (before, after) padding", entry, 2, least=0)
        if isinstance(entry, tuple | list)
        else whole_number(owner, "padding", entry, least=0)
        for entry in each_axis(owner, "padding", value, rank)
    )


def padding_pairs(padding: tuple[Any, ...]) -> Padding:
    """What `axis_padding` returned, with a pair for every axis."""
    return tuple([entry if type(entry) is tuple else (entry, entry) for entry in padding])


def find_axis(module: Module, dim: int, x: Array) -> int:
    """`dim` counted from the start. Refuses an input that has no such axis."""
    if not -x.ndim <= dim < x.ndim:
        raise shape_error(module, f"an input that has an axis {dim}", x.shape)
    return dim % x.ndim


def check_rank(module: Module, x: Array, *ranks: int) -> None:
    """Refuse an input that is not a batch of channels with one of these numbers of spatial axes."""
    if x.ndim - 2 not in ranks:
        fix = "For one sample pass x[None]; for one channel, x[:, None]." if x.ndim - 1 in ranks else ""
        raise shape_error(module, f"shape {' or '.join(LAYOUTS[rank] for rank in ranks)}", x.shape, fix)


def check_channels(module: Module, x: Array, channels: int) -> None:
    """Refuse an input that has not `channels` entries along axis 1."""
    if x.shape[1:2] != (channels,):
        last = x.ndim > 2 and x.shape[-1] == channels
        fix = "If the channels are last, use np.moveaxis(x, -1, 1)." if last else "Check the layer before it."
        raise shape_error(module, f"{channels} channel{'s' * (channels != 1)} on axis 1", x.shape, fix)


def check_windows(
    module: Module, shape: Sizes, kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes
) -> Sizes:
    """The number of windows along each spatial axis. Refuses an input that is smaller than one window."""
    windows = output_size(shape[2:], kernel, stride, padding, dilation)
    if min(windows) < 1 or 0 in shape[2:]:
        least = tuple(max(span - sum(pair), 1) for span, pair in zip(spans(kernel, dilation), padding, strict=True))
        fix = "The kernel is larger than the input: use a smaller one, more padding, or less pooling before it."
        raise shape_error(module, f"a spatial size of at least {least}", shape, fix)
    return windows
