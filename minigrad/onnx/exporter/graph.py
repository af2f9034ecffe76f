"""An ONNX graph in the making, out of the steps on a tape."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from minigrad.autodiff.tensor import FOLLOWED, Step, Tensor, made, value
from minigrad.backend.arrays import Array, to_numpy
from minigrad.errors import MinigradError, UnsupportedError

OPSET, IR_VERSION = 20, 9

# By the name of a pair: `lower(graph, y, *args)` gets one of the step's outputs as an array, and its arguments as they
# were given. It returns, for each output, the name of a value in the graph, or a Tensor made of simpler steps.
LOWERINGS: dict[str, Callable[..., Any]] = {}


def lowers(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Write the steps of these names with the decorated function."""

    def register(lower: Callable[..., Any]) -> Callable[..., Any]:
        LOWERINGS.update(dict.fromkeys(names, lower))
        return lower

    return register


class Node(NamedTuple):
    operator: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]  # a NumPy dtype stands for ONNX's number for it


class Graph:
    """Nodes and constants, named in the order in which they were made: equal programs give equal names."""

    def __init__(self, paths: dict[int, str], reserved: Iterable[str]) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[str, Array] = {}
        self.bytes_seen = 0  # in the outputs of the steps: what following the model took
        self._paths = paths  # of the model's own arrays, by id
        self._taken = {*reserved, *paths.values()}
        self._names: dict[Any, str] = {}  # by input Tensor, or by (step, slot)
        self._arrays: dict[int, tuple[Any, str]] = {}  # by id; holding the array keeps its id from being used again

    def node(self, operator: str, *inputs: Any, outputs: int | None = None, **attributes: Any) -> Any:
        """Add a node. An input is a name, a Tensor, a constant or None. Returns a name, or a tuple of `outputs`."""
        given = ["" if item is None else self.name(item) for item in inputs]
        while given and not given[-1]:
            given.pop()
        names = [self._fresh(operator.lower()) for _ in range(outputs or 1)]
        self.nodes.append(Node(operator, given, names, attributes))
        return names[0] if outputs is None else tuple(names)

    def name(self, x: Any) -> str:
        """The name of a value, after adding all that it takes to compute it."""
        if isinstance(x, str):
            return x
        if isinstance(x, Tensor) and x.step is not None:
            for step, y in _steps_behind(x, self._names):
                self._lower(step, y)
            return self._names[x.step, x.slot]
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
        self.nodes += [Node("Identity", [source], [name], {}) for name, source in sources.items()]
        self._names.clear()
        self._arrays.clear()

    def _fresh(self, stem: str) -> str:
        name = f"{stem}_{len(self._taken)}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _lower(self, step: Step, y: Array) -> None:
        forward = step.maker.forward
        self.bytes_seen += y.nbytes
        if isinstance(forward, np.ufunc) and forward.__name__ in LOWERINGS:
            results = LOWERINGS[forward.__name__](self, y, *step.args)
        elif not (getattr(forward, "__module__", None) or "").startswith(("minigrad.", "numpy")):
            results = _through_forward(step)
        elif step.name in LOWERINGS and not isinstance(forward, np.ufunc):
            results = LOWERINGS[step.name](self, y, *step.args)
        else:
            raise UnsupportedError(f"ONNX has no operator for {step.name}.")
        for slot, result in enumerate(results[: step.outputs] if isinstance(results, tuple | list) else [results]):
            self._names[step, slot] = self.name(result)


def _through_forward(step: Step) -> Any:
    """A user's own pair is exported by following its forward."""
    try:
        return step.maker.forward(*step.args)
    except (MinigradError, TypeError, ValueError, AttributeError) as error:
        raise UnsupportedError(f"The forward of the pair {step.name!r} cannot run on Tensors. {error}") from error


def _steps_behind(x: Tensor, done: dict[Any, str]) -> list[tuple[Step, Array]]:
    """The steps that `x` needs and the graph lacks, oldest first, each with one of its outputs."""
    found: dict[Step, Array] = {}
    stack = [x]
    while stack:
        tensor = stack.pop()
        if tensor.step is not None and tensor.step not in found and (tensor.step, 0) not in done:
            found[tensor.step] = tensor.data
            stack.extend(tensor.parents)
    return sorted(found.items(), key=lambda item: item[0].time)


def int64(values: Any) -> Array:
    """Sizes, axes or positions as ONNX takes them."""
    return np.array(list(values), np.int64)
