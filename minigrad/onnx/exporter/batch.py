"""One graph for every batch size, out of the graphs that a model gave at several.

`x.shape` is a tuple of Python numbers, so a tape cannot see what a model does with the batch size. But the graphs show
it: they must have the same nodes, and each constant that differs must follow a simple rule in the batch size. The rule
is fitted to some of the sizes and checked on all, and then nodes compute the constant. Anything else is refused.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from minigrad.backend.arrays import Array
from minigrad.errors import UnsupportedError
from minigrad.onnx.exporter.graph import Graph, OnnxNode, int64

_ADVICE = "Write it for a whole batch at once and without `.data`, or pass batch_axes=None to fix the batch size."


def check_same_nodes(first: Graph, other: Graph, sizes: tuple[int, int]) -> None:
    """Refuse a model whose Python code takes another path at another batch size."""
    if first.nodes != other.nodes:
        raise UnsupportedError(
            f"It takes other steps for a batch of {sizes[0]} than for one of {sizes[1]}, as a loop over the rows "
            f"or an `if` on their number does. {_ADVICE}"
        )


def generalize(graphs: Sequence[Graph], sizes: Sequence[int], batch_input: tuple[str, int] | None) -> Graph:
    """The first graph, with nodes in place of the constants that follow the batch size.

    `batch_input` is the name of an input and its batch axis, or None if the sizes are fixed.
    """
    graph = graphs[0]
    nodes, graph.nodes = graph.nodes, []
    rules, computed = _Rules(graph, np.array(sizes), batch_input), {}
    for name in list(graph.constants):
        values = [other.constants[name] for other in graphs]
        if all(array is values[0] or np.array_equal(array, values[0], equal_nan=True) for array in values):
            continue
        users = [node for node in nodes if name in node.inputs]
        if batch_input is not None and rules.leave_to_reshape(name, values, users):
            continue
        computed[name] = None if batch_input is None else rules.compute(values)
        if computed[name] is None:
            raise UnsupportedError(
                f"A value that goes into {users[0].operator} is computed off the tape, from the input, by chance, "
                f"or from the batch size by no simple rule. {_ADVICE}"
            )
        del graph.constants[name]
    graph.nodes += [node._replace(inputs=[computed.get(name) or name for name in node.inputs]) for node in nodes]
    return graph


class _Rules:
    """The ways in which a constant may follow the batch size B. `values` holds it for each of the sizes."""

    def __init__(self, graph: Graph, sizes: Array, batch_input: Any) -> None:
        self.graph, self.sizes, self.batch_input = graph, sizes, batch_input

    @cached_property
    def batch(self) -> str:
        """B, as a number in the graph."""
        name, axis = self.batch_input
        return self.graph.node("Gather", self.graph.node("Shape", name), np.int64(axis))

    def leave_to_reshape(self, name: str, values: list[Array], users: list[OnnxNode]) -> bool:
        """Where only one size of a Reshape changes, −1 says it all."""
        if any(node.operator != "Reshape" or node.inputs[1] != name or node.attributes for node in users):
            return False
        if len({len(shape) for shape in values}) > 1:
            raise UnsupportedError("It makes fewer axes at some batch sizes. Give `squeeze` the axis to remove.")
        changes = np.ptp(values, axis=0) > 0
        if changes.sum() == 1:
            self.graph.constants[name] = np.where(changes, -1, values[0])
        return bool(changes.sum() == 1)

    def compute(self, values: list[Array]) -> str | None:
        """Add the nodes that compute the constant, if it follows a rule."""
        if len({(array.ndim, array.dtype) for array in values}) > 1:
            return None
        if len({array.shape for array in values}) > 1:
            return self._stretched(values)
        if values[0].dtype.kind == "f":
            return self._power_law(np.array(values)) or self._line(np.array(values))
        return self._polynomial(np.array(values)) if values[0].dtype.kind in "iu" else None

    def _polynomial(self, values: Array) -> str | None:
        """Whole numbers a · B² + b · B + c: sizes, and places along the batch axis."""
        flat = values.reshape(len(values), -1).astype(np.int64)
        changes = flat - flat[0]  # exact even for the huge numbers that stand for the end of an axis
        fitted = np.rint(np.polyfit(self.sizes, changes.astype(float), 2)).astype(np.int64)
        if not np.array_equal(np.vander(self.sizes, 3) @ fitted, changes):
            return None
        node = self.graph.node
        a, b, c = (row.reshape(values.shape[1:]) for row in (fitted[0], fitted[1], fitted[2] + flat[0]))
        slope = node("Add", node("Mul", a, self.batch), b) if a.any() else b
        result = node("Add", node("Mul", slope, self.batch), c)
        return result if values.dtype == np.int64 else node("Cast", result, to=values.dtype)

    def _power_law(self, values: Array) -> str | None:
        """c · Bᵖ, for p a multiple of ½: a division by B, or by its root."""
        sizes = self.sizes.reshape(-1, *[1] * (values.ndim - 1))
        for power in (1, -1, 0.5, -0.5, 2, -2):
            factors = values / sizes ** float(power)
            if np.allclose(factors, factors[0], rtol=1e-6, atol=0):
                raised = self.graph.node("Pow", self._as(values.dtype), values.dtype.type(power))
                return self.graph.node("Mul", raised, factors[0].astype(values.dtype))
        return None

    def _line(self, values: Array) -> str | None:
        """b · B + c, such as the B − 1 of a sample variance."""
        first, last = self.sizes.argmin(), self.sizes.argmax()
        slope = (values[last].astype(float) - values[first]) / (self.sizes[last] - self.sizes[first])
        start = values[first] - slope * self.sizes[first]
        if not np.allclose(np.multiply.outer(self.sizes, slope) + start, values, rtol=1e-6, atol=0):
            return None
        scaled = self.graph.node("Mul", self._as(values.dtype), slope.astype(values.dtype))
        return self.graph.node("Add", scaled, start.astype(values.dtype))

    def _as(self, dtype: np.dtype[Any]) -> str:
        return self.graph.node("Cast", self.batch, to=dtype)

    def _stretched(self, values: list[Array]) -> str | None:
        """An array whose shape follows B, and that repeats or counts along those axes: np.zeros, np.arange."""
        shapes = np.array([array.shape for array in values])
        axes = np.flatnonzero(np.ptp(shapes, axis=0))
        largest = max(values, key=np.size)
        start = largest[tuple(slice(1 if axis in axes else None) for axis in range(largest.ndim))].copy()
        if start.size and all((array == start).all() for array in values):
            shape = self._polynomial(shapes)
            return shape and self.graph.node("Expand", start, shape)
        if len(axes) > 1 or largest.shape[axes[0]] < 3 or largest.dtype == bool:
            return None
        along = [-1 if axis == axes[0] else 1 for axis in range(largest.ndim)]
        step = largest.take([1], axes[0]) - start
        counts = (np.arange(array.shape[axes[0]]).reshape(along).astype(array.dtype) for array in values)
        length = self._polynomial(shapes[:, axes[0]])
        if length is None or not all(map(np.array_equal, values, (start + step * count for count in counts))):
            return None
        node = self.graph.node
        count = node("Reshape", node("Range", np.int64(0), length, np.int64(1)), int64(along))
        return node("Add", node("Mul", node("Cast", count, to=start.dtype), step), start)
