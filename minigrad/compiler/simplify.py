"""Dropping dead work and sharing common work. No rewrite here changes a result by as much as a bit."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from minigrad.autodiff.recording import is_foreign
from minigrad.compiler.program import VIEWS, Instruction, Program, Value, assign, constant_key, is_basic
from minigrad.errors import UnsupportedError
from minigrad.ops import shapes
from minigrad.ops.arithmetic import UFUNCS, where
from minigrad.ops.linear import linear, linear_backward

# Ops that matter though nothing uses their result.
EFFECTS = {"check_indices", "check_values", "require_finite", "assign"}
_BROADCASTING = {*UFUNCS.values(), where}


def simplified(program: Program) -> Program:
    """The same program, less what is computed twice, changes nothing, or is never used."""
    same: dict[Value, Any] = {}
    makers: dict[Value, Instruction] = {}
    seen: dict[Any, Instruction] = {}
    kept = []
    for old in program.instructions:
        new = replace(old, args=[same.get(arg, arg) if isinstance(arg, Value) else arg for arg in old.args])
        if is_foreign(new.op) or new.op is assign:
            kept.append(new)
        elif (alias := _rewrite(new, makers)) is not None:
            same[new.results[0]] = alias  # type: ignore[index]
        elif (first := seen.setdefault((new.op, constant_key(new.args)), new)) is not new:
            same.update(zip(new.results, first.results, strict=True))  # type: ignore[arg-type]
        else:
            kept.append(new)
            makers.update(dict.fromkeys(new.results, new))  # type: ignore[arg-type]
    outputs = [same.get(y, y) if isinstance(y, Value) else y for y in program.outputs]
    _check_writes(kept, outputs)
    return replace(program, instructions=_alive(kept, outputs), outputs=outputs)


def _rewrite(instruction: Instruction, makers: dict[Value, Instruction]) -> Value | None:
    """Make an instruction simpler in place. If its result is just one of its arguments, return that."""
    name, args, y = instruction.op.name, instruction.args, instruction.results[0]
    if y is None:
        return None
    if name in ("getitem", "getitem_backward") and _takes_all(args[1 if name == "getitem" else 2 :], args[0], y):
        name, instruction.op, args[1:] = "reshape", shapes.reshape, [y.shape]
    maker = makers.get(args[0]) if isinstance(args[0], Value) else None
    if instruction.op in _BROADCASTING:
        _drop_broadcasts(instruction, makers, y)
    elif maker is not None and name == maker.op.name == "reshape":
        args[0] = maker.args[0]
    elif maker is not None and name == maker.op.name == "transpose":
        args[:] = maker.args[0], tuple(maker.args[1][axis] for axis in args[1])

    if name == "multiply" and _is(args[0], 1):
        args.reverse()
    unchanged = isinstance(args[0], Value) and (args[0].shape, args[0].dtype) == (y.shape, y.dtype)
    if unchanged and (
        name in ("identity", "stop_gradient", "positive", "reshape", "broadcast", "astype", "copy")
        or (name in ("multiply", "divide", "power") and _is(args[1], 1))
        or (name == "transpose" and list(args[1]) == sorted(args[1]))
        or (name == "conjugate" and y.dtype.kind == "f")
    ):
        return args[0]
    if name == "multiply" and _is(args[0], -1):
        args.reverse()
    if name == "multiply" and _is(args[1], -1) and (args[0].shape, args[0].dtype) == (y.shape, y.dtype):
        instruction.op, instruction.args = UFUNCS[np.negative], args[:1]
    return None


def _drop_broadcasts(instruction: Instruction, makers: dict[Value, Instruction], y: Value) -> None:
    """An op that broadcasts needs neither a broadcast argument nor an array of equal constants, if its shape stays."""
    args = instruction.args
    for i, arg in enumerate(args):
        small: Any = None
        if isinstance(arg, Value) and arg in makers and makers[arg].op is shapes.broadcast:
            small = makers[arg].args[0]
        elif isinstance(arg, np.ndarray) and arg.size and arg.tobytes() == (first := arg.flat[0]).tobytes() * arg.size:
            small = first
        others = [getattr(other, "shape", ()) for other in args[:i] + args[i + 1 :]]
        if small is not None and np.broadcast_shapes(small.shape, *others) == y.shape:
            args[i] = small


def _takes_all(index: list[Any], x: Any, y: Value) -> bool:
    """Whether an index only adds or drops axes of length 1."""
    in_order = is_basic(index) and all(getattr(item, "step", None) is None for item in index)
    return in_order and prod(x.shape) == prod(y.shape)


def _is(x: Any, number: int) -> bool:
    return isinstance(x, int | float | np.integer | np.floating) and x == number


def _alive(instructions: list[Instruction], outputs: list[Any]) -> list[Instruction]:
    needed = {y for y in outputs if isinstance(y, Value)}
    kept: list[Instruction] = []
    for instruction in reversed(instructions):
        used = [y in needed for y in instruction.results]
        if not any(used) and instruction.op.name not in EFFECTS:
            continue
        parts = _without_unused(instruction, used)
        kept += reversed(parts)
        needed.update(*(part.inputs for part in parts))
    return kept[::-1]


def _without_unused(instruction: Instruction, used: list[bool]) -> list[Instruction]:
    """A backward op gives several gradients at once, and some of those can be left out."""
    op, args, (first, *rest) = instruction.op, instruction.args, instruction.results
    if not is_foreign(op) and "need_dx" in op.signature.arguments and not used[0]:
        position = op.signature.arguments.index("need_dx")
        return [replace(instruction, args=[*args[:position], False, *args[position + 1 :]], results=[None, *rest])]
    if op is linear_backward and used == [True, False, False] and isinstance(weight := args[2], Value):
        transposed = Value(weight.shape[::-1], weight.dtype)
        turn = Instruction(shapes.transpose, [weight, (1, 0)], [transposed])
        return [turn, Instruction(linear, [args[0], transposed, None], [first])]
    return [instruction]


def _check_writes(instructions: list[Instruction], outputs: list[Any]) -> None:
    """What is read after the buffers have been written must not lie in one of them."""
    writes = [each.args for each in instructions if each.op is assign]
    written = {buffer for buffer, _ in writes}
    for each in instructions:
        if each.op.name in VIEWS and written.intersection(each.inputs):
            written.update(each.results)
    if any(isinstance(y, Value) and y in written for y in (*outputs, *(new for _, new in writes))):
        raise UnsupportedError("It keeps the old value of a buffer that it changes.")
