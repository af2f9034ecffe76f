"""The graph that the tape records, and the chain rule as a walk back through it."""

import itertools
import math
from collections.abc import Collection, Container, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from minigrad.backend.arrays import ArrayProxy, as_features, beside
from minigrad.errors import ShapeError, StateError
from minigrad.ops.indexing import add_slices, getitem_backward
from minigrad.ops.linear import add
from minigrad.ops.shapes import broadcast_backward, broadcasts

# What a Tensor was computed from, as bits of its `sources`.
LEAF = 1  # a Tensor that was made with requires_grad=True
VARIABLE = 2  # an argument of `mg.grad`, or an input or a parameter of an `nn.Taped`
FOLLOWED = 4  # the input of a program that is being written down: then comparisons and the like are recorded too
DIFFERENTIATED = LEAF | VARIABLE

SMALL = 4096  # NumPy adds fewer numbers than this before a kernel has started

clock = itertools.count()
followed: ContextVar[list["Node"] | None] = ContextVar("followed", default=None)  # lists the ops on FOLLOWED Tensors
strict = ContextVar("strict", default=False)  # whether the code of a layer or an op is running on Tensors


class Node:
    """One recorded call of an op or a module. Its `args` are Tensors and constants."""

    __slots__ = ("__weakref__", "args", "maker", "name", "outputs", "time")

    def __init__(self, name: str, maker: Any, args: Sequence[Any], outputs: int) -> None:
        self.name, self.maker, self.args, self.outputs = name, maker, args, outputs
        self.time = next(clock)
        for arg in args:
            if isinstance(arg, ArrayProxy) and (users := getattr(arg, "users", None)) is not None:
                users.append(ref(self))
                if len(users) > 31:
                    drop_dead(users)

    def replace(self, tensor: Any, old: Any) -> None:
        """`tensor` is being written to, and `old` keeps the value that went in."""
        self.args = [old if arg is tensor else arg for arg in self.args]

    def backward(self, dys: list[Any], needs: list[bool], create_graph: bool) -> Sequence[Any]:
        """A gradient or None for each argument, out of those of the outputs. `needs` says which anyone waits for.

        It computes on arrays, or with `create_graph` on Tensors, so that the result can be differentiated again.
        `dys` may be Tensors either way.
        """
        raise NotImplementedError

    def free(self) -> None:
        """Let go of all that was kept for `backward`."""
        self.args = ()


def drop_dead(users: list[ref[Any]]) -> None:
    """Each time a list of weak references has doubled, drop the dead ones if they are most of it."""
    count = len(users)
    if count & (count - 1) == 0 and len(alive := [user for user in users[:count] if user() is not None]) < count // 2:
        users[:count] = alive


def backpropagate(
    seeds: Sequence[tuple[Any, Any]],
    variables: Collection[Any] | None,
    since: int = 0,
    *,
    create_graph: bool = False,
    linear: bool = False,
    free: bool = False,
    between: bool = False,
) -> dict[Any, Any]:
    """The chain rule: from pairs of a result and its gradient, the gradients of the Tensors in `variables`.

    None stands for the Tensors that were made with requires_grad=True. No variable is older than the time `since`.
    A node is younger than all that went into it. So if the youngest goes first, every use of its outputs has
    already added its share.

    `create_graph` records the walk. `linear` records only how it depends on the seeds: all else stays a constant.
    """
    recorded = create_graph or linear
    # A variable that was written to is differentiated by the value that it had at first.
    written = {x.original: x for x in variables or () if x.original is not None}
    if written and variables:
        variables = {x if x.original is None else x.original for x in variables}
    nodes = _nodes_between([y for y, _ in seeds], variables, since)
    found: dict[Any, Any] = {}
    waiting: dict[Node, list[Any]] = {}

    def receive(tensor: Any, grad: Any) -> None:
        node = tensor.node
        if between or (node not in nodes and _is_variable(tensor, variables)):
            found[tensor] = _collect(found.get(tensor), grad)
        if node in waiting:
            dys = waiting[node]
            dys[tensor.slot] = _collect(dys[tensor.slot], grad)
        elif node in nodes:
            dys = waiting[node] = [None] * node.outputs
            dys[tensor.slot] = _collect(None, grad) if type(grad) is Slices else grad

    for y, dy in seeds:
        dy = as_features(dy if recorded else value(dy), y.data)
        if dy.shape != y.shape:
            raise ShapeError(f"A gradient needs the shape of its output, {y.shape}, but got shape {dy.shape}.")
        receive(y, dy)

    while nodes:
        node, needs = nodes.popitem()
        if node in waiting:
            dys = waiting.pop(node)
            grads = node.backward([*map(_whole, dys)] if _Sum in map(type, dys) else dys, needs, create_graph)
            for arg, need, grad in zip(node.args, needs, grads, strict=True):
                if need and grad is not None:
                    x, kind = arg.data, type(grad)
                    fits = (kind is type(x) and grad.shape == x.shape and grad.dtype is x.dtype) or kind is Slices
                    receive(arg, grad if fits else _fit(grad, x, node, recorded))
        if free:
            node.free()
    return {written.get(x, x): _whole(grad) for x, grad in found.items()}


def _is_variable(tensor: Any, variables: Container[Any] | None) -> bool:
    return tensor.node is None and bool(tensor.sources & LEAF) if variables is None else tensor in variables


def _nodes_between(ys: list[Any], variables: Container[Any] | None, since: int) -> dict[Node, list[bool]]:
    """The nodes that lead from a variable to one of `ys`, oldest first, each with the arguments by which they do."""
    wanted = LEAF if variables is None else DIFFERENTIATED
    reached: dict[int, Node] = {}
    stack = list(ys)
    while stack:
        x = stack.pop()
        node = x.node if isinstance(x, ArrayProxy) and x.sources & wanted else None  # type: ignore[attr-defined]
        if node is not None and node.time not in reached and node.time >= since and not (variables and x in variables):
            if not node.args:
                raise StateError("An earlier `backward` has freed this graph. Pass it retain_graph=True.")
            reached[node.time] = node
            stack += node.args

    nodes: dict[Node, list[bool]] = {}
    for time in sorted(reached):
        needs = []
        for x in reached[time].args:
            is_wanted = isinstance(x, ArrayProxy) and x.sources & wanted > 0  # type: ignore[attr-defined]
            needs.append(is_wanted and (x.node in nodes or _is_variable(x, variables)))
        if True in needs:
            nodes[reached[time]] = needs
    return nodes


def accumulate(total: Any, grad: Any) -> Any:
    """The sum of two gradients of one array. None is zero."""
    if total is None or grad is None:
        return grad if total is None else total
    if type(total) is type(grad) is np.ndarray and grad.size < SMALL:
        return np.asarray(total + grad)
    return as_array(add(total, grad))


class Slices(NamedTuple):
    """The gradient of `x` through `x[index]`, without its zeros: a loop over the rows must not make them for each."""

    shape: tuple[int, ...]
    where: tuple[Any, ...]
    dy: Any


class _Sum:
    """A gradient, and slices that are yet to be added to it."""

    def __init__(self, total: Any) -> None:
        self.total, self.size = total, 0
        self.slices: list[Slices] = []


def _collect(total: Any, grad: Any) -> Any:
    """`accumulate`, where slices wait until they are as large as their array."""
    if type(grad) is not Slices:
        if type(total) is not _Sum:
            return accumulate(total, grad)
        total.total = accumulate(total.total, grad)
        return total
    total = total if type(total) is _Sum else _Sum(total)
    total.slices.append(grad)
    total.size += grad.dy.size
    return total if total.size < math.prod(grad.shape) else _whole(total)


def _whole(total: Any) -> Any:
    if type(total) is not _Sum:
        return total
    shapes, indices, dys = zip(*total.slices, strict=True)
    dx = add_slices(shapes[0], indices, *dys) if len(dys) > 1 else getitem_backward(dys[0], shapes[0], *indices[0])
    return accumulate(total.total, dx)


def _fit(grad: Any, x: Any, node: Node, recorded: bool) -> Any:
    """The gradient of `x` with its shape and dtype: this undoes NumPy's broadcasting and promotion for every op."""
    if type(grad) is not type(x):
        if type(grad) is x.dtype.type and type(x) is np.ndarray and not x.ndim:
            return np.asarray(grad)
        grad = beside(grad if recorded else value(grad), x)
    if grad.shape != x.shape:
        if not broadcasts(x.shape, grad.shape):
            raise ShapeError(f"The backward of {node.name} gave shape {grad.shape} for an input of shape {x.shape}.")
        grad = broadcast_backward(grad, x.shape)
    if grad.dtype == x.dtype:
        return grad
    return (grad if x.dtype.kind == "c" else grad.real).astype(x.dtype)


_SCALARS = (np.generic, float, int, complex)


def as_array(x: Any) -> Any:
    """NumPy gives a scalar where a result has no axes. Ops expect an array."""
    return np.asarray(x) if isinstance(x, _SCALARS) else x


def value(x: Any) -> Any:
    """The array inside a Tensor or a Parameter; anything else as it is."""
    while isinstance(x, ArrayProxy):
        x = x.data
    return x
