"""Reshaping, indexing, joining and cutting; ranges; sequences and optional values."""

import itertools
from typing import Any

import numpy as np

from minigrad.onnx import runtime as rt
from minigrad.onnx.importer.generators.forwarded import forward
from minigrad.onnx.importer.literals import Code, literal
from minigrad.onnx.importer.node import Node, TupleResult
from minigrad.onnx.importer.registry import generates

ENDLESS = 2**31 - 1  # exporters write "to the end" as this or more
MOST_AXES = 64  # of a NumPy array


def _one(numbers: Any) -> Any:
    return numbers[0] if isinstance(numbers, tuple) and len(numbers) == 1 else numbers


@generates("Reshape", foldable=True)
def reshape(node: Node) -> str | TupleResult:
    x, shape = node.input(0), node.numbers(1)
    if isinstance(shape, Code):
        return forward(node, rt.reshape)
    if not node.attribute("allowzero"):
        shape = [Code(f"{x}.shape[{axis}]") if size == 0 else size for axis, size in enumerate(shape)]
    return node.call(f"{x}.reshape", *(shape or [()]))


@generates("Flatten", foldable=True)
def flatten(node: Node) -> str:
    columns = (node.output().shape or (None, None))[1]
    axis = node.attribute("axis")
    return f"{node.input(0)}.reshape(-1, {columns})" if columns else node.call("rt.flatten", node.input(0), axis=axis)


@generates("Transpose", foldable=True)
def transpose(node: Node) -> str:
    perm = node.attribute("perm")
    return f"{node.input(0)}.T" if perm in (None, (1, 0)) else node.call(f"{node.input(0)}.transpose", *perm)


@generates("Squeeze", foldable=True)
def squeeze(node: Node) -> str:
    axes = node.setting("axes", 1)
    return node.call(f"{node.input(0)}.squeeze", *([] if axes is None else [_one(axes)]))


@generates("Unsqueeze", foldable=True)
def unsqueeze(node: Node) -> str:
    return node.call("np.expand_dims", node.input(0), _one(node.setting("axes", 1)))


@generates("Expand", "Tile", foldable=True)
def expand(node: Node) -> str:
    return node.call("rt.expand" if node.op == "Expand" else "np.tile", node.input(0), node.numbers(1))


@generates("Concat", foldable=True)
def concat(node: Node) -> str:
    return node.call("np.concatenate", list(map(node.input, range(node.input_count))), node.attribute("axis"))


@generates("Split", foldable=True)
def split(node: Node) -> TupleResult:
    x, sizes, axis = node.input(0), node.setting("split", 1), node.attribute("axis")
    node.choice("num_outputs", node.output_count)
    shape = node.shape(0)
    if shape is not None and not -len(shape) <= axis < len(shape):
        node.refuse(f"has the axis {axis}, which its input lacks")
    length = shape and shape[axis]
    if isinstance(sizes, tuple) and all(isinstance(size, int) for size in sizes) and sum(sizes) == length:
        cuts = len(sizes) if len(set(sizes)) == 1 else list(itertools.accumulate(sizes[:-1]))
        return TupleResult(node.call("np.split", x, cuts, axis), node.output_count)
    return TupleResult(node.call("rt.split", x, sizes or node.output_count, axis=axis), node.output_count)


def _subscript(node: Node, entries: dict[int, str]) -> str | None:
    """`x[:, entry]` for the entries of some axes, unless that takes a rank that is unknown."""
    if (shape := node.shape(0)) is not None and min(entries) < 0 <= max(entries):
        entries = {axis % len(shape): entry for axis, entry in entries.items()}
    if max(map(abs, entries)) > MOST_AXES:
        node.refuse(f"has an axis out of range, among {sorted(entries)}")
    if min(entries) >= 0:
        return f"{node.input(0)}[{', '.join(entries.get(axis, ':') for axis in range(max(entries) + 1))}]"
    if max(entries) < 0:
        return f"{node.input(0)}[..., {', '.join(entries.get(axis, ':') for axis in range(min(entries), 0))}]"
    return None


@generates("Slice", foldable=True)
def slice_(node: Node) -> str:
    starts, ends, axes, steps = (node.setting(name, i) for i, name in enumerate(("starts", "ends", "axes", "steps"), 1))
    if (
        not any(isinstance(part, Code) for part in (starts, ends, axes, steps, *(axes or ()), *(steps or ())))
        and starts
    ):
        entries = {}
        for axis, start, end, step in zip(
            axes or itertools.count(), starts, ends, steps or [1] * len(ends), strict=False
        ):
            if step < 0 and (isinstance(start, Code) or start < -1):
                break
            endless = isinstance(end, int) and end * step > 0 and abs(end) >= ENDLESS
            entries[axis] = f"{'' if start == -(step < 0) else start}:{'' if endless else end}" + f":{step}" * (
                step != 1
            )
        if len(entries) == len(starts) and (code := _subscript(node, entries)):
            return code
    return node.call("rt.crop", node.input(0), starts, ends, axes, steps)


@generates("Gather", foldable=True, note="`nn.Embedding` where it reads the rows of a weight.")
def gather(node: Node) -> str | TupleResult:
    table, axis = node.value(0), node.attribute("axis")
    if node.is_number(1):
        return _subscript(node, {axis: str(node.number(1))}) or ""
    if table.learned and table.shape is not None and table.rank == 2 and axis == 0 and node.can_own(0):
        layer = node.layer(node.call("nn.Embedding", *table.shape), weight=0)
        rows = f"{layer}({node.call('rt.from_start', node.input(1), table.shape[0])})"
        return rows if table.dtype.itemsize > 2 else f"{rows}.astype({literal(table.dtype)})"
    return forward(node, rt.gather)


@generates("Pad", foldable=True)
def pad(node: Node) -> str | TupleResult:
    if node.has(1):
        return forward(node, rt.pad)
    mode = node.choice("mode", "constant", "reflect", "edge")
    return node.call("rt.pad", node.input(0), node.attribute("pads"), node.attribute("value") or None, mode=mode)


@generates("Trilu", foldable=True)
def triangle(node: Node) -> str:
    return node.call("np.triu" if node.attribute("upper") else "np.tril", node.input(0), node.number(1) or 0)


@generates("Shape", "Size", foldable=True, creates=True)
def shape(node: Node) -> str:
    start, end = node.attribute("start"), node.attribute("end")
    if node.op == "Size":
        return f"np.array({node.emitter.variables[node.value(0)]}.size, np.int64)"
    part = f"[{start or ''}:{'' if end is None else end}]" if start or end is not None else ""
    return f"np.array({literal(node.sizes(0))}{part}, np.int64)"


@generates("ConstantOfShape", foldable=True, creates=True)
def constant_of_shape(node: Node) -> str:
    fill = np.asarray(node.attribute("value", np.zeros(1, np.float32)))
    if fill.size != 1:
        node.refuse("needs one number as its `value`")
    return node.call("np.full", node.numbers(0), fill.reshape(())[()], fill.dtype)


@generates("EyeLike", foldable=True, creates=True)
def eye_like(node: Node) -> str:
    node.attribute("dtype")  # which inference has given to the output
    return node.call("np.eye", Code(f"*{literal(node.sizes(0))}"), k=node.attribute("k"), dtype=node.output().dtype)


@generates("Range", foldable=True, creates=True)
def range_(node: Node) -> str:
    node.choice("stash_type", 1)
    function = "np.arange" if node.dtype(0).kind == "i" else "rt.arange"
    return node.call(function, *map(node.number, range(3)), dtype=node.dtype(0))


@generates("SequenceConstruct", "SequenceEmpty")
def sequence(node: Node) -> str:
    node.attribute("dtype")  # a list needs none
    return literal(list(map(node.input, range(node.input_count))))


@generates("SequenceAt")
def sequence_at(node: Node) -> str:
    return f"{node.input(0)}[{node.number(1)}]"


@generates("SequenceLength", creates=True)
def sequence_length(node: Node) -> str:
    return f"np.array(len({node.input(0)}), np.int64)"


@generates("SplitToSequence")
def split_to_sequence(node: Node) -> str:
    sizes = node.number(1) if node.has(1) and not node.rank(1) else node.numbers(1)
    keepdims = bool(node.attribute("keepdims"))
    return node.call("rt.split_to_sequence", node.input(0), sizes, axis=node.attribute("axis"), keepdims=keepdims)


@generates("ConcatFromSequence")
def concat_from_sequence(node: Node) -> str:
    function = "np.stack" if node.choice("new_axis", 0, 1) else "np.concatenate"
    return node.call(function, node.input(0), node.attribute("axis"))


@generates("Optional", "OptionalGetElement")
def optional(node: Node) -> str:
    """An optional value is the value itself, or None."""
    node.attribute("type")
    return node.input(0)


@generates("OptionalHasElement", creates=True)
def optional_has_element(node: Node) -> str:
    if node.has(0) and "optional" in node.value(0).containers:
        return f"np.array({node.input(0)} is not None)"
    return f"np.array({node.has(0)})"
