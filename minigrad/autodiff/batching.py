"""Batching rules: how one op is run on many examples at once.

A rule takes the op and its arguments, where a `Batch` stands for each that differs between the examples. It returns
the op's results with the examples on a new first axis, or `NotImplemented`. Rules are written with ops, so what they
compute can be differentiated, or batched again.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from minigrad.autodiff.graph import value
from minigrad.backend.arrays import xp
from minigrad.core.trees import map_leaves
from minigrad.ops.indexing import along_axis, getitem
from minigrad.ops.matrices import matmul
from minigrad.ops.op import Op

Rule = Callable[..., Any]

RULES: dict[str, Rule] = {}  # by the name of one of the library's ops


class Inlined(Op):
    """An op that is batched as the ops that its reference calls, as are the library's own that have no rule."""


class Batch:
    """One value for each example, along the first axis of `array`. `shape` and `ndim` are those of one."""

    def __init__(self, array: Any) -> None:
        self.array, self.size = array, len(array)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape[1:]

    @property
    def ndim(self) -> int:
        return self.array.ndim - 1


def rule(names: str) -> Callable[[Rule], Rule]:
    """Declare the rule of the ops with these names."""

    def declare(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return declare


def rule_of(op: Op) -> Rule | None:
    """An op's rule. A user's op has none, whatever its name."""
    if isinstance(op.reference, np.ufunc) and op.reference.signature is None:
        return elementwise if all(from_library(backward.function) for backward in op.backwards) else None
    return RULES.get(op.name) if op.in_library or from_library(op.reference, "minigrad.autodiff.reductions") else None


def from_library(function: Any, package: str = "minigrad.") -> bool:
    """Whether a function is the library's own. A pair's are the user's, inside a wrapper from `recording`."""
    module = str(getattr(function, "__module__", ""))
    return module.startswith(package) and module != "minigrad.autodiff.recording"


def _size(*args: Any) -> int:
    return next(arg.size for arg in args if isinstance(arg, Batch))


def _any(*args: Any) -> bool:
    return any(isinstance(arg, Batch) for arg in args)


def full(x: Any, size: int) -> Any:
    """The array of a Batch, or a view of anything else that repeats it for each example."""
    return x.array if isinstance(x, Batch) else np.broadcast_to(x, (size, *x.shape))


def _with_rank(x: Any, rank: int) -> Any:
    """An argument that broadcasts as it did for one example, whose result has `rank` axes."""
    if not isinstance(x, Batch):
        return x
    return x.array if x.ndim == rank else x.array.reshape(x.size, *[1] * (rank - x.ndim), *x.shape)


def _merged(x: Any, axis: int = 0) -> Any:
    return x.reshape(*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :])


def _parted(y: Any, size: int) -> Any:
    return y.reshape(size, len(y) // size, *y.shape[1:])


@rule("where clip astype identity stop_gradient root stacked_matmul solve inverse determinant log_determinant cholesky")
@rule("relu relu6 leaky_relu elu selu sigmoid tanh silu softplus mish hardsigmoid hardswish gelu gelu_tanh erf")
def elementwise(op: Op, *args: Any) -> Any:
    """Ops that broadcast their leading axes take one more."""
    rank = max(getattr(arg, "ndim", 0) for arg in args if not isinstance(arg, np.dtype))
    return op(*[_with_rank(arg, rank) for arg in args])


@rule("add relu_backward relu6_backward leaky_relu_backward elu_backward sigmoid_backward tanh_backward")
@rule("silu_backward mish_backward hardsigmoid_backward hardswish_backward gelu_backward gelu_tanh_backward")
def _of_one_shape(op: Op, a: Any, b: Any, *settings: Any) -> Any:
    size = _size(a, b, *settings)
    return op(full(a, size), full(b, size), *[_with_rank(setting, a.ndim) for setting in settings])


@rule("dropout")
def _dropout(op: Op, x: Batch, p: Any, key: Any) -> Any:
    if _any(p, key):
        return NotImplemented
    return x.array * op(xp(value(x.array)).ones(x.shape, x.array.dtype), p, key)


@rule("sum mean prod max min all any")
def _reduction(op: Op, x: Batch, axes: tuple[int, ...]) -> Any:
    return op(x.array, tuple(axis % x.ndim + 1 for axis in axes))


@rule("cumsum cumprod argmax argmin argsort split glu softmax log_softmax softmax_backward log_softmax_backward")
def _along_last_argument(op: Op, *args: Any) -> Any:
    size, axis = _size(*args), args[-1]
    return op(*[full(arg, size) if hasattr(arg, "ndim") else arg for arg in args[:-1]], axis + (axis >= 0))


@rule("check_indices")
def _check_indices(op: Op, indices: Batch, size: int, ignore_index: int | None) -> Any:
    op(indices.array, size, ignore_index)
    kept = indices.array != (-1 if ignore_index is None else ignore_index)
    return kept.sum(tuple(range(1, kept.ndim)))


@rule("check_values")
def _check_values(op: Op, values: Batch, check: Any) -> None:
    op(values.array, check)


@rule("reshape")
def _reshape(op: Op, x: Batch, shape: tuple[int, ...]) -> Any:
    return op(x.array, (x.size, *shape))


@rule("transpose")
def _transpose(op: Op, x: Batch, axes: tuple[int, ...]) -> Any:
    return op(x.array, (0, *[axis + 1 for axis in axes]))


@rule("broadcast")
def _broadcast(op: Op, x: Batch, shape: tuple[int, ...]) -> Any:
    return op(_with_rank(x, len(shape)), (x.size, *shape))


@rule("concatenate stack")
def _join(op: Op, axis: int, *arrays: Any) -> Any:
    size = _size(*arrays)
    return op(axis + (axis >= 0), *[full(array, size) for array in arrays])


@rule("matmul")
def _matmul(op: Op, a: Any, b: Any) -> Any:
    if not isinstance(a, Batch) and a.ndim == 2:  # one matrix for all examples makes one large product, transposed
        return op(b.array.swapaxes(-1, -2), a.T).swapaxes(-1, -2)
    return elementwise(op, a, b)


@rule("linear")
def _linear(op: Op, x: Any, weight: Any, bias: Any) -> Any:
    if not _any(weight, bias):
        return op(x.array, weight, bias)
    size = _size(x, weight, bias)
    rows = full(x, size).reshape(size, prod(x.shape[:-1]), x.shape[-1])
    y = matmul(rows, _with_rank(weight, 2).swapaxes(-1, -2))
    return (y if bias is None else y + _with_rank(bias, 2)).reshape(size, *x.shape[:-1], weight.shape[0])


@rule("layer_norm rms_norm")
def _row_norm(op: Op, x: Any, *others: Any) -> Any:
    return NotImplemented if _any(*others) else op(x.array, *others)


@rule("max_pool max_pool_backward take_winners sum_pool sum_pool_backward avg_pool adaptive_avg_pool group_norm")
@rule("conv_transpose add_channel_bias prelu batch_norm reverse_steps")
def _more_samples(op: Op, *args: Any) -> Any:
    """An op that treats each sample by itself gets the samples of all examples as one batch."""
    names, size = op.signature.arguments, _size(*args)
    given = []
    for name, arg in zip(names, args, strict=False):
        if name in ("x", "dy", "winner", "lengths") and arg is not None:
            arg = _merged(full(arg, size))
        elif name == "x_shape":
            arg = (size * arg[0], *arg[1:])
        elif isinstance(arg, Batch):
            return NotImplemented
        given.append(arg)
    return map_leaves(lambda y: _parted(y, size), op(*given))


# Where the filters differ between the examples, each example becomes a group of channels.


def _as_groups(x: Any, size: int) -> Any:
    """(examples, B, C, ...) as (B, examples · C, ...)."""
    return _merged(full(x, size).swapaxes(0, 1), 1)


def _from_groups(y: Any, size: int) -> Any:
    return y.reshape(len(y), size, y.shape[1] // size, *y.shape[2:]).swapaxes(0, 1)


@rule("conv")
def _conv(op: Op, x: Any, weight: Any, bias: Any, *geometry: Any) -> Any:
    if not _any(weight, bias):
        return _more_samples(op, x, weight, bias, *geometry)
    size = _size(x, weight, bias)
    filters = [None if array is None else _merged(full(array, size)) for array in (weight, bias)]
    return _from_groups(op(_as_groups(x, size), *filters, *geometry[:-1], size * geometry[-1]), size)


@rule("conv_backward_input")
def _conv_backward_input(op: Op, dy: Any, weight: Any, shape: tuple[int, ...], *geometry: Any) -> Any:
    if not _any(weight):
        return _more_samples(op, dy, weight, shape, *geometry)
    size = weight.size
    shape, groups = (shape[0], size * shape[1], *shape[2:]), size * geometry[-1]
    return _from_groups(op(_as_groups(dy, size), _merged(weight.array), shape, *geometry[:-1], groups), size)


@rule("conv_backward_weight")
def _conv_backward_weight(op: Op, dy: Any, x: Any, shape: tuple[int, ...], *geometry: Any) -> Any:
    size = _size(dy, x)
    shape, groups = (size * shape[0], *shape[1:]), size * geometry[-1]
    return _parted(op(_as_groups(dy, size), _as_groups(x, size), shape, *geometry[:-1], groups), size)


@rule("embedding")
def _embedding(op: Op, weight: Any, ids: Any) -> Any:
    return _getitem(getitem, weight, ids) if _any(weight) else op(weight, ids.array)


@rule("embedding_backward")
def _embedding_backward(op: Op, dy: Any, ids: Any, rows: int) -> Any:
    size = _size(dy, ids)
    first_rows = Batch(xp(value(full(dy, size))).arange(size) * rows)
    ids = _with_rank(ids, ids.ndim) + _with_rank(first_rows, ids.ndim)
    return _parted(op(full(dy, size), ids, size * rows), size)


@rule("gather")
def _gather(op: Op, x: Any, indices: Any, axis: int) -> Any:
    index = along_axis(value(indices.array)[0] if _any(indices) else value(indices), axis)
    return _getitem(getitem, x, *index[:axis], indices, *index[axis + 1 :])


@rule("getitem")
def _getitem(op: Op, x: Any, *index: Any) -> Any:
    array = x.array if _any(x) else x[None]
    if (found := _index(index, x.ndim, array)) is None:
        return NotImplemented
    index, front, place = found
    y = op(array, *index)
    return y if front == place else np.moveaxis(y, front, place)


@rule("getitem_backward")
def _getitem_backward(op: Op, dy: Any, shape: tuple[int, ...], *index: Any) -> Any:
    dy = full(dy, _size(dy, *index))
    if (found := _index(index, len(shape), dy)) is None:
        return NotImplemented
    index, front, place = found
    return op(dy if front == place else np.moveaxis(dy, place, front), (len(dy), *shape), *index)


@rule("put")
def _put(op: Op, x: Any, values: Any, reduce: str | None, *index: Any) -> Any:
    size = _size(x, values, *index)
    if (found := _index(index, x.ndim, full(x, size))) is None:
        return NotImplemented
    index, front, place = found
    return op(full(x, size), np.moveaxis(full(values, size), place, front), reduce, *index)


def _index(index: Sequence[Any], rank: int, array: Any) -> tuple[tuple[Any, ...], list[int], list[int]] | None:
    """An index for all examples, of which `array` has one along its first axis, or one for all.

    NumPy then puts the axes of the index arrays at the `front`. For one example it would have put them at `place`.
    None if the examples have different masks, and so perhaps different shapes.
    """
    if not any(isinstance(item, (Batch, bool)) or hasattr(item, "ndim") for item in index):
        return (slice(None), *index), [], []
    items: list[Any] = []
    for item in index:
        if isinstance(item, bool) or getattr(item.array if _any(item) else item, "dtype", None) == np.dtype(bool):
            if isinstance(item, (Batch, bool)) or not item.ndim:
                return None
            items += item.nonzero()
        else:
            items.append(item)
    picks = [i for i, item in enumerate(items) if not (item is None or item is ... or isinstance(item, slice))]
    depth = max(getattr(items[i], "ndim", 0) for i in picks)
    hidden = rank - sum(item is not None and item is not ... for item in items)
    adjacent = picks[-1] - picks[0] == len(picks) - 1
    before = sum(hidden if item is ... else 1 for item in items[: picks[0]]) if adjacent else 0
    examples = Batch(xp(value(array)).arange(len(array)))
    front = list(range(1, depth + 1))
    return tuple(_with_rank(item, depth) for item in [examples, *items]), front, [axis + before for axis in front]
