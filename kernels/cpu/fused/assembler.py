"""From a chain of ops and the arrays that it meets to the interpreter's program: axes, blocks and registers."""

from math import prod
from typing import Any

import numpy as np

from ..runtime.launch import tasks_for
from ..runtime.memory import FLOAT, Array, empty
from . import interpreter as machine

BLOCK = 512  # numbers in a register, at the most
LEAST_BLOCK = 64
CACHE = 24 << 10  # bytes that the registers should fit in
MOST_PARTS = 1 << 18  # numbers in all tasks' parts of the sums together

_DTYPES = {FLOAT: machine.SINGLE, np.dtype(np.float64): machine.DOUBLE, np.dtype(bool): machine.TRUTH}
_REDUCTIONS = {"sum": machine.SUM, "max": machine.LARGEST, "min": machine.SMALLEST}


def fused_elementwise(chain: Any, *arrays: Array) -> tuple[Array, ...]:
    """See the op of this name. Results lie in memory as the first operand of full size does."""
    shape = chain.shape
    strides = [_strides(np.broadcast_to(array, shape)) for array in arrays]
    lead = next(
        (each for each in strides if all(step or size == 1 for step, size in zip(each, shape, strict=True))), None
    )
    order = sorted(range(len(shape)), key=lambda axis: -abs(lead[axis]) if lead else 0)
    results = [
        _room(result.shape, result.dtype, range(len(shape)) if result.reduction else order) for result in chain.results
    ]
    strides += [_strides(np.broadcast_to(result, shape)) for result in results]
    sizes, strides = _merged([shape[axis] for axis in order], [[each[axis] for axis in order] for each in strides])

    # An operand that is the same in every block is loaded once. That depends on the blocks, which depend on the number
    # of registers, so guess first that rows are whole.
    for whole_rows in (True, False):
        code, setup, registers = _assemble(chain, arrays, strides, whole_rows)
        room = min(BLOCK, max(LEAST_BLOCK, CACHE // chain.dtype.itemsize // registers // LEAST_BLOCK * LEAST_BLOCK))
        if sizes[0] <= room:
            break
    width = min(sizes[0], room)
    height = min(sizes[1], room // width)
    blocks = -(-sizes[0] // width) * -(-sizes[1] // height) * prod(sizes[2:])

    length, part = len(code), 0
    for line in [line for line in code if line[0] == machine.REDUCE]:
        size = results[line[2] - len(arrays)].size
        code.append([machine.FINISH, size, line[2], line[3], part])
        line[4], part = part, part + size
    tasks = tasks_for(prod(shape) * len(code) // 4, min(blocks, max(1, MOST_PARTS // max(part, 1))))
    everything, register = (*arrays, *results), -(-(height * width + machine.EIGHT) // 16) * 16
    operands = [[_DTYPES[array.dtype], *each] for array, each in zip(everything, strides, strict=True)]
    program = machine.Chain(
        np.array(code, np.int64), setup, length, len(code), np.array(chain.constants, np.float64),
        everything, np.array(operands, np.int64), np.array(sizes, np.int64), len(sizes),
        height, width, blocks, register, registers, np.empty((tasks, part)), part, tasks,
    )  # fmt: skip
    run = machine.run_float32 if chain.dtype == FLOAT else machine.run_float64
    run(tasks, program, False, scratch=registers * (register * chain.dtype.itemsize // 4 + 2))
    if part and tasks > 1:
        run(1, program, True)
    return tuple(results)


def _strides(array: Array) -> list[int]:
    return [0 if size == 1 else step // array.itemsize for step, size in zip(array.strides, array.shape, strict=True)]


def _room(shape: tuple[int, ...], dtype: Any, order: Any) -> Array:
    """An uninitialised array whose axes lie in memory in this order."""
    memory = empty((-(-prod(shape) * dtype.itemsize // 8) * 2,)).view(dtype)[: prod(shape)]
    return memory.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def _merged(shape: list[int], strides: list[list[int]]) -> tuple[list[int], list[list[int]]]:
    """At least two sizes, and each operand's strides, from the last axis to the first. Axes merge where they can."""
    sizes: list[int] = []
    merged: list[list[int]] = [[] for _ in strides]
    for axis in reversed([axis for axis, size in enumerate(shape) if size > 1]):
        if sizes and all(each[axis] == own[-1] * sizes[-1] for each, own in zip(strides, merged, strict=True)):
            sizes[-1] *= shape[axis]
        else:
            sizes.append(shape[axis])
            for each, own in zip(strides, merged, strict=True):
                own.append(each[axis])
    missing = max(2 - len(sizes), 0)
    return sizes + [1] * missing, [own + [0] * missing for own in merged]


def _assemble(chain: Any, arrays: Any, strides: list[list[int]], whole_rows: bool) -> tuple[list[list[int]], int, int]:
    """The instructions, how many of them are the setup, and the number of registers."""
    inputs, first_step = len(arrays), len(arrays) + len(chain.constants)
    setup = [[machine.CONSTANT, i, i, 0, 0] for i in range(len(chain.constants))]
    registers = {inputs + i: i for i in range(len(chain.constants))}  # by the number of the value
    for i in range(inputs):
        if not any(strides[i][1 if whole_rows else 0 :]):
            registers[i] = len(setup)
            setup.append([machine.LOAD, len(setup), i, 0, 0])

    last_use = {source: number for number, (_, *sources) in enumerate(chain.steps, first_step) for source in sources}
    stores: dict[int, list[int]] = {}
    for position, result in enumerate(chain.results):
        stores.setdefault(result.value, []).append(position)
    code: list[list[int]] = []
    free: list[int] = []
    count = len(setup)

    def define(value: int, what: int, *words: int) -> None:
        nonlocal count
        registers[value] = free.pop() if free else (count := count + 1) - 1
        code.append([what, registers[value], *words, 0, 0][: machine.WORDS])

    for number, (name, *sources) in enumerate(chain.steps, first_step):
        for source in sources:
            if source not in registers:
                define(source, machine.LOAD, source, arrays[source].dtype == chain.dtype and strides[source][0] == 1)
        if name == "copy":
            sources = [sources[0]] * 2
        positions = stores.get(number, [])
        plain = [i for i in positions if not chain.results[i].reduction and chain.results[i].dtype == chain.dtype]
        code += [[machine.AIM, 0, inputs + position, 0, 0] for position in plain[:1]]
        # The result never shares a register with an operand, or LLVM's check for overlap would pick its slow loop.
        define(number, machine.ARITHMETIC.index("maximum" if name == "copy" else name), *map(registers.get, sources))  # type: ignore[arg-type]
        for position in sorted({*positions} - {*plain[:1]}):
            reduction, own = chain.results[position].reduction, strides[inputs + position]
            by_rows = whole_rows and not own[0] and all(own[1:])
            what = machine.STORE if reduction is None else machine.REDUCE_ROWS if by_rows else machine.REDUCE
            code.append([what, registers[number], inputs + position, _REDUCTIONS.get(reduction, 0), 0])
        ended = {value for value in (number, *sources) if last_use.get(value, number) == number}
        free += sorted(registers[value] for value in ended if registers[value] >= len(setup))
    return setup + code, len(setup), count
