"""Steps that reshape, index, reduce and multiply arrays, in ONNX.

They write sizes as plain numbers. `free_sizes.py` finds out afterwards which of those follow the input's.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from minigrad.autodiff.graph import FOLLOWED, value
from minigrad.autodiff.tensor import Tensor
from minigrad.backend.arrays import Array, to_numpy
from minigrad.errors import UnsupportedError
from minigrad.onnx.exporter.graph import LOWERINGS, Graph, int64, lowers

_END = np.iinfo(np.int64).max
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_SCATTER_MODES = {None: "none", "add": "add", "multiply": "mul", "max": "max", "min": "min"}
_NO_FIXED_SHAPE = "It picks entries by a mask or by `nonzero`, so a shape depends on the input's values. Use np.where."

LOWERINGS.update(
    reshape=lambda graph, y, x, shape: graph.reshape(x, y.shape),
    broadcast=lambda graph, y, x, shape: graph.node("Expand", x, int64(shape)),
    concatenate=lambda graph, y, axis, *arrays: graph.node(
        "Concat", *[graph.cast(a, y.dtype) for a in arrays], axis=axis
    ),
    split=lambda graph, y, x, sizes, axis: graph.node("Split", x, int64(sizes), axis=axis, outputs=len(sizes)),
    gather=lambda graph, y, x, indices, axis: graph.node("GatherElements", x, graph.cast(indices, np.int64), axis=axis),
    embedding=lambda graph, y, weight, ids: graph.node("Gather", weight, ids),
    matmul=lambda graph, y, a, b: graph.node("MatMul", a, b),
    determinant=lambda graph, y, a: graph.node("Det", graph.cast(a, y.dtype)),
    cumsum=lambda graph, y, x, axis: graph.node("CumSum", graph.cast(x, y.dtype), np.int64(axis)),
)


@lowers("transpose")
def _transpose(graph: Graph, y: Array, x: Any, axes: Sequence[int]) -> Any:
    return x if list(axes) == sorted(axes) else graph.node("Transpose", x, perm=list(axes))


@lowers("pad")
def _pad(graph: Graph, y: Array, x: Any, padding: Sequence[tuple[int, int]], mode: str, fill: float) -> str:
    before, after = zip(*[(0, 0)] * (x.ndim - len(padding)), *padding, strict=True)
    return graph.node("Pad", x, int64(before + after), np.array(fill).astype(y.dtype), mode=_PAD_MODES[mode])


def _reduce(operator: str, graph: Graph, y: Array, x: Any, axes: Sequence[int]) -> str:
    if not axes:
        return graph.cast(x, y.dtype)
    if y.dtype.kind == "f":
        return graph.node(operator, graph.cast(x, y.dtype), int64(axes))
    # Few runtimes reduce truths or short integers.
    reduced = graph.node(operator, graph.cast(x != 0 if y.dtype == bool else x, np.int64), int64(axes))
    return reduced if y.dtype == np.int64 else graph.node("Cast", reduced, to=y.dtype)


LOWERINGS.update(
    {name: partial(_reduce, f"Reduce{name.capitalize()}") for name in ("sum", "mean", "prod", "max", "min")}
)
LOWERINGS.update(any=LOWERINGS["max"], all=LOWERINGS["min"])


def _ordered(graph: Graph, x: Any) -> Any:
    return x if x.dtype.kind == "f" else graph.cast(x, np.int64)


LOWERINGS.update(
    argmax=lambda graph, y, x, axis: graph.node("ArgMax", _ordered(graph, x), axis=axis),
    argmin=lambda graph, y, x, axis: graph.node("ArgMin", _ordered(graph, x), axis=axis),
)


@lowers("argsort")
def _argsort(graph: Graph, y: Array, x: Any, axis: int) -> str:
    return graph.node("TopK", _ordered(graph, x), int64([x.shape[axis]]), axis=axis, largest=0, outputs=2)[1]


@lowers("cumprod")
def _cumprod(graph: Graph, y: Array, x: Any, axis: int) -> Any:
    """Each round multiplies in the entry that is `reach` earlier, and so doubles the factors that an entry holds."""
    x, reach = x.astype(y.dtype), 1
    while reach < x.shape[axis]:
        earlier = x[(slice(None),) * axis + (slice(-reach),)]
        x = x * np.pad(earlier, [(reach * (i == axis), 0) for i in range(x.ndim)], constant_values=1)
        reach *= 2
    return x


@lowers("nonzero")
def _nonzero(*_: Any) -> None:
    raise UnsupportedError(_NO_FIXED_SHAPE)


@lowers("getitem")
def _getitem(graph: Graph, y: Array, x: Any, *index: Any) -> str:
    """Slices first, then the axes that numbers or arrays pick from, then the new axes."""
    items = [part for item in index for part in _without_mask(item)]
    places = [place for place, item in enumerate(items) if not (item is None or item is ... or isinstance(item, slice))]
    hidden = [slice(None)] * (x.ndim - sum(item is not None and item is not ... for item in items))
    by_axis = [part for item in items if item is not None for part in (hidden if item is ... else [item])]
    picks = {axis: item for axis, item in enumerate(by_axis) if not isinstance(item, slice)}
    slices = {axis: item for axis, item in enumerate(by_axis) if isinstance(item, slice) and item != slice(None)}

    result = _slice(graph, x, slices) if slices else graph.name(x)
    together = not places or places[-1] - places[0] == len(places) - 1
    arrays = [item for item in picks.values() if np.ndim(item)]
    if not arrays or (len(arrays) == 1 and together):
        for axis, item in reversed(picks.items()):
            result = graph.node("Gather", result, graph.cast(item, np.int64), axis=axis)
    else:
        result = _gather_points(graph, result, x.ndim, picks, min(picks) if together else 0)
    return graph.reshape(result, y.shape) if any(item is None for item in items) else result


def _without_mask(item: Any) -> Sequence[Any]:
    """A constant mask as the positions at which it is True."""
    if not isinstance(item, bool) and getattr(item, "dtype", None) != np.dtype(bool):
        return [item]
    if not np.ndim(item) or (isinstance(item, Tensor) and item.sources & FOLLOWED):
        raise UnsupportedError(_NO_FIXED_SHAPE)
    return to_numpy(value(item)).nonzero()


def _slice(graph: Graph, x: Any, slices: dict[int, slice]) -> str:
    bounds = []
    for axis, item in slices.items():
        step = item.step or 1
        first, last = (0, _END) if step > 0 else (_END, -_END)
        start, stop = first if item.start is None else item.start, last if item.stop is None else item.stop
        # Going backwards from before the first entry gives nothing. ONNX would start at that entry.
        bounds.append((0, 0, axis, step) if step < 0 and start < -x.shape[axis] else (start, stop, axis, step))
    return graph.node("Slice", x, *map(int64, zip(*bounds, strict=True)))


def _gather_points(graph: Graph, x: str, rank: int, picks: dict[int, Any], place: int) -> str:
    """Several index arrays at once. Their common shape takes the `place` that NumPy gives it."""
    shape = np.broadcast_shapes(*map(np.shape, picks.values()))
    columns = [
        graph.node("Unsqueeze", graph.node("Expand", graph.cast(item, np.int64), int64(shape)), int64([-1]))
        for item in picks.values()
    ]
    others = [axis for axis in range(rank) if axis not in picks]
    in_front = graph.node("Transpose", x, perm=[*picks, *others])
    points = graph.node("GatherND", in_front, graph.node("Concat", *columns, axis=-1))
    common, rest = list(range(len(shape))), list(range(len(shape), len(shape) + len(others)))
    return graph.node("Transpose", points, perm=rest[:place] + common + rest[place:]) if place else points


@lowers("put")
def _put(graph: Graph, y: Array, x: Any, values: Any, reduce: str | None, *index: Any) -> str:
    """Index the entries' own numbers to learn where the values go, and scatter into the flat array."""
    numbers = graph.reshape(graph.node("Range", np.int64(0), np.int64(y.size), np.int64(1)), y.shape)
    targets = _getitem(graph, value(values), graph.tensor(numbers, y), *index)
    flat = [graph.reshape(item, [-1]) for item in (x, targets, values)]
    return graph.reshape(graph.node("ScatterElements", *flat, reduction=_SCATTER_MODES[reduce]), y.shape)
