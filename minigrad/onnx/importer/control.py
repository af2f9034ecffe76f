"""The types that flow into and out of the subgraphs of If, Loop and Scan."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from minigrad.onnx.importer.graph import Graph, Operation, Shape, Value

Build: TypeAlias = Callable[[str, list[Value]], Graph]  # the subgraph in an attribute, for these inputs


def build_if(node: Operation, build: Build) -> None:
    then, otherwise = build("then_branch", []), build("else_branch", [])
    for output, a, b in zip(node.outputs, then.outputs, otherwise.outputs, strict=True):
        if output is not None:
            output.assume(a, _common(a.shape, b.shape))


def build_loop(node: Operation, build: Build) -> None:
    """A carried value may change its sizes from step to step, and in rare models even its rank."""
    starts = _present(node.inputs[2:])
    for keeps_rank in (True, False):
        carried = [Value("").assume(start, _loose(start) if keeps_rank else None) for start in starts]
        body = build("body", [Value("", np.dtype(np.int64), ()), Value("", np.dtype(bool), ()), *carried])
        if all(old.rank in (None, new.rank) for old, new in zip(carried, body.outputs[1:], strict=False)):
            break
    for position, (output, result) in enumerate(zip(node.outputs, body.outputs[1:], strict=True)):
        if output is not None:
            output.assume(result, carried[position].shape if position < len(carried) else _inserted(result.shape, 0))


def build_scan(node: Operation, build: Build) -> None:
    inputs = _present(node.inputs)
    count = len(inputs) - node.attribute("num_scan_inputs", 0)
    if not 0 <= count < len(inputs):
        raise ValueError("it scans no input, or more than it has")
    input_axes = node.attribute("scan_input_axes") or [0] * (len(inputs) - count)
    output_axes = node.attribute("scan_output_axes") or [0] * (len(node.outputs) - count)
    states = [Value("").assume(start, start.shape) for start in inputs[:count]]
    items = [Value("").assume(x, _removed(x.shape, axis)) for x, axis in zip(inputs[count:], input_axes, strict=True)]
    body = build("body", [*states, *items])
    for output, result, axis in zip(node.outputs, body.outputs, [*[None] * count, *output_axes], strict=True):
        if output is not None:
            output.assume(result, result.shape if axis is None else _inserted(result.shape, axis))


BUILDERS = {"If": build_if, "Loop": build_loop, "Scan": build_scan}


def _present(values: list[Value | None]) -> list[Value]:
    if None in values:
        raise ValueError("one of its inputs is left out")
    return list(filter(None, values))


def _common(a: Shape | None, b: Shape | None) -> Shape | None:
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(m if m == n else None for m, n in zip(a, b, strict=True))


def _loose(value: Value) -> Shape | None:
    return None if value.shape is None or value.containers else (None,) * len(value.shape)


def _inserted(shape: Shape | None, axis: int) -> Shape | None:
    if shape is None:
        return None
    axis %= len(shape) + 1
    return (*shape[:axis], None, *shape[axis:])


def _removed(shape: Shape | None, axis: int) -> Shape | None:
    return None if not shape else tuple(size for i, size in enumerate(shape) if i != axis % len(shape))
