"""Whole matrices of derivatives: the vmap of a vjp gives the rows, and that of a jvp the columns."""

import functools
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np

from minigrad.autodiff.batching import from_library
from minigrad.autodiff.graph import Node, as_array, value
from minigrad.autodiff.recording import Function, OpNode, has_gradient
from minigrad.autodiff.tensor import Tensor
from minigrad.autodiff.transforms import Argnums, Recording, require_real
from minigrad.autodiff.vectorizing import vmap
from minigrad.backend.arrays import is_float, xp
from minigrad.core.module import Module, walk
from minigrad.core.trees import leaves, with_leaves
from minigrad.errors import ConfigError, UnsupportedError

NUMBERS_AT_ONCE = 2**24  # about how many the walks that run together may hold
MODES = ("auto", "forward", "reverse")

Blocks = list[dict[Tensor, Any]]  # for each output, its derivatives by variable


def jacobian(f: Function, argnums: Argnums = 0, *, mode: str = "auto", training: bool = False) -> Function:
    """A function that returns every ∂y/∂x of `f`, with shape `y.shape + x.shape`.

    "reverse" costs a gradient for each entry of y, and "forward" a `jvp` for each entry of x; "auto" picks the cheaper.
    If `f` returns a tuple or a dict, so does its Jacobian, with each item nested like the gradient.
    """
    if mode not in MODES:
        raise ConfigError(f"jacobian needs mode to be one of {MODES}, not {mode!r}.")

    @functools.wraps(f, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        call = Recording(f, args, kwargs, argnums, training)
        outputs = [as_array(y) for y in leaves(call.y)]
        for y in outputs:
            require_real(y)
        nodes = _nodes(outputs, call.tape.start)
        held = sum(arg.size for node in nodes for arg in node.args if isinstance(arg, Tensor))
        rows, columns = sum(y.size for y in outputs if has_gradient(y)), sum(x.size for x in call.variables)
        at_once = max(NUMBERS_AT_ONCE // (held + rows + columns + 1), 1)
        is_real = all(x.dtype.kind == "f" for x in call.variables)
        if mode == "forward" and not is_real:
            raise UnsupportedError('The Jacobian by complex arguments needs mode="reverse".')
        is_cheaper = mode == "auto" and 2 * columns <= rows and is_real and all(map(_is_linear, nodes))
        blocks = (_columns if mode == "forward" or is_cheaper else _rows)(call, outputs, at_once)
        pairs = zip(outputs, blocks, strict=True)
        return with_leaves(call.y, [None if y is None else call.arranged(found, np.shape(y)) for y, found in pairs])

    return differentiated


def hessian(f: Function, argnums: Argnums = 0, *, training: bool = False) -> Function:
    """A function that returns every second derivative of `f`, with shape `y.shape + x.shape + x.shape`.

    For a tree or a module, the result is nested like the gradient twice over: `h["weight"]["bias"]`.
    """
    return jacobian(jacobian(f, argnums, training=training), argnums, mode="reverse", training=training)


def _rows(call: Recording, outputs: list[Any], at_once: int) -> Blocks:
    ys = [y for y in outputs if has_gradient(y)]

    def pull(dys: list[Any]) -> list[Any]:
        found = call.tape.gradients(ys, dys, call.variables)
        return [found.get(x) for x in call.variables]

    each = iter(_for_each_entry(pull, ys, at_once))
    return [
        {x: block for x, block in zip(call.variables, next(each), strict=True) if block is not None}
        if has_gradient(y)
        else {}
        for y in outputs
    ]


def _columns(call: Recording, outputs: list[Any], at_once: int) -> Blocks:
    push, xs = call.push_forward(), list(call.variables)
    each = _for_each_entry(lambda tangents: leaves(push(dict(zip(xs, tangents, strict=True)))), xs, at_once)
    return [
        {
            x: np.moveaxis(blocks[i], range(x.ndim), range(-x.ndim, 0)).astype(x.dtype)
            for x, blocks in zip(xs, each, strict=True)
        }
        if is_float(y)
        else {}
        for i, y in enumerate(outputs)
    ]


def _for_each_entry(function: Callable[[list[Any]], list[Any]], arrays: list[Any], at_once: int) -> list[list[Any]]:
    """Call `function` with a one at each entry of `arrays` in turn, and zeros elsewhere.

    For each of the arrays, it returns the results with that array's shape as leading axes.
    """
    if not arrays:
        return []
    *starts, total = accumulate((array.size for array in arrays), initial=0)

    def ones(first: int, count: int) -> list[Any]:
        return [
            xp(value(a)).eye(count, a.size, first - start, dtype=a.dtype).reshape(count, *a.shape)
            for a, start in zip(arrays, starts, strict=True)
        ]

    if total == 1:
        results = [None if y is None else y[None] for y in function([one[0, ...] for one in ones(0, 1)])]
    else:
        parts = [vmap(function)(ones(first, min(at_once, total - first))) for first in range(0, total or 1, at_once)]
        results = [y[0] if len(y) == 1 or y[0] is None else np.concatenate(y) for y in zip(*parts, strict=True)]
    return [
        [None if y is None else y[start : start + a.size].reshape(a.shape + y.shape[1:]) for y in results]
        for a, start in zip(arrays, starts, strict=True)
    ]


def _nodes(outputs: list[Any], since: int) -> set[Node]:
    found, stack = set(), list(outputs)
    while stack:
        x = stack.pop()
        if isinstance(x, Tensor) and x.node is not None and x.node.time >= since and x.node not in found:
            found.add(x.node)
            stack += x.node.args
    return found


def _is_linear(node: Node) -> bool:
    """Whether a node's backward is the library's. A user's may clip dy or need arrays, which forward mode forbids."""
    if isinstance(node.maker, Module):
        functions = [member.backprop for _, member in walk(node.maker) if isinstance(member, Module)]
    elif isinstance(node, OpNode):
        functions = [backward.function for backward in node.maker.backwards]
    else:
        return False
    return all(map(from_library, functions))
