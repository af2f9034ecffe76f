"""Checks on how a model is put together, made before any of it is built."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence

import onnx

from minigrad.errors import UnsupportedError
from minigrad.onnx.importer import limits
from minigrad.onnx.importer.reading import ModelFile

Functions = dict[tuple[str, str, str], onnx.FunctionProto]  # by domain, name and overload


def check_depth(file: ModelFile, depth: int) -> None:
    if depth > limits.MOST_NESTING:
        raise UnsupportedError(f"{file.name} nests subgraphs and functions more than {limits.MOST_NESTING} deep.")


def check_count(file: ModelFile, nodes: int) -> None:
    if nodes > limits.MOST_NODES:
        raise UnsupportedError(f"{file.name} has more than {limits.MOST_NODES:,} nodes once its functions are inlined.")


def check_expansion(file: ModelFile, functions: Functions) -> None:
    """Refuse functions that call themselves, or whose calls multiply past the limit, without inlining one."""
    counts: dict[tuple[str, str, str], int | None] = {}

    def count(nodes: Sequence[onnx.NodeProto], depth: int) -> int:
        check_depth(file, depth)
        total = len(nodes)
        for node in nodes:
            total += sum(count(graph.node, depth + 1) for graph in _subgraphs(node))
            if (key := (node.domain, node.op_type, node.overload)) in functions:
                if key not in counts:
                    counts[key] = None
                    counts[key] = count(functions[key].node, depth + 1)
                if (inner := counts[key]) is None:
                    raise file.damaged(f"the function {node.op_type!r} calls itself")
                total += inner
        return total

    check_count(file, count(file.model.graph.node, 0))


def in_order(nodes: Sequence[onnx.NodeProto], file: ModelFile) -> list[onnx.NodeProto]:
    """The nodes with each after those that it reads from, and otherwise as they are given."""
    makers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.output):
            if makers.setdefault(name, position) != position:
                raise file.damaged(f"two nodes give the value {name!r}")
    waits_for = [{makers[name] for name in _reads(node) if name in makers} for node in nodes]
    followers = defaultdict(list)
    for position, earlier in enumerate(waits_for):
        for maker in earlier:
            followers[maker].append(position)
    ready, order = [position for position, earlier in enumerate(waits_for) if not earlier], []
    while ready:
        order.append(done := heapq.heappop(ready))
        for position in followers[done]:
            waits_for[position].remove(done)
            if not waits_for[position]:
                heapq.heappush(ready, position)
    if stuck := [node.name or node.op_type for node, earlier in zip(nodes, waits_for, strict=True) if earlier]:
        raise file.damaged(f"it has a cycle, among the nodes {', '.join(map(repr, stuck[:5]))}")
    return [nodes[position] for position in order]


def _subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def _reads(node: onnx.NodeProto) -> set[str]:
    """The names that a node takes from its own graph or an outer one."""
    names = set(node.input)
    for graph in _subgraphs(node):
        own = {item.name for item in [*graph.input, *graph.initializer]}
        own.update(name for inner in graph.node for name in inner.output)
        names |= {item.name for item in graph.output}.union(*map(_reads, graph.node)) - own
    return names
