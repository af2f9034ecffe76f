"""Computing constants at import, by running the very source that the model would have run."""

from typing import Any

import numpy as np

from minigrad.backend.choice import use_backend
from minigrad.errors import UnsupportedError
from minigrad.onnx.importer import limits, registry
from minigrad.onnx.importer.graph import Graph, Operation, Value
from minigrad.onnx.importer.source import libraries
from minigrad.onnx.importer.writer import Writer

# These read their float inputs as settings, or only for the dtype or shape, so that no training is lost.
NEVER_LEARN = {"DequantizeLinear", "QuantizeLinear", "Shape", "Size", "EyeLike", "Range"}


class ConstantFolder:
    """Folds nodes, and keeps count of the memory that their results take."""

    def __init__(self, model: str) -> None:
        self.model, self.spent = model, 0

    def fold(self, node: Operation) -> bool:
        """Make the node's outputs constants, if its inputs are constants that nobody will train."""
        inputs = list(filter(None, node.inputs))
        if node.op == "Size" and inputs[0].size is not None and node.outputs[0] is not None:
            return bool(node.outputs[0].hold(np.array(inputs[0].size, np.int64)))
        numbers = inputs[:1] if node.op == "CastLike" else inputs
        if any(value.read is None or (value.learned and node.op not in NEVER_LEARN) for value in numbers):
            return False
        return self.compute(node)

    def compute(self, node: Operation) -> bool:
        """Run a node whose inputs are constants. Its size must be known beforehand, for it may be anything."""
        generator, outputs = registry.find(node), list(filter(None, node.outputs))
        if generator is None or not generator.foldable or any(v.size is None or v.containers for v in outputs):
            return False
        writer = _FoldingWriter(Graph([], [node], outputs))
        writer.node(node)
        if writer.problems or node.types_guessed:
            return False
        self.spent += sum((value.size or 0) * value.dtype.itemsize for value in outputs)
        if self.spent > limits.MOST_FOLDED_BYTES:
            raise UnsupportedError(f"{self.model} computes more than 1 GiB of constants, at {node.label}.")
        try:
            with use_backend("numpy"), np.errstate(all="ignore"):
                exec("\n".join(writer.lines), writer.namespace)
        except (ArithmeticError, IndexError, TypeError, ValueError) as error:
            node.problem = f"fails on its constant inputs: {error}"
            return False
        for value in outputs:
            value.hold(np.asarray(writer.namespace[writer.variables[value]])).computed = True
            value.fixed = any(source.fixed for source in filter(None, node.inputs))
        return True


class _FoldingWriter(Writer):
    """Hands constants to the source as variables, so that it needs no model."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.namespace: dict[str, Any] = dict(libraries())

    def array(self, value: Value, dtype: Any = None, on_host: bool = False, fixed: bool = False) -> str:
        name = self.names.take("constant")
        self.namespace[name] = value.array().astype(dtype, copy=False)
        return name
