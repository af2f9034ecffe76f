"""`viz.graph`: the steps of a taped expression, with each value and each gradient."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minigrad.autodiff.graph import backpropagate
from minigrad.autodiff.tensor import Tensor
from minigrad.backend.arrays import on_gpu, to_numpy, xp
from minigrad.errors import ConfigError, InputTypeError, StateError
from minigrad.viz.layers.recording import tape_tensors
from minigrad.viz.plots.canvas import FAINT, INK, colour, escape_label, new_figure, require_matplotlib
from minigrad.viz.plots.graph_layout import GraphLayout, lay_out, rank_nodes
from minigrad.viz.text import listed, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_NODES = 120
WIDEST = 12.0  # inches; a graph that would be wider runs downwards
LETTER, LINE, PAD, GAP = 0.072, 0.17, 0.08, 0.2  # inches
FONT = {"family": "monospace", "fontsize": 8.5, "va": "center_baseline"}

Edges = list[tuple[int, int]]  # (source, target)


class _Vertex(NamedTuple):
    lines: list[str]  # its title, its value, and its gradient if it has one
    fill: str

    @property
    def size(self) -> tuple[float, float]:
        return max(map(len, self.lines)) * LETTER + 2 * PAD, len(self.lines) * LINE + PAD


def graph(result: Tensor, /, **names: Any) -> Figure:
    """Draw how `result` was computed: each Tensor's step, its value, and the gradient of `result` with respect to it.

        graph(loss, w=w, b=b, loss=loss)        # keywords name Tensors, and plain arrays too

    It runs the backward pass itself, and changes no `grad`. If `result` has several numbers, the gradients are those
    of their sum. A small array is listed; a larger one is given by its shape and its root mean square.
    """
    require_matplotlib()
    if not isinstance(result, Tensor):
        raise InputTypeError(f"`graph` draws a Tensor, not a {type(result).__name__}. Start from mg.Tensor(x, True).")
    nodes, edges = _read(result, {id(value): name for name, value in names.items()})
    ranks = rank_nodes(len(nodes), edges)

    def depths(along: int) -> list[float]:
        sizes = [(rank, node.size[along]) for rank, node in zip(ranks, nodes, strict=True)]
        return [max(size for rank, size in sizes if rank == each) for each in range(max(ranks) + 1)]

    along = int(sum(depth + 2 * GAP for depth in depths(0)) > WIDEST)  # the axis of the figure that ranks follow
    layout = lay_out([node.size[1 - along] for node in nodes], edges, GAP)
    return _draw(nodes, edges, layout, depths(along), along)


def _read(result: Tensor, names: dict[int, str]) -> tuple[list[_Vertex], Edges]:
    tensors = tape_tensors(result)
    if len(tensors) > MOST_NODES:
        raise ConfigError(f"This graph has {len(tensors):,} Tensors, and at most {MOST_NODES} can be drawn legibly.")
    if any(tensor.node is not None and not tensor.node.args for tensor in tensors):
        raise StateError("`backward` has freed this graph. Draw it before, or pass `backward` retain_graph=True.")
    inputs = {tensor for tensor in tensors if tensor.node is None and tensor.sources}
    with np.errstate(all="ignore"):
        grads = backpropagate([(result, xp(result.data).ones_like(result.data))], inputs, between=True)

    nodes: list[_Vertex] = []
    edges, index = [], {}
    for tensor in tensors:
        sources = []
        for arg in _operands(tensor):
            if not isinstance(arg, Tensor) and (np.isscalar(arg) or id(arg) not in index):
                index[id(arg)] = len(nodes)
                name = [] if np.isscalar(arg) and id(arg) not in names else [names.get(id(arg), "constant")]
                nodes.append(_Vertex([*name, _shown(arg)], "#ffffff"))
            sources.append(index[id(arg)])
        index[id(tensor)] = len(nodes)
        edges += [(source, len(nodes)) for source in sources]
        title = " = ".join(filter(None, [names.get(id(tensor)), tensor.op]))
        lines = [title or ("input" if tensor.sources else "constant"), f"value {_shown(tensor.data)}"]
        lines += [f"grad  {_shown(grads[tensor], shape=False)}"] if tensor in grads else []
        nodes.append(_Vertex(lines, "#f1f3f5" if tensor.node else "#dcecf7" if tensor.sources else "#ffffff"))
    return nodes, edges


def _operands(tensor: Tensor) -> list[Any]:
    """The inputs of its step, without settings such as an axis. A plain number counts as an input of a ufunc."""
    if tensor.node is None:
        return []
    arithmetic = isinstance(getattr(np, tensor.node.name, None), np.ufunc)
    kinds = (Tensor, np.ndarray, int, float, np.number) if arithmetic else (Tensor, np.ndarray)
    return [arg for arg in tensor.node.args if isinstance(arg, kinds) or on_gpu(arg)]


def _shown(value: Any, shape: bool = True) -> str:
    array = to_numpy(value)
    if array.size <= 4 and array.ndim <= 2:
        return listed(array)
    if array.dtype.kind != "f" or not array.size:
        return f"{array.shape} {array.dtype}"
    with np.errstate(all="ignore"):
        return f"{array.shape} " * shape + f"rms {number(np.sqrt(np.square(array, dtype=np.float64).mean()))}"


def _draw(nodes: list[_Vertex], edges: Edges, layout: GraphLayout, depths: list[float], along: int) -> Figure:
    """Lengths are inches from the top left. `along` is 0 if ranks go from left to right, and 1 if downwards."""
    step = (2 if along == 0 else 1.5) * GAP
    middles = [GAP + sum(depths[:rank]) + rank * step + depth / 2 for rank, depth in enumerate(depths)]
    extents = [(place, node.size[1 - along] / 2) for node, (_, place) in zip(nodes, layout.nodes, strict=True)]
    extents += [(place, 0.0) for chain in layout.edges for _, place in chain]
    low, high = min(p - half for p, half in extents) - GAP, max(p + half for p, half in extents) + GAP

    def point(forward: float, across: float) -> tuple[float, float]:
        return (forward, across - low) if along == 0 else (across - low, forward)

    width, height = point(middles[-1] + depths[-1] / 2 + GAP, high)
    with new_figure(width, height, constrained=False) as figure:
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
        axes.set_axis_off()
        for node, (rank, place) in zip(nodes, layout.nodes, strict=True):
            _box(axes, node, *point(middles[rank], place))
        for i, ((source, target), chain) in enumerate(zip(edges, layout.edges, strict=True)):
            # Operands arrive side by side in their own order, so that a − b can be told from b − a.
            siblings = [j for j, edge in enumerate(edges) if edge[1] == target]
            port = ((siblings.index(i) + 1) / (len(siblings) + 1) - 0.5) * nodes[target].size[1 - along]
            places = [place for _, place in chain[:-1]] + [chain[-1][1] + port]
            stops = [
                [middles[rank] + side * depths[rank] / 2, place]
                for (rank, _), place in zip(chain, places, strict=True)
                for side in (-1, 1)
            ]
            stops[0][0] = middles[chain[0][0]] + nodes[source].size[along] / 2
            stops[-1][0] = middles[chain[-1][0]] - nodes[target].size[along] / 2
            _arrow(axes, [point(*stop) for stop in _smoothed(stops)], along)
    return figure


def _smoothed(stops: list[list[float]]) -> list[tuple[float, float]]:
    """Points along an edge: an S-curve between ranks, with a straight end for the arrowhead."""
    stops[-2][0] -= 0.07
    t = np.linspace(0, 1, 16)
    ease = t * t * (3 - 2 * t)
    parts = (zip(a[0] + (b[0] - a[0]) * t, a[1] + (b[1] - a[1]) * ease, strict=True) for a, b in pairwise(stops))
    return [each for part in parts for each in part]


def _arrow(axes: Axes, points: list[tuple[float, float]], along: int) -> None:
    axes.plot(*zip(*points, strict=True), color=FAINT, lw=1)
    head = np.array([[0, 0], [-0.08, 0.032], [-0.08, -0.032]])[:, :: -1 if along else 1] + points[-1]
    axes.fill(*head.T, color=FAINT, lw=0)


def _box(axes: Axes, node: _Vertex, x: float, y: float) -> None:
    from matplotlib.patches import FancyBboxPatch

    width, height = node.size
    left, top = x - width / 2, y - height / 2
    axes.add_patch(FancyBboxPatch((left, top), width, height, "round,pad=0,rounding_size=0.05", fc=node.fill, ec=FAINT))
    for i, line in enumerate(node.lines):
        look = {"color": colour(1) if i == 2 else INK, "weight": "bold" if i == 0 < len(node.lines) - 1 else "normal"}
        middle = top + PAD / 2 + (i + 0.5) * LINE
        axes.text(left + PAD, middle, escape_label(line, 80), look | FONT)
