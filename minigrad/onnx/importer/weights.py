"""Weights that the graph only rearranges before a layer reads them.

Folding in general would cut a weight off from training, or make two parameters of one. But where a rearrangement is
a weight's only use, its result can be the parameter instead.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from minigrad.onnx.importer import registry
from minigrad.onnx.importer.folding import ConstantFolder
from minigrad.onnx.importer.graph import Graph, Operation, Value, is_float

VIEWS = ("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Cast")
PIECES = ("Slice", "Concat", *VIEWS)
MOST_PIECES = 64


def rearrange(graph: Graph, model: str) -> None:
    users, folder = graph.users(), ConstantFolder(model)
    for node in filter(registry.is_built_in, graph.walk()):
        if node.op in VIEWS:
            _view(node, users)
        elif node.op in ("LSTM", "GRU", "RNN"):
            for value in filter(None, node.inputs[1:4]):
                _reorder_gates(value, users, folder)
    _drop_folded(graph)


def _view(node: Operation, users: Mapping[Value, Sequence[Operation | None]]) -> None:
    weight, output = node.inputs[0], node.outputs[0]
    if weight is None or output is None or not weight.learned or len(users[weight]) > 1:
        return
    if output.size == weight.size and is_float(output.dtype) and (read := weight.read) is not None:
        shape, dtype = tuple(size or 0 for size in output.shape or ()), output.dtype
        if node.op == "Transpose":
            output.read = lambda: np.transpose(read(), node.attribute("perm"))
        else:
            output.read = lambda: read().reshape(shape).astype(dtype, copy=False)
        output.name, output.learned, output.producer = weight.name, True, None


def _reorder_gates(value: Value, users: Mapping[Value, Sequence[Operation | None]], folder: ConstantFolder) -> None:
    """PyTorch cuts a recurrent weight into its gates, and joins them in ONNX's order."""
    nodes: list[Operation] = []
    sources: list[Value] = []

    def collect(piece: Value, depth: int) -> bool:
        node = piece.producer
        if piece.read is not None or node in nodes:
            sources.extend([piece] if piece.learned else [])
            return not piece.fixed
        if node is None or node.op not in PIECES or not registry.is_built_in(node) or depth + len(nodes) > MOST_PIECES:
            return False
        constant = all(collect(source, depth + 1) for source in filter(None, node.inputs))
        nodes.append(node)
        return constant

    if not collect(value, 0) or not nodes or not sources:
        return
    inner = [*sources, *(output for node in nodes[:-1] for output in filter(None, node.outputs))]
    private = all(user in nodes for piece in inner for user in users[piece])
    if private and value.size == sum(source.size or 0 for source in set(sources)) and all(map(folder.compute, nodes)):
        value.name, value.learned = sources[0].name, True


def _drop_folded(graph: Graph) -> None:
    graph.nodes = [node for node in graph.nodes if not any(value and value.read for value in node.outputs)]
    for node in graph.nodes:
        for subgraph in node.subgraphs():
            _drop_folded(subgraph)
