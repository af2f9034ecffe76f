"""What a layer costs: the arithmetic of its products, and the memory of its trace."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from math import prod
from typing import Any

import numpy as np

from minigrad.autodiff.recording import OpNode
from minigrad.autodiff.tape import ModuleNode, Tape
from minigrad.autodiff.tensor import Tensor
from minigrad.backend.arrays import is_float, on_gpu
from minigrad.core.module import Module, members
from minigrad.core.parameter import Owned
from minigrad.core.trees import leaves, map_leaves
from minigrad.nn.taped import Taped
from minigrad.viz.layers.recording import Visit, preserving_state, tape_tensors


def flops(visit: Visit) -> int | None:
    """Two for each multiply-add in the layer's own products, its children's left out. None if nobody can tell."""
    module = visit.module
    if visit.y is None:  # it did not run
        return 0
    if hasattr(type(module), "flops"):
        return int(module.flops(visit.x, visit.y))  # type: ignore[attr-defined]
    if isinstance(module, Taped):
        return None if visit.trace is None else _declared_flops(visit.trace.y)
    if visit.children and not any(isinstance(member, Owned) for member in members(module).values()):
        return 0  # a container
    try:
        tape = Tape(training=False)
        tape.transparent = ()  # each child is one node, and counts for itself
        x = map_leaves(lambda leaf: tape.variable(leaf) if is_float(leaf) else leaf, visit.x)
        with preserving_state(module):
            counted = _declared_flops(tape.run(module, module.forward, x))
    except Exception:  # a user's code may not run on Tensors
        counted = 0
    # A layer written by hand may do its arithmetic out of sight. Only a matrix of its own suggests a product.
    has_matrix = any(getattr(member, "ndim", 0) > 1 for member in members(module).values())
    in_library = [base.__module__.startswith("minigrad.nn.") for base in type(module).__mro__]
    return counted if not has_matrix or in_library[0] or (counted and any(in_library)) else None


def _declared_flops(results: Any) -> int:
    """The sum of what the ops behind these Tensors declare."""
    nodes = {tensor.node for tensor in tape_tensors(results)}
    counted = [node for node in nodes if isinstance(node, OpNode) and node.maker.count_flops]
    return sum(node.maker.count_flops(leaves(node.y)[0], *node.values) for node in counted)


def trace_bytes(root: Visit) -> dict[Visit, int]:
    """The memory that each visit's trace holds until `backprop`, its children's left out.

    An array that two layers keep counts for the first. Parameters, and traces that `Recompute` drops, count for none.
    """
    model = root.modules[0]
    owned = [_place(each.data) for each in (model.parameters() | model.buffers()).values()]
    unclaimed = {
        (address, size)
        for address, size in map(_place, _arrays_held(root.outer_trace))
        if not any(start <= address < start + length for start, length in owned)
    }
    found = {}

    def claim(visit: Visit) -> None:
        for child in visit.children:
            claim(child)
        held = unclaimed.intersection(map(_place, _arrays_held(visit.outer_trace)))
        unclaimed.difference_update(held)
        found[visit] = sum(size for _, size in held)

    claim(root)
    return found


def _place(array: Any) -> tuple[int, int]:
    """The address and the size in bytes, by which a reshaped view is known for the same memory."""
    address = array.data.ptr if on_gpu(array) else array.__array_interface__["data"][0]
    sizes = (size if stride else min(size, 1) for size, stride in zip(array.shape, array.strides, strict=True))
    return address, prod(sizes) * array.dtype.itemsize


def _arrays_held(trace: Any) -> Iterator[Any]:
    seen, waiting = {}, [trace]
    while waiting:
        item = waiting.pop()
        if id(item) not in seen:
            seen[id(item)] = item
            if isinstance(item, np.ndarray) or on_gpu(item):
                yield item
            else:
                waiting += _contents(item)


def _contents(item: Any) -> list[Any]:
    if isinstance(item, tuple | list | dict):
        return list(item.values() if isinstance(item, dict) else item)
    if isinstance(item, Tensor):
        return [item.data, item.node]
    if isinstance(item, OpNode | ModuleNode):
        return [item.args, item.y, getattr(item, "trace", None)]
    if is_dataclass(item) and not isinstance(item, type | Module):
        return [getattr(item, each.name) for each in fields(item)]
    return []
