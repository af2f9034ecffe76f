"""One graph for every batch size and length, out of the graphs that a model gave at several.

`x.shape` is a tuple of Python numbers, so a tape cannot see what a model does with a size. But the graphs show it: they
must have the same nodes, and each constant that differs must follow a simple rule in the free sizes. The rule is fitted
to some of the graphs and checked on all, and then nodes compute the constant. Anything else is refused.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import combinations_with_replacement
from typing import NamedTuple, TypeAlias

import numpy as np

from minigrad.backend.arrays import Array
from minigrad.errors import UnsupportedError
from minigrad.onnx.exporter.graph import Graph, OnnxNode, int64

BATCH = "batch"


class Size(NamedTuple):
    """One axis of a value in the graph, and how long it was in each of the graphs."""

    value: str
    axis: int
    seen: tuple[int, ...]


Term: TypeAlias = tuple[Size, ...]  # a product


def _advice(names: Sequence[str]) -> str:
    if set(names) <= {BATCH}:
        return "Write it for a whole batch at once and without `.data`, or pass batch_axes=None to fix the batch size."
    return "Write it without `.data` and without a loop, with functional.positions for np.arange, or fix that size."


def check_same_nodes(first: Graph, other: Graph, own: dict[str, int], sizes: dict[str, int]) -> None:
    """Refuse a model whose Python code takes another path at other sizes."""
    if first.nodes != other.nodes:
        names = [name for name in own if own[name] != sizes[name]]
        before = " and ".join(f"a {name} of {own[name]}" for name in names)
        after = " and ".join(f"one of {sizes[name]}" for name in names)
        raise UnsupportedError(
            f"It takes other steps for {before or 'one input'} than for {after or 'another'}, as a loop over the rows "
            f"or an `if` on their number does. {_advice(names)}"
        )


def generalize(graphs: Sequence[Graph], free: dict[str, Size]) -> Graph:
    """The first graph, with nodes in place of the constants that follow the free sizes."""
    graph = graphs[0]
    nodes, graph.nodes = graph.nodes, []
    rules, computed = _Rules(graph, list(free.values())), {}
    for node in nodes:
        for name in node.inputs:
            if name not in graph.constants:
                continue
            values = [other.constants[name] for other in graphs]
            if all(array is values[0] or np.array_equal(array, values[0], equal_nan=True) for array in values):
                continue
            if free and _leave_to_reshape(name, values, nodes):
                for other in graphs:
                    other.constants[name] = np.where(np.ptp(values, axis=0) > 0, -1, values[0])
                continue
            computed[name] = rules.compute(values) if free else None
            if computed[name] is None:
                sizes = " or ".join(f"the {name} size" for name in free or [BATCH])
                raise UnsupportedError(
                    f"A value that goes into {node.operator} is computed off the tape, from the input, by chance, "
                    f"or from {sizes} by no simple rule. {_advice(list(free))}"
                )
            del graph.constants[name]
        graph.nodes.append(node._replace(inputs=[computed.get(name) or name for name in node.inputs]))
        for name in node.outputs:
            shapes = [other.shapes.get(name, ()) for other in graphs]
            for axis, seen in enumerate(zip(*shapes, strict=False)):
                rules.derived[seen] = Size(name, axis, seen)
    return graph


def _leave_to_reshape(name: str, values: list[Array], nodes: list[OnnxNode]) -> bool:
    """Where only one size of a Reshape changes, −1 says it all."""
    users = (node for node in nodes if name in node.inputs)
    if any(node.operator != "Reshape" or node.inputs[1] != name or node.attributes for node in users):
        return False
    if len({len(shape) for shape in values}) > 1:
        raise UnsupportedError("It makes fewer axes at some batch sizes. Give `squeeze` the axis to remove.")
    return bool(np.count_nonzero(np.ptp(values, axis=0)) == 1)


class _Rules:
    """The ways in which a constant may follow the free sizes, such as B and T. `values` holds it for each graph."""

    def __init__(self, graph: Graph, free: list[Size]) -> None:
        self.graph, self.node, self.free = graph, graph.node, free
        self.derived: dict[tuple[int, ...], Size] = {}  # of the values so far, such as the length after a stride
        self._names: dict[Term, str] = {}

    def compute(self, values: list[Array]) -> str | None:
        """Add the nodes that compute the constant, if it follows a rule."""
        if len({(array.ndim, array.dtype) for array in values}) > 1:
            return None
        if len({array.shape for array in values}) > 1:
            return self._stretched(values)
        stacked = np.array(values)
        if stacked.dtype.kind == "f":
            terms = [*((size,) for size in self.free), tuple(self.free)]
            return next(filter(None, (self._power_law(stacked, t) or self._line(stacked, t) for t in terms)), None)
        return self._polynomial(stacked) if stacked.dtype.kind in "iu" else None

    def _name(self, term: Term) -> str:
        """A product of sizes, as a number in the graph."""
        if term not in self._names:
            value, axis, _ = term[0]
            if len(term) > 1:
                self._names[term] = self.node("Mul", self._name(term[:1]), self._name(term[1:]))
            else:
                self._names[term] = self.node("Gather", self.node("Shape", value), np.int64(axis))
        return self._names[term]

    def _bases(self) -> Iterator[list[Term]]:
        yield [term for degree in (1, 2) for term in combinations_with_replacement(self.free, degree)]
        for size in self.derived.values():
            if len(set(size.seen)) > 2:
                yield from ([(size, *other)] for other in [(), *((free,) for free in self.free)])

    def _polynomial(self, values: Array) -> str | None:
        """Whole numbers such as a · B · T + b · T + c: sizes, and places along an axis."""
        flat = values.reshape(len(values), -1).astype(np.int64)
        changes = flat - flat[0]  # exact even for the huge numbers that stand for the end of an axis
        left, constant, summands = changes.any(0), flat[0].copy(), []
        for terms in self._bases():
            seen = np.array([_seen(term) for term in terms]).T
            fitted = np.rint(np.linalg.lstsq(seen - seen[0], changes, rcond=None)[0]).astype(np.int64)
            fits = left & ((seen - seen[0]) @ fitted == changes).all(0)
            constant -= seen[0] @ (fitted * fits)
            summands += [(term, row) for term, row in zip(terms, fitted * fits, strict=True) if row.any()]
            if not (left := left & ~fits).any():
                products = [self.node("Mul", row.reshape(values.shape[1:]), self._name(t)) for t, row in summands]
                total = reduce(lambda a, b: self.node("Add", b, a), products, constant.reshape(values.shape[1:]))
                return self.graph.name(total) if values.dtype == np.int64 else self.node("Cast", total, to=values.dtype)
        return None

    def _power_law(self, values: Array, term: Term) -> str | None:
        """c · Bᵖ, for p a multiple of ½: a division by B, or by its root."""
        sizes = _seen(term).reshape(-1, *[1] * (values.ndim - 1))
        for power in (1, -1, 0.5, -0.5, 2, -2):
            factors = values / sizes ** float(power)
            if np.allclose(factors, factors[0], rtol=1e-6, atol=0):
                size = self.node("Cast", self._name(term), to=values.dtype)
                return self.node(
                    "Mul", self.node("Pow", size, values.dtype.type(power)), factors[0].astype(values.dtype)
                )
        return None

    def _line(self, values: Array, term: Term) -> str | None:
        """b · B + c, such as the B − 1 of a sample variance."""
        sizes = _seen(term)
        first, last = sizes.argmin(), sizes.argmax()
        slope = (values[last].astype(float) - values[first]) / (sizes[last] - sizes[first])
        start = values[first] - slope * sizes[first]
        if not np.allclose(np.multiply.outer(sizes, slope) + start, values, rtol=1e-6, atol=0):
            return None
        scaled = self.node("Mul", self.node("Cast", self._name(term), to=values.dtype), slope.astype(values.dtype))
        return self.node("Add", scaled, start.astype(values.dtype))

    def _stretched(self, values: list[Array]) -> str | None:
        """An array whose shape follows the sizes. Along those axes it repeats, counts, or is a band of diagonals."""
        shapes = np.array([array.shape for array in values])
        changing, varying = np.flatnonzero(np.ptp(shapes, axis=0)), []
        for axis in changing:
            if all((array == array[(slice(None),) * axis + (slice(1),)]).all() for array in values):
                values = [array[(slice(None),) * axis + (slice(1),)] for array in values]
            else:
                varying.append(int(axis))
        largest = max(values, key=np.size)
        if not varying:
            pattern = (
                self.graph.name(largest.copy()) if largest.size and all((a == largest).all() for a in values) else None
            )
        elif len(varying) == 1:
            pattern = self._counting(values, largest, *varying)
        else:
            pattern = self._banded(values, largest, *varying) if len(varying) == 2 else None
        if pattern is None or len(varying) == len(changing):
            return pattern
        shape = self._polynomial(shapes)
        return shape and self.node("Expand", pattern, shape)

    def _places(self, values: list[Array], axis: int) -> str | None:
        """0, 1, 2, ... along one axis."""
        length = self._polynomial(np.array([array.shape[axis] for array in values]))
        along = int64(-1 if each == axis else 1 for each in range(values[0].ndim))
        return length and self.node("Reshape", self.node("Range", np.int64(0), length, np.int64(1)), along)

    def _counting(self, values: list[Array], largest: Array, axis: int) -> str | None:
        """start + step · i, as np.arange makes."""
        if largest.shape[axis] < 3 or largest.dtype == bool:
            return None
        start = largest.take([0], axis)
        step = largest.take([1], axis) - start
        if not all(np.array_equal(a, start + step * _count(a, axis).astype(a.dtype)) for a in values):
            return None
        count = self._places(values, axis)
        return count and self.node("Add", self.node("Mul", self.node("Cast", count, to=start.dtype), step), start)

    def _banded(self, values: list[Array], largest: Array, down: int, across: int) -> str | None:
        """A function of column − row that changes only near the diagonal, as np.tri and a sliding window are."""
        rows, columns = largest.shape[down], largest.shape[across]
        if largest.size != rows * columns:
            return None
        square = largest.reshape(rows, columns)
        diagonals = np.concatenate([square[:0:-1, 0], square[0]])
        steps = np.flatnonzero(diagonals[1:] != diagonals[:-1])
        if not len(steps):
            return None
        table, low, high = diagonals[steps[0] : steps[-1] + 2], steps[0] - rows + 1, steps[-1] - rows + 2
        if low < -rows / 2 or high > columns / 2:  # it may go on changing beyond what was seen
            return None
        if not all(
            np.array_equal(a, table[(_count(a, across) - _count(a, down)).clip(low, high) - low]) for a in values
        ):
            return None
        row, column = self._places(values, down), self._places(values, across)
        if row is None or column is None:
            return None
        distance = self.node("Clip", self.node("Sub", column, row), np.int64(low), np.int64(high))
        return self.node("Gather", table, self.node("Sub", distance, np.int64(low)))


def _seen(term: Term) -> Array:
    return np.prod([size.seen for size in term], axis=0)


def _count(array: Array, axis: int) -> Array:
    return np.indices(array.shape, sparse=True)[axis]
