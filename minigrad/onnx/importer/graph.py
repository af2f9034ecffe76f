"""The form in which a model is simplified: values, the nodes that compute them, and graphs of nodes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from minigrad.backend.arrays import Array

Shape: TypeAlias = tuple[int | None, ...]  # None for an axis whose size is known only when the model runs


class Formula(NamedTuple):
    """A whole number that follows from the sizes of values, such as `{}.shape[1] * 2`."""

    template: str
    values: tuple[Value, ...]  # one for each {} of the template
    natural: bool = True  # never negative


@dataclass(eq=False)
class Value:
    """An edge of the graph, with all that is known of it before the model runs."""

    name: str
    dtype: Any = None
    shape: Shape | None = None
    containers: tuple[str, ...] = ()  # "optional" and "sequence", outermost first; empty for a plain tensor
    read: Callable[[], Array] | None = None  # a constant's numbers, which stay in the file until they are asked for
    read_rows: Callable[[int, int], Array] | None = None  # the same from one row to another, where the file allows it
    computed: bool = False  # a constant that was folded from others
    learned: bool = False  # a constant that becomes a Parameter, and is therefore never folded into others
    fixed: bool = False  # the user asked that it never learns, so no layer may hold it
    sizes: tuple[int | Formula, ...] | None = None  # the items of a result of shape arithmetic
    producer: Operation | None = None
    axes: tuple[Value, ...] = ()  # of an input of the model: its sizes, each with a name of its own

    @property
    def size(self) -> int | None:
        """How many numbers it holds, where that is known."""
        known = [size for size in self.shape or () if size is not None]
        return math.prod(known) if self.shape is not None and len(known) == len(self.shape) else None

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    def array(self) -> Array:
        """A constant's numbers."""
        assert self.read is not None
        return self.read()

    def is_zeros_or_ones(self) -> bool:
        """Whether it is a vector of zeros or ones: how biases and norms start, and what exporters store only once."""
        return self.rank == 1 and np.unique(self.array()).tolist() in ([0], [1])

    def assume(self, other: Value, shape: Shape | None) -> Value:
        """Take the type of another value, with this shape."""
        self.dtype, self.containers, self.shape = other.dtype, other.containers, shape
        return self

    def hold(self, array: Array) -> Value:
        """Become this constant."""
        self.dtype, self.shape, self.read, self.producer = array.dtype, array.shape, lambda: array, None
        return self


@dataclass(eq=False)
class Operation:
    """One use of an operator. An input or an output that is left out is None."""

    op: str
    name: str
    inputs: list[Value | None]
    outputs: list[Value | None]
    attributes: dict[str, Any] = field(default_factory=dict)  # those that the file gives
    defaults: dict[str, Any] = field(default_factory=dict)  # the operator's own, in the model's opset
    domain: str = ""
    opset: int = 0
    scope: str = ""  # the dotted path of the module that it was exported from
    problem: str = ""  # why it cannot be imported; said only if the node turns out to be needed
    types_guessed: bool = False  # it follows an unsupported node, so the types of its inputs are guesses

    @property
    def label(self) -> str:
        """How a message names it."""
        op = f"{self.domain}.{self.op}" if self.domain else self.op
        return f"{op if op.isprintable() else repr(op)} (node {self.name!r})"

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, self.defaults.get(name, default))

    def subgraphs(self) -> list[Graph]:
        return [item for item in self.attributes.values() if isinstance(item, Graph)]

    def needs(self) -> Iterator[Value]:
        """Every value that it reads, those that its subgraphs read included."""
        yield from with_sources(self.inputs)
        for graph in self.subgraphs():
            yield from graph.needs()


@dataclass(eq=False)
class Graph:
    """Nodes in an order in which they can run."""

    inputs: list[Value]
    nodes: list[Operation]
    outputs: list[Value]

    def needs(self) -> Iterator[Value]:
        for node in self.nodes:
            yield from node.needs()
        yield from with_sources(self.outputs)

    def walk(self) -> Iterator[Operation]:
        """Every node, those of subgraphs included."""
        for node in self.nodes:
            yield node
            for graph in node.subgraphs():
                yield from graph.walk()

    def users(self) -> defaultdict[Value, list[Operation | None]]:
        """Who reads each value's numbers, once for each time. None stands for a graph that returns it."""
        found: defaultdict[Value, list[Operation | None]] = defaultdict(list)
        graphs = [self]
        for node in self.walk():
            graphs += node.subgraphs()
            for value in filter(None, node.inputs):
                found[value].append(node)
        for value in (value for graph in graphs for value in graph.outputs):
            found[value].append(None)
        return found

    def drop_dead_nodes(self) -> None:
        """Keep only the nodes that the graph's outputs depend on."""
        live, kept = set(with_sources(self.outputs)), []
        for node in reversed(self.nodes):
            if live.intersection(node.outputs):
                for graph in node.subgraphs():
                    graph.drop_dead_nodes()
                live.update(node.needs())
                kept.append(node)
        self.nodes = kept[::-1]


def with_sources(values: list[Value | None] | list[Value]) -> Iterator[Value]:
    """The values that are there, and those whose sizes they are made of."""
    for value in filter(None, values):
        yield value
        for item in value.sizes or ():
            if isinstance(item, Formula):
                yield from item.values


def is_float(dtype: Any) -> bool:
    """Whether a dtype is one that can be trained. ml_dtypes gives bfloat16 no kind of its own."""
    return dtype is not None and np.dtype(dtype).name in ("float16", "bfloat16", "float32", "float64")


def is_native(dtype: Any) -> bool:
    """Whether NumPy has this dtype without ml_dtypes."""
    return np.dtype(dtype).type.__module__ == "numpy"


def is_half(dtype: Any) -> bool:
    return is_float(dtype) and np.dtype(dtype).itemsize == 2
