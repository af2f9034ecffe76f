"""Joining element-by-element ops, with the broadcasts before them and the sums after them, into single passes."""

from collections import defaultdict
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from minigrad.autodiff.recording import is_foreign
from minigrad.backend.arrays import Array
from minigrad.backend.replay import fused_elementwise as kernel
from minigrad.compiler.program import VIEWS, Instruction, Program, Value, assign
from minigrad.ops import activations
from minigrad.ops.arithmetic import UFUNCS
from minigrad.ops.op import Op
from minigrad.ops.reductions import mean, total

FLOATS, BOOL = (np.dtype(np.float32), np.dtype(np.float64)), np.dtype(bool)
MOST_SUMS, LONGEST_ROW = 4096, 256  # a reduction is joined if it has few results, or is over short rows

# These are recorded as the simpler ops that their references run.
OPENED = {
    *("add", "relu", "relu6", "leaky_relu", "elu", "selu", "silu", "softplus", "mish", "hardsigmoid", "hardswish"),
    *("prelu", "gelu_tanh", "clip", "root"),
}
OPENED |= {f"{name}_backward" for name in (*OPENED, "tanh", "sigmoid")}

Formula: TypeAlias = Any  # an argument, a constant, or a tuple of a step's name and its formulas

_STEPS = {
    *("add", "subtract", "multiply", "divide", "maximum", "minimum", "negative", "absolute", "sqrt", "sign", "where"),
    *("exp", "expm1", "log", "log1p", "tanh", "sigmoid", "sin", "cos"),
}
_TESTS: dict[str, Any] = {
    **{name: lambda a, b, name=name: (name, a, b) for name in ("less", "less_equal", "equal", "not_equal")},
    "greater": lambda a, b: ("less", b, a),
    "greater_equal": lambda a, b: ("less_equal", b, a),
    "isnan": lambda x: ("not_equal", x, x),
    "isinf": lambda x: ("equal", ("absolute", x), np.inf),
    "isfinite": lambda x: ("less", ("absolute", x), np.inf),
}
_LOGIC: dict[str, Any] = {
    **dict.fromkeys(["logical_and", "bitwise_and"], lambda a, b: ("multiply", a, b)),
    **dict.fromkeys(["logical_or", "bitwise_or"], lambda a, b: ("maximum", a, b)),
    **dict.fromkeys(["logical_xor", "bitwise_xor"], lambda a, b: ("not_equal", a, b)),
    **dict.fromkeys(["logical_not", "invert"], lambda x: ("equal", x, 0)),
}
_POWERS: dict[Any, Any] = {
    2: lambda x: ("multiply", x, x),
    3: lambda x: ("multiply", ("multiply", x, x), x),
    4: lambda x: ("multiply", ("multiply", x, x), ("multiply", x, x)),
    0.5: lambda x: ("sqrt", x),
    -1: lambda x: ("divide", 1, x),
}


class Result(NamedTuple):
    value: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    reduction: str | None  # "sum", "max" or "min", over the axes on which `shape` is 1


class Chain(NamedTuple):
    """Values are numbered: first the arrays, then the constants, then the steps."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    constants: list[float]
    steps: list[tuple[Any, ...]]  # each a name, and the numbers of its operands
    results: list[Result]


def _reference(chain: Chain, *arrays: Array) -> tuple[Array, ...]:
    """The steps of a chain, one after the other."""
    given: list[Any] = [*arrays, *chain.constants]
    values = [np.broadcast_to(x, chain.shape).astype(chain.dtype) for x in given]
    for name, *sources in chain.steps:
        function = activations.sigmoid.reference if name == "sigmoid" else getattr(np, name)
        values.append(np.asarray(function(*(values[source] for source in sources)), chain.dtype))
    results = []
    for number, shape, dtype, reduction in chain.results:
        axes = tuple(axis for axis, size in enumerate(shape) if size == 1)
        y = values[number] if reduction is None else getattr(values[number], reduction)(axes, keepdims=True)
        results.append(np.asarray(y, dtype))
    return tuple(results)


fused_elementwise = Op(_reference, "fused_elementwise")
fused_elementwise.kernel("cpu")(kernel)


class _Link(NamedTuple):
    """An instruction that a chain can hold."""

    instruction: Instruction
    shape: tuple[int, ...]
    dtype: np.dtype[Any] | None  # in which it computes; None for logic, which either serves
    formula: Formula
    reduction: str | None = None


def fused(program: Program) -> Program:
    """The same program, with each chain as one instruction.

    Joinable instructions wait until another one needs a result of theirs. Then each gets the lowest level that is
    above those of the other chains that it reads from, and all of one level, shape and dtype make a chain.
    """
    instructions = [part for each in program.instructions for part in _without_mean(each)]
    readers: dict[Value, list[Instruction | None]] = defaultdict(list)
    for instruction in instructions:
        for arg in instruction.inputs:
            readers[arg].append(instruction)
    for y in program.outputs:
        if isinstance(y, Value):
            readers[y].append(None)

    done: list[Instruction] = []
    waiting: dict[tuple[Any, ...], list[Any]] = defaultdict(list)  # links by (level, shape, dtype), views by (level,)
    places: dict[Value | None, tuple[Any, ...]] = {}

    def flush() -> None:
        for place in sorted(waiting, key=lambda place: (place[0], -len(place))):
            done.extend(waiting[place] if len(place) == 1 else [_joined(waiting[place], place[2], readers)])
        waiting.clear()
        places.clear()

    for instruction in instructions:
        link, before = _as_link(instruction), [places[arg] for arg in instruction.inputs if arg in places]
        if link is not None:
            dtype = link.dtype or next((place[2] for place in before if len(place) == 3), FLOATS[0])
            level = max((place[0] + (place[1:] != (link.shape, dtype)) for place in before), default=0)
            waiting[level, link.shape, dtype].append(link)
            places[instruction.results[0]] = (level,) if link.reduction else (level, link.shape, dtype)
        elif before and _is_view(instruction):
            level = max(place[0] for place in before)
            waiting[level,].append(instruction)
            places.update(dict.fromkeys(instruction.results, (level,)))
        else:
            if before or instruction.op is assign:  # what waits may read the buffer's old value
                flush()
            done.append(instruction)
    flush()
    return replace(program, instructions=done)


def _is_view(instruction: Instruction) -> bool:
    name = instruction.op.name
    return not is_foreign(instruction.op) and name in VIEWS and len(instruction.inputs) == 1


def _without_mean(instruction: Instruction) -> list[Instruction]:
    if instruction.op is not mean or instruction.args[0].dtype not in FLOATS or 0 in instruction.args[0].shape:
        return [instruction]
    (x, axes), y = instruction.args, instruction.results[0]
    summed, count = Value(y.shape, y.dtype), prod(x.shape[axis] for axis in axes)  # type: ignore[union-attr]
    return [Instruction(total, [x, axes], [summed]), Instruction(UFUNCS[np.divide], [summed, count], [y])]


def _as_link(instruction: Instruction) -> _Link | None:
    name, args, y = instruction.op.name, instruction.args, instruction.results[0]
    if is_foreign(instruction.op) or instruction.several or y is None or y.dtype not in (*FLOATS, BOOL):
        return None
    operands = args[:1] if name in ("sum", "max", "min", "astype") else args
    if not all(map(_is_operand, operands)) or not all(0 not in getattr(x, "shape", ()) for x in operands):
        return None
    if y.dtype == BOOL:
        dtype = np.result_type(*(getattr(x, "dtype", x) for x in operands))
        if name in _LOGIC and dtype == BOOL:
            return _Link(instruction, y.shape, None, _LOGIC[name](*args))
        return _Link(instruction, y.shape, dtype, _TESTS[name](*args)) if name in _TESTS and dtype in FLOATS else None
    if name in ("sum", "max", "min"):
        x, row = args[0], prod(args[0].shape) // prod(y.shape)
        by_rows = row <= LONGEST_ROW and all(size == 1 for size in y.shape[min(args[1], default=0) :])
        return _Link(instruction, x.shape, y.dtype, x, name) if by_rows or prod(y.shape) <= MOST_SUMS else None
    if name == "power" and isinstance(args[1], int | float | np.number) and args[1] in _POWERS:
        return _Link(instruction, y.shape, y.dtype, _POWERS[args[1]](args[0]))
    formula = {
        "square": ("multiply", args[0], args[0]),
        "reciprocal": ("divide", 1, args[0]),
        "astype": ("copy", args[0]),
    }.get(name, (name, *args) if name in _STEPS else None)
    return None if formula is None else _Link(instruction, y.shape, y.dtype, formula)


def _is_operand(x: Any) -> bool:
    if isinstance(x, Value) or (type(x) is np.ndarray and x.flags.aligned):
        return x.dtype in (*FLOATS, BOOL)
    return isinstance(x, int | float | np.bool_ | np.integer | np.float32)


def _joined(links: list[_Link], dtype: np.dtype[Any], readers: dict[Value, list[Any]]) -> Instruction:
    """One instruction for the links of a chain. Only what is read outside it is stored."""
    arrays: dict[int, Any] = {}
    constants: dict[str, float] = {}
    numbers: dict[tuple[Any, ...], int] = {}  # of the steps
    inside: dict[Any, Any] = {}  # by Value: its step

    def operand(formula: Formula) -> tuple[str, Any]:
        if isinstance(formula, Value) and formula in inside:
            return inside[formula]
        if isinstance(formula, tuple):
            step = (formula[0], *map(operand, formula[1:]))
            return "step", numbers.setdefault(step, len(numbers))
        if isinstance(formula, Value | np.ndarray):
            arrays[id(formula)] = formula
            return "array", id(formula)
        constants[repr(float(formula))] = float(formula)
        return "constant", repr(float(formula))

    members, stored = {id(link.instruction) for link in links}, []
    for link in links:
        y, found = link.instruction.results[0], operand(link.formula)
        if found[0] != "step":
            found = operand(("copy", link.formula))
        if not link.reduction:
            inside[y] = found
        if link.reduction or any(id(reader) not in members for reader in readers[y]):  # type: ignore[index]
            stored.append((y, found, link.reduction))

    order = [*(("array", key) for key in arrays), *(("constant", key) for key in constants)]
    number = {place: i for i, place in enumerate([*order, *(("step", i) for i in range(len(numbers)))])}
    chain = Chain(
        links[0].shape,
        dtype,
        list(constants.values()),
        [(name, *map(number.get, sources)) for name, *sources in numbers],
        [Result(number[found], y.shape, y.dtype, reduction) for y, found, reduction in stored],  # type: ignore[union-attr]
    )
    return Instruction(fused_elementwise, [chain, *arrays.values()], [y for y, _, _ in stored], True)
