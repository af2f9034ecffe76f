"""What a layer costs: the arithmetic of its products, and the memory of its trace."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from math import prod
from types import FunctionType
from typing import Any

import numpy as np

from minigrad.autodiff.tensor import Step, Tensor
from minigrad.backend.arrays import on_gpu
from minigrad.core.module import Module, members
from minigrad.core.trees import arrays_in
from minigrad.nn.attention import MultiheadAttention
from minigrad.nn.conv import Conv, ConvTranspose
from minigrad.nn.linear import Linear
from minigrad.nn.recurrent import Recurrent
from minigrad.nn.taped import Taped
from minigrad.viz.layers.recording import Visit, taped_results


def flops(visit: Visit) -> int | None:
    """Two for each multiply-add in the layer's own products, its children's left out. None if nobody can tell."""
    module = visit.module
    if visit.y is None:  # it did not run
        return 0
    if hasattr(type(module), "flops"):
        return int(module.flops(visit.x, visit.y))  # type: ignore[attr-defined]
    if isinstance(module, Linear | Conv):
        return 2 * arrays_in(visit.y)[0].size * prod(module.weight.shape[1:])
    if isinstance(module, ConvTranspose):
        return 2 * prod(np.shape(visit.x)) * prod(module.weight.shape[1:])
    if isinstance(module, Recurrent):
        matrices = sum(weight.size for weight in module.parameters().values() if weight.ndim == 2)
        return 2 * prod(arrays_in(visit.y)[0].shape[:2]) * matrices
    if isinstance(module, MultiheadAttention):
        return _attention_flops(module, visit)
    if isinstance(module, Taped):
        return None if visit.trace is None else sum(map(_step_flops, taped_results(visit)))
    if type(module).__module__.startswith("minigrad.nn."):
        return 0
    # A layer written by hand does its arithmetic out of sight. Only a matrix of its own suggests a product.
    return None if any(getattr(member, "ndim", 0) > 1 for member in members(module).values()) else 0


def _attention_flops(module: MultiheadAttention, visit: Visit) -> int:
    batch, queries, width = visit.y.shape
    keys = np.shape(visit.x[1])[1] if isinstance(visit.x, tuple) and len(visit.x) > 2 else queries
    projections = width * (queries * width + keys * ((module.kdim or width) + (module.vdim or width)))
    return 2 * batch * (projections + 2 * queries * keys * width)


def _step_flops(result: Tensor) -> int:
    assert result.step is not None
    name, args = result.step.name, result.step.args
    if name in ("matmul", "linear"):
        return 2 * result.size * args[0].shape[-1]
    if name in ("conv", "conv_transpose"):
        return 2 * (result if name == "conv" else args[0]).size * prod(args[1].shape[1:])
    if name == "attention":
        return 2 * (args[0].size + result.size) * args[1].shape[-2]
    if name in ("rnn", "gru", "lstm"):
        weight_ih, weight_hh = args[3:5] if name == "lstm" else args[2:4]
        return 2 * prod(args[0].shape[:2]) * (weight_ih.size + weight_hh.size)
    return 0


def trace_bytes(root: Visit) -> dict[Visit, int]:
    """The memory that each visit's trace holds until `backprop`, its children's left out.

    An array that two layers keep counts for the first. Parameters, and traces that `Recompute` drops, count for none.
    """
    model = root.modules[0]
    owned = [_place(each.data) for each in (model.parameters() | model.buffers()).values()]
    unclaimed = {
        (address, size)
        for address, size in map(_place, _arrays_held(root.trace))
        if not any(start <= address < start + length for start, length in owned)
    }
    found = {}

    def claim(visit: Visit) -> None:
        for child in visit.children:
            claim(child)
        held = unclaimed.intersection(map(_place, _arrays_held(visit.trace)))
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
        return [item.data, item.step]
    if isinstance(item, Step):
        return [item.args, item.backward]
    if isinstance(item, FunctionType):  # the tape keeps what a step's backward needs in its closure
        return [value for cell in item.__closure__ or () for value in _in_cell(cell)]
    if is_dataclass(item) and not isinstance(item, type | Module):
        return [getattr(item, each.name) for each in fields(item)]
    return []


def _in_cell(cell: Any) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # its variable was never assigned
        return []
