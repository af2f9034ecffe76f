"""An ONNX graph in the making, out of the nodes on a tape."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from minigrad.autodiff.graph import FOLLOWED, Node, value
from minigrad.autodiff.recording import OpNode, is_foreign
from minigrad.autodiff.tensor import Tensor, made
from minigrad.backend.arrays import Array, to_numpy
from minigrad.core.trees import leaves
from minigrad.errors import UnsupportedError

OPSET, IR_VERSION = 20, 9

# By the name of an op: `lower(graph, y, *args)` gets the op's first output as an array, and its arguments as they
# were given. It returns, for each output, the name of a value in the graph, or a Tensor made of simpler ops.
LOWERINGS: dict[str, Callable[..., Any]] = {}


def lowers(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Write the ops of these names with the decorated function."""

    def register(lower: Callable[..., Any]) -> Callable[..., Any]:
        LOWERINGS.update(dict.fromkeys(names, lower))
        return lower

    return register


class OnnxNode(NamedTuple):
    operator: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]  # a NumPy dtype stands for ONNX's number for it


class Graph:
    """Nodes and constants, named in the order in which they were made: equal programs give equal names."""

    def __init__(self, paths: dict[int, str], reserved: Iterable[str]) -> None:
        self.nodes: list[OnnxNode] = []
        self.constants: dict[str, Array] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}  # of the ops' first outputs, by name
        self.bytes_seen = 0  # in the outputs of the ops: what following the model took
        self.momenta: dict[int, float] = {}  # of the model's BatchNorms, by the id of the running mean
        self._opened: list[Any] = []  # the ops that are being written as simpler ones
        self._paths = paths  # of the model's own arrays, by id
        self._taken = {*reserved, *paths.values()}
        self._names: dict[Any, str] = {}  # by input Tensor, or by (node, slot)
        self._arrays: dict[int, tuple[Any, str]] = {}  # by id; holding the array keeps its id from being used again

    def node(self, operator: str, *inputs: Any, outputs: int | None = None, **attributes: Any) -> Any:
        """Add a node. An input is a name, a Tensor, a constant or None. Returns a name, or a tuple of `outputs`."""
        given = ["" if item is None else self.name(item) for item in inputs]
        while given and not given[-1]:
            given.pop()
        names = [self._fresh(operator.lower()) for _ in range(outputs or 1)]
        self.nodes.append(OnnxNode(operator, given, names, attributes))
        return names[0] if outputs is None else tuple(names)

    def name(self, x: Any) -> str:
        """The name of a value, after adding all that it takes to compute it."""
        if isinstance(x, str):
            return x
        if isinstance(x, Tensor) and x.node is not None:
            for node in _nodes_behind(x, self._names):
                self._lower(node)
            if (x.node, x.slot) not in self._names:  # a result that the op saves for its backward, and ONNX's does not
                self._names[x.node, x.slot] = self.name(_through_reference(x.node)[x.slot])  # type: ignore[arg-type]
            return self._names[x.node, x.slot]
        if isinstance(x, Tensor) and x in self._names:
            return self._names[x]
        array = value(x)
        if not hasattr(array, "dtype") or not array.ndim or id(array) not in self._arrays:
            name = self._paths.get(id(array)) or self._fresh("constant")
            self.constants[name] = to_numpy(array)
            self._arrays[id(array)] = array, name
        return self._arrays[id(array)][1]

    def cast(self, x: Any, dtype: DTypeLike) -> Any:
        """An input for `node` with this dtype."""
        if getattr(x, "dtype", None) is not None and x.dtype == dtype:
            return x
        if isinstance(x, Tensor) and x.sources:
            return self.node("Cast", x, to=np.dtype(dtype))
        return to_numpy(value(x)).astype(dtype)

    def tensor(self, name: str, data: Array) -> Tensor:
        """A Tensor that stands for a value in the graph, so that NumPy code can go on from it."""
        tensor = made(data, FOLLOWED)
        self._names[tensor] = name
        return tensor

    def reshape(self, x: Any, shape: Iterable[int]) -> str:
        """Add a Reshape. To ONNX, a 0 would mean the size that the input has there."""
        sizes = int64(shape)
        return self.node("Reshape", x, sizes, **({} if sizes.all() else {"allowzero": 1}))

    def finish(self, outputs: dict[str, Any]) -> None:
        """End with one node for each output, which gives it its name, and let go of the tape."""
        sources = {name: self.name(x) for name, x in outputs.items()}
        self.nodes += [OnnxNode("Identity", [source], [name], {}) for name, source in sources.items()]
        self._names.clear()
        self._arrays.clear()

    def _fresh(self, stem: str) -> str:
        name = f"{stem}_{len(self._taken)}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _lower(self, node: Any) -> None:
        """An op that ONNX has no operator for is written as the simpler ops that its reference runs."""
        y = value(leaves(node.y)[0])
        self.bytes_seen += y.nbytes
        if not isinstance(node, OpNode):  # a module inside a gradient that the model takes: its ops were recorded too
            results = leaves(node.y)
        elif node.name in LOWERINGS and not is_foreign(node.maker):
            results = LOWERINGS[node.name](self, y, *node.args)
        elif node.maker in self._opened:
            user = "" if self._opened[0] is node.maker else f", which {self._opened[0].name!r} uses"
            raise UnsupportedError(f"ONNX has no operator for {node.name}{user}.")
        else:
            results = _through_reference(node)
        self._opened.append(node.maker)
        for slot, result in enumerate(results if isinstance(results, tuple | list) else [results]):
            if result is not None:
                self._names[node, slot] = self.name(result)
        if (node, 0) in self._names:
            self.shapes[self._names[node, 0]] = y.shape
        self._opened.pop()


def _through_reference(node: OpNode) -> Any:
    try:
        return node.maker.reference(*node.args)
    except Exception as error:  # code that cannot take Tensors may fail in any way
        raise UnsupportedError(
            f"ONNX has no operator for {node.name}, and the forward of {node.name!r} cannot run on Tensors. {error}"
        ) from error


def _nodes_behind(x: Tensor, done: dict[Any, str]) -> list[Node]:
    """The nodes that `x` needs and the graph lacks, oldest first."""
    found: set[Node] = set()
    stack = [x]
    while stack:
        tensor = stack.pop()
        if tensor.node is not None and tensor.node not in found and (tensor.node, 0) not in done:
            found.add(tensor.node)
            stack.extend(tensor.parents)
    return sorted(found, key=lambda node: node.time)


def int64(values: Any) -> Array:
    """Sizes, axes or positions as ONNX takes them."""
    return np.array(list(values), np.int64)
