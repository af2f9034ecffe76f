"""Symbolic shape arithmetic.

Exporters spell `x.reshape(x.shape[0], -1)` as Shape, Gather, Unsqueeze, Concat and Reshape. Here the items of such
short integer vectors are followed one by one, so that only the last of those nodes is left to run.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from minigrad.onnx.importer.graph import Formula, Operation, Shape, Value

Item: TypeAlias = int | Formula

MOST_ITEMS = 16
LONGEST_TEMPLATE = 60
KEEP_RANK = ("GroupNormalization", "Pad", "Resize", "Slice", "Tile", "Upsample")
ARITHMETIC: dict[str, tuple[str, Callable[[int, int], int]]] = {
    "Add": ("+", operator.add),
    "Sub": ("-", operator.sub),
    "Mul": ("*", operator.mul),
    "Div": ("//", operator.floordiv),
    "Mod": ("%", operator.mod),
}


def items_of(value: Value | None) -> tuple[Item, ...] | None:
    """The items of a short integer vector or scalar, if each is a number or a formula."""
    if value is None or value.read is None:
        return None if value is None else value.sizes
    if value.dtype.kind in "ib" and value.rank in (0, 1) and (value.size or 0) <= MOST_ITEMS:
        return tuple(value.array().reshape(-1).tolist())
    return None


def follow(node: Operation) -> bool:
    """Work out the node's output symbolically, if that can be done. Then the node need not run."""
    output = node.outputs[0]
    if output is None or output.rank not in (0, 1) or output.dtype not in (np.int64, np.int32, np.bool_):
        return False
    items = _items(node)
    if items is None or len(items) > MOST_ITEMS or output.size not in (None, len(items)):
        return False
    shape = (len(items),) if output.rank else ()
    if not any(isinstance(item, Formula) for item in items):
        output.hold(np.array(items).astype(output.dtype).reshape(shape))
    elif output.dtype == np.bool_:
        return False
    else:
        output.shape, output.sizes, output.producer = shape, tuple(items), None
    return True


def _items(node: Operation) -> list[Item] | None:
    if node.op == "Shape" and (source := node.inputs[0]) is not None and source.shape is not None:
        return sizes_of(source)[node.attribute("start", 0) : node.attribute("end")]
    given = [items_of(value) for value in node.inputs]
    operands = [items for items in given if items is not None]
    if not operands or len(operands) < len(given):
        return None
    first, *others = operands
    if not any(isinstance(item, Formula) for items in operands for item in items):
        return None  # folding is exact about overflow and signs
    numbers = [[item for item in items if isinstance(item, int)] for items in others]
    fixed = list(map(len, numbers)) == list(map(len, others))
    match node.op:
        case "Cast" | "Squeeze" | "Unsqueeze" | "Reshape":
            return list(first)
        case "Concat":
            return [item for items in operands for item in items]
        case "Gather" if fixed and all(-len(first) <= index < len(first) for index in numbers[0]):
            return [first[index] for index in numbers[0]]
        case "Slice" if fixed and (len(numbers) < 4 or numbers[3] == [1]):
            starts, ends = numbers[:2] or (node.attribute("starts"), node.attribute("ends"))
            return list(first[starts[0] : ends[0]]) if len(starts) == len(ends) == 1 else None
        case "Add" | "Sub" | "Mul" | "Div" | "Mod" | "Equal" | "Where":
            length = max(map(len, operands))
            if any(len(items) not in (1, length) for items in operands):
                return None
            columns = zip(*(items * (length // len(items)) for items in operands), strict=True)
            results = [_combine(node.op, *column) for column in columns]
            return None if None in results else [item for item in results if item is not None]
    return None


def sizes_of(value: Value) -> list[Item]:
    """A value's shape. The sizes of the model's inputs are variables, so that they keep no array alive."""

    def formula(axis: int) -> Formula:
        return Formula("{}", (value.axes[axis],)) if value.axes else Formula(f"{{}}.shape[{axis}]", (value,))

    return [formula(axis) if size is None else size for axis, size in enumerate(value.shape or ())]


def _combine(op: str, *operands: Item) -> Item | None:
    if op == "Where":
        return operands[1] if operands[0] else operands[2]
    a, b = operands
    natural = [item.natural if isinstance(item, Formula) else item >= 0 for item in operands]
    if op == "Equal":
        if isinstance(a, int) and isinstance(b, int):
            return a == b
        negative = any(isinstance(item, int) and item < 0 for item in operands)
        return False if negative and any(natural) else None
    if op in ("Div", "Mod") and (not all(natural) or b == 0):
        return None  # Python rounds down, and ONNX towards zero
    sign, apply = ARITHMETIC[op]
    if isinstance(a, int) and isinstance(b, int):
        return apply(a, b) if abs(apply(a, b)) < 2**63 else None
    if b == (0 if op in ("Add", "Sub") else 1) and op != "Mod":
        return a
    template = f" {sign} ".join(item.template if isinstance(item, Formula) else str(item) for item in operands)
    values = tuple(value for item in operands if isinstance(item, Formula) for value in item.values)
    return Formula(f"({template})", values, all(natural) and op != "Sub") if len(template) < LONGEST_TEMPLATE else None


def shape_from(node: Operation) -> Shape | None:
    """What is known of an output's shape beyond ONNX's inference, which sees no numbers in a vector of formulas."""
    if node.op in KEEP_RANK and (x := node.inputs[0]) and x.rank and (y := node.outputs[0]) and y.shape is None:
        return (None,) * x.rank
    if node.op not in ("Reshape", "Expand", "ConstantOfShape") or (target := node.inputs[-1]) is None:
        return None
    if target.sizes is None:
        return (None,) * target.size if node.op == "Reshape" and target.size and target.size <= 64 else None
    least = 2 if node.op == "Expand" else 1
    shape: list[Any] = [item if isinstance(item, int) and item >= least else None for item in target.sizes]
    if node.op == "Expand":
        rank = None if node.inputs[0] is None else node.inputs[0].rank
        return None if rank is None else (None,) * (rank - len(shape)) + tuple(shape)
    return tuple(shape)
