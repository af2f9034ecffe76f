"""`vmap`: follow a function on one example, and then run its ops on all examples at once."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.autodiff.batching import Batch, Inlined, full, rule_of
from minigrad.autodiff.following import Follower, ancestors, is_followed
from minigrad.autodiff.graph import LEAF, Node, as_array, followed, value
from minigrad.autodiff.opaque import Opaque, strictly
from minigrad.autodiff.recording import Function, OpNode, has_gradient, sources_of
from minigrad.autodiff.tape import Composite
from minigrad.autodiff.tensor import Tensor
from minigrad.backend.arrays import together, xp
from minigrad.core.module import Module
from minigrad.core.operand import recorder
from minigrad.core.parameter import Buffer, Owned, operand
from minigrad.core.trees import leaves, with_leaves
from minigrad.errors import ConfigError, InputTypeError, MinigradError, ShapeError, UnsupportedError
from minigrad.ops.op import Op


def vmap(f: Function, in_axes: Any = 0, out_axes: Any = 0) -> Function:
    """A function that maps `f` over an axis of its arguments and stacks the results, without a loop in Python.

    `in_axes` is the axis of all arguments, or a tuple with one for each; None passes an argument whole, as a module
    always is. For a tuple or dict of arrays it may be nested likewise. Keyword arguments are mapped over axis 0.
    `out_axes` says where the new axis goes in the results.

    `f` runs once, so it cannot branch on a mapped value, and all examples share its random numbers.
    """

    @functools.wraps(f, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        given = [operand(leaf) for leaf in leaves((args, kwargs))]
        axes = _axes(in_axes, args, "in_axes") + [0] * len(leaves(kwargs))
        arrays = {
            i: _examples_first(leaf, axis)
            for i, (leaf, axis) in enumerate(zip(given, axes, strict=True))
            if axis is not None and leaf is not None and not isinstance(leaf, Module)
        }
        if len(sizes := {len(array) for array in arrays.values()}) != 1:
            found = f"lengths {sorted(sizes)}" if sizes else "none"
            raise ShapeError(f"vmap needs mapped axes of one length, but got {found}. See its `in_axes`.")
        batcher = Batcher(*sizes)
        examples = [batcher.example(arrays[i]) if i in arrays else leaf for i, leaf in enumerate(given)]
        args, kwargs = with_leaves((args, kwargs), examples)
        try:
            result = batcher.follow(f, *args, **kwargs)
        finally:
            batcher.protect_buffers()
        outputs = leaves(result)
        batcher.on_arrays = batcher.outer is None and not (sources_of([*arrays.values()]) or sources_of(outputs) & LEAF)
        pairs = zip(batcher.evaluate(outputs), _axes(out_axes, result, "out_axes"), strict=True)
        return with_leaves(result, [_stacked(y, axis, *sizes) for y, axis in pairs])

    return mapped


class Batcher(Follower):
    """Follows a function on the first example, and works out what its Tensors are for all of them."""

    def __init__(self, size: int) -> None:
        outer = recorder.get()
        super().__init__(training=outer is not None and outer.training)
        self.size = max(size, 1)  # no examples at all are run as one of zeros, which gives the shapes
        self.on_arrays = False  # whether nothing outside records, so that the results are plain arrays
        self.batches: dict[Node, Any] = {}  # each node's outputs; None if they are the same for all examples
        self.buffers: dict[Buffer, Any] = {}

    def example(self, array: Any) -> Tensor:
        """The Tensor that stands for each entry of the first axis."""
        if not len(array):
            array = xp(value(array)).zeros((1, *array.shape[1:]), array.dtype)
        tensor = self.input(value(array)[0, ...], array)
        self.batches[tensor.node] = [Batch(array)]  # type: ignore[index]
        return tensor

    def operand(self, owned: Owned) -> Any:
        given = super().operand(owned)
        if isinstance(owned, Buffer) and owned not in self.buffers:
            self.buffers[owned] = value(given), value(given).copy(), value(owned) is value(given)
        return given

    def protect_buffers(self) -> None:
        """Running statistics cannot follow many examples at once. Put back any that moved, and refuse."""
        moved = False
        for buffer, (array, before, is_own) in self.buffers.items():
            if is_own and value(buffer) is not array:
                buffer.data, moved = array, True
            if ((array != before) & (before == before)).any():
                array[...], moved = before, True
        if moved:
            raise UnsupportedError(
                "Under vmap a layer cannot change its buffers, as BatchNorm does while it trains. Let it infer with "
                "nn.Frozen or mg.inference, or use GroupNorm or track_running_stats=False."
            )

    def evaluate(self, outputs: Sequence[Any]) -> list[Any]:
        """What the outputs of the followed code are for all examples. Checks of the input are run too."""
        nodes, self.nodes = self.nodes, []
        checks = [node for node in nodes if not node.maker.differentiable and _is_check(node)]  # type: ignore[arg-type]
        self._run(checks)
        results = [self.get(output) for output in outputs]
        if (outer := followed.get()) is not None:  # what does not vary here is part of the outer program as it is
            outer += self._shared(nodes)
            outer.sort(key=lambda node: node.time)
        return results

    def get(self, x: Any) -> Any:
        """A `Batch`, or what `x` is for all examples alike."""
        if not isinstance(x, Tensor):
            return x
        if is_followed(x) and x.node is not None and x.node.time >= self.start:
            if x.node not in self.batches:
                self._run([x.node])
            if (outputs := self.batches[x.node]) is not None:
                return self.get(outputs[x.slot])
        return x.data if self.on_arrays else x

    def _run(self, wanted: Sequence[Node]) -> None:
        for node in ancestors(wanted, self.start, self.batches):
            if node not in self.batches:
                self.batches[node] = self._outputs(node, [self.get(arg) for arg in node.args])

    def _outputs(self, node: Node, args: list[Any]) -> Sequence[Any] | None:
        """A `Batch` for each output of a node, or a Tensor of the one example that is equal to it."""
        if isinstance(node, Composite):
            return self._with_gradient(node, args, leaves(node.y))
        if not isinstance(node, OpNode) or not any(isinstance(arg, Batch) for arg in args):
            return None
        op = node.maker
        if not any(isinstance(arg, Batch) and isinstance(arg.array, list) for arg in args):
            moved = together([arg.array if isinstance(arg, Batch) else arg for arg in args])
            args = [Batch(new) if isinstance(old, Batch) else new for old, new in zip(args, moved, strict=True)]
        rule = rule_of(op)
        if rule is not None and (y := rule(op, *args)) is not NotImplemented:
            return [None if item is None else Batch(item) for item in (y if isinstance(y, tuple) else (y,))]
        if (inlined := self._inlined(node)) is not None:
            return self._with_gradient(node, args, inlined) if op.backwards or not op.differentiable else inlined
        return _looped(node, args, self.size)

    def _inlined(self, node: OpNode) -> list[Any] | None:
        """The outputs of one of the library's ops, made again by its reference out of simpler ones."""
        op = node.maker
        if not (op.in_library or isinstance(op, Inlined)) or not op.differentiable:
            return None
        try:
            y = self.follow(strictly()(op.reference), *node.args)
        except Exception:  # it writes to arrays, or it is what NumPy's function of that name comes down to
            y = None
        if y is None or any(inner.maker is op for inner in self.nodes):
            self.nodes = []
            return None
        self.evaluate([])
        return list(y) if isinstance(y, tuple) else [y]

    def _with_gradient(self, node: Node, args: list[Any], outputs: list[Any]) -> Sequence[Any] | None:
        """The `outputs` of a node that has the say on their gradient. It keeps that say for the whole batch."""
        if self.on_arrays or not any(has_gradient(_array(arg)) for arg in args):
            return outputs
        results = [self.get(output) for output in outputs]
        if not any(isinstance(item, Batch) for item in [*args, *results]):
            return None
        arrays = [full(y, self.size) if hasattr(y, "shape") else y for y in results]
        arrays = Mapped(self, node, args, arrays).results(sources_of([*map(_array, args), *arrays]))
        return [Batch(y) if hasattr(y, "shape") else y for y in arrays]

    def _shared(self, nodes: list[Node]) -> list[Node]:
        """Those of `nodes` that depend on no example."""
        varying = {node for node, outputs in self.batches.items() if outputs is not None and node.name == "input"}
        for node in ancestors(nodes, self.start):
            if any(is_followed(arg) and arg.node in varying for arg in node.args):
                varying.add(node)
        return [node for node in nodes if node not in varying]


class Mapped(Composite):
    """One node of the example, for all examples. Its backward is the vmap of that node's."""

    __slots__ = ("batcher", "example", "varies")

    def __init__(self, batcher: Batcher, example: Node, args: list[Any], y: list[Any]) -> None:
        super().__init__(example.name, example.maker, [_array(arg) for arg in args], len(y))
        self.batcher, self.example, self.y = batcher, example, y
        self.varies = [isinstance(arg, Batch) for arg in args]

    def backward(self, dys: list[Any], needs: list[bool], create_graph: bool) -> Sequence[Any]:
        batcher = self.batcher
        known = dict(batcher.batches)
        dys = [None if dy is None else batcher.example(dy) for dy in dys]
        grads = batcher.follow(self.example.backward, dys, needs, True)
        grads = batcher.evaluate([grad if need else None for grad, need in zip(grads, needs, strict=True)])
        batcher.batches = known
        results = []
        for grad, arg, varies in zip(grads, self.example.args, self.varies, strict=True):
            if grad is not None:
                grad = full(grad, batcher.size)
                grad = grad.sum(tuple(range(1, grad.ndim - arg.ndim))) if grad.ndim > arg.ndim + 1 else grad
            results.append(grad if varies or grad is None else grad.sum(0))
        return results


def _looped(node: OpNode, args: list[Any], size: int) -> list[Any]:
    """The outputs of any op at all, by one call for each example."""
    op: Op = node.maker
    expected = node.y if isinstance(node.y, tuple) else (node.y,)
    columns: list[list[Any]] = [[] for _ in expected]
    each = [_unstacked(arg.array) if isinstance(arg, Batch) else [arg] * size for arg in args]
    for given in zip(*each, strict=True):
        y = _call(op, given)
        for column, item, first in zip(columns, y if isinstance(y, tuple) else (y,), expected, strict=True):
            if getattr(item, "shape", ()) != getattr(first, "shape", ()):
                raise _uneven(op, f"got shapes {first.shape} and {item.shape}")
            column.append(as_array(item))
    return [
        None if column[0] is None else Batch(column if column[0].dtype == object else np.stack(column))
        for column in columns
    ]


def _unstacked(array: Any) -> list[Any]:
    if isinstance(array, list):
        return array
    if isinstance(array, Tensor):  # one split has one gradient; an index for each example would have a full one each
        return [piece.reshape(array.shape[1:]) for piece in np.split(array, len(array))]
    return [array[i, ...] for i in range(len(array))]


def _call(op: Op, args: Sequence[Any]) -> Any:
    try:
        return Op.__call__(op, *args)
    except ValueError as error:
        if isinstance(error, MinigradError) or isinstance(op, Opaque) or not op.in_library:
            raise
        raise _uneven(op, f"for one of them: {error}") from error


def _uneven(op: Op, problem: str) -> ShapeError:
    return ShapeError(f"Under vmap, {op.name} needs the same shapes for all examples, but {problem}. Use np.where.")


def _is_check(node: OpNode) -> bool:
    return node.y is None or node.name == "check_indices"


def _array(x: Any) -> Any:
    return x.array if isinstance(x, Batch) else x


def _axes(axes: Any, tree: Any, name: str) -> list[int | None]:
    """One axis for each leaf of `tree`, out of a nesting that mirrors its top."""
    if axes is None or (isinstance(axes, (int, np.integer)) and not isinstance(axes, bool)):
        return [axes if axes is None else int(axes)] * len(leaves(tree))
    if isinstance(axes, dict) and isinstance(tree, dict) and axes.keys() == tree.keys():
        return [axis for key, item in tree.items() for axis in _axes(axes[key], item, name)]
    if isinstance(axes, (tuple, list)) and isinstance(tree, (tuple, list)) and len(axes) == len(tree):
        return [axis for part, item in zip(axes, tree, strict=True) for axis in _axes(part, item, name)]
    what = f"a {type(tree).__name__} of {len(tree)}" if isinstance(tree, (tuple, list, dict)) else "one value"
    raise ConfigError(f"vmap's {name} has {axes!r} for {what}. Give a whole number or None, or one for each item.")


def _examples_first(x: Any, axis: int) -> Any:
    if not hasattr(x, "ndim"):
        raise InputTypeError(f"vmap maps over arrays, but got a {type(x).__name__}. Give it None in `in_axes`.")
    if not -x.ndim <= axis < x.ndim:
        raise ShapeError(f"vmap cannot map over axis {axis} of shape {x.shape}. None in `in_axes` passes it whole.")
    x = x.__operand__() if isinstance(x, Tensor) else x
    return np.moveaxis(x, axis, 0) if axis else x


def _stacked(y: Any, axis: int | None, size: int) -> Any:
    if axis is None and isinstance(y, Batch):
        raise ConfigError("vmap's out_axes has None for a result that differs between the examples.")
    if axis is None or y is None:
        return y
    y = as_array(y)
    if not hasattr(y, "shape"):
        raise InputTypeError(f"vmap stacks arrays, but got a {type(y).__name__}. Give it None in `out_axes`.")
    if not -y.ndim - 1 <= axis <= y.ndim:
        raise ShapeError(f"vmap cannot put the new axis at {axis} in a result of shape {y.shape}.")
    y = full(y, size) if size else full(y, 1)[:0]
    y = np.moveaxis(y, 0, axis) if axis else y
    return y.copy() if isinstance(y, np.ndarray) and not y.flags.writeable else y
