"""One kernel for every chain: it runs a small register program over blocks that fit the first-level cache.

A register holds one block of numbers, so choosing an instruction costs little beside running it, and no value in the
middle of a chain reaches memory. A block is some rows of the last axis, or a part of one row. Operands are read
through their strides, which are 0 along the axes that they are broadcast over; sums are written in the same way.
Truths are the numbers 0 and 1.

A table says where each register's numbers are. So an operand that lies as a register would is not copied, and AIM
makes the next instruction write straight into a result.
"""

import math
from typing import Any, NamedTuple

from ..runtime.compiling import inline
from ..runtime.launch import Task, kernel, share
from ..runtime.machine import keep_denormals
from ..runtime.pointers import Arrays, Doubles, Indices, array_at
from .elementary import LARGEST_ANGLE, exp, expm1, like, log, log1p, sigmoid, sine, tanh
from .primitives import EIGHT, add_eights, address, as_bytes, as_doubles, cast, fill_eight, pointer, sum_eights

# An instruction is five words: what to do, the register to write, and three more registers or other numbers.
WORDS = 5
ARITHMETIC = (
    *("add", "subtract", "multiply", "divide", "maximum", "minimum", "less", "less_equal", "equal", "not_equal"),
    *("where", "negative", "absolute", "sqrt", "sign", "exp", "expm1", "log", "log1p", "tanh", "sigmoid", "sin", "cos"),
)
ADD, SUBTRACT, MULTIPLY, DIVIDE, MAXIMUM, MINIMUM, LESS, LESS_EQUAL, EQUAL, NOT_EQUAL = range(10)
WHERE, NEGATIVE, ABSOLUTE, SQRT, SIGN, EXP, EXPM1, LOG, LOG1P, TANH, SIGMOID, SIN, COS = range(10, 23)
CONSTANT, LOAD, AIM, STORE, REDUCE_ROWS, REDUCE, FINISH = range(23, 30)
SUM, LARGEST, SMALLEST = range(3)

# An operand is a row of a table: its dtype, then its strides in elements from the last axis to the first.
SINGLE, DOUBLE, TRUTH = range(3)
DTYPE, COLUMN, ROW, OUTER = range(4)


class Chain(NamedTuple):
    code: Indices
    setup: int  # how many instructions at the start run once for each task, and not for each block
    length: int  # where those for a block end, and those begin that add up the tasks' parts of the sums
    end: int
    constants: Doubles
    arrays: Arrays
    operands: Indices
    sizes: Indices  # of the axes, from the last to the first
    rank: int
    height: int  # the rows of a block
    width: int
    blocks: int
    register: int  # its size, in numbers
    registers: int
    parts: Doubles  # (tasks, part)
    part: int
    tasks: int


@inline
def _compute(what: int, y: Any, a: Any, b: Any, c: Any, n: int) -> None:
    zero, one = like(a[0], 0), like(a[0], 1)
    if what == ADD:
        for j in range(n):
            y[j] = a[j] + b[j]
    elif what == MULTIPLY:
        for j in range(n):
            y[j] = a[j] * b[j]
    elif what == SUBTRACT:
        for j in range(n):
            y[j] = a[j] - b[j]
    elif what == DIVIDE:
        for j in range(n):
            y[j] = a[j] / b[j]
    elif what == MAXIMUM:
        for j in range(n):
            y[j] = _combine(LARGEST, a[j], b[j])
    elif what == MINIMUM:
        for j in range(n):
            y[j] = _combine(SMALLEST, a[j], b[j])
    elif what <= NOT_EQUAL:
        # Which of less, equal and the rest count as true.
        below = one if what != EQUAL else zero
        same = one if what in (LESS_EQUAL, EQUAL) else zero
        other = one if what == NOT_EQUAL else zero
        for j in range(n):
            y[j] = below if a[j] < b[j] else same if a[j] == b[j] else other
    elif what == WHERE:
        for j in range(n):
            yes, no = b[j], c[j]
            y[j] = yes if a[j] != zero else no
    elif what == NEGATIVE:
        for j in range(n):
            y[j] = -a[j]
    elif what == ABSOLUTE:
        for j in range(n):
            y[j] = abs(a[j])
    elif what == SQRT:
        for j in range(n):
            y[j] = math.sqrt(a[j])
    elif what == SIGN:
        for j in range(n):
            y[j] = one if a[j] > zero else -one if a[j] < zero else abs(a[j])
    else:
        _transcendental(what, y, a, n)


@inline
def _transcendental(what: int, y: Any, a: Any, n: int) -> None:
    if what == EXP:
        for j in range(n):
            y[j] = exp(a[j])
    elif what == EXPM1:
        for j in range(n):
            y[j] = expm1(a[j])
    elif what == LOG:
        for j in range(n):
            y[j] = log(a[j])
    elif what == LOG1P:
        for j in range(n):
            y[j] = log1p(a[j])
    elif what == TANH:
        for j in range(n):
            y[j] = tanh(a[j])
    elif what == SIGMOID:
        for j in range(n):
            y[j] = sigmoid(a[j])
    else:
        large, turns = False, 1.0 if what == COS else 0.0
        for j in range(n):
            y[j] = sine(a[j], turns)
            large |= abs(a[j]) > like(a[j], LARGEST_ANGLE)
        for j in range(n if large else 0):
            if abs(a[j]) > LARGEST_ANGLE:
                y[j] = math.cos(a[j]) if what == COS else math.sin(a[j])


@inline
def _combine(how: int, a: float, b: float) -> float:
    """As NumPy's add, maximum and minimum do it: NaN comes through."""
    if how == SUM:
        return a + b
    return a if (a > b if how == LARGEST else a < b) | (a != a) else b


@inline
def _reduce(how: int, x: Any, n: int) -> float:
    if how == SUM:
        total = like(0.0, sum_eights(x, n // EIGHT))
        for j in range(n - n % EIGHT, n):
            total += x[j]
        return total
    extreme = x[0]
    for j in range(1, n):
        extreme = _combine(how, extreme, x[j])
    return like(0.0, extreme)


@inline
def _load(x: Any, row: int, column: int, y: Any, height: int, width: int) -> None:
    if row == column * width:
        height, width = 1, height * width
    for i in range(height):
        source, target = x + i * row, y + i * width
        if column == 0:
            for j in range(0, width, EIGHT):  # a register has room for the excess
                fill_eight(target + j, source[0])
        else:
            for j in range(width):
                target[j] = source[j * column]  # LLVM adds a version for a stride of 1


@inline
def _store(x: Any, y: Any, n: int) -> None:
    for j in range(n):
        y[j] = x[j]


@inline
def _accumulate(how: int, x: Any, y: Doubles, row: int, column: int, height: int, width: int) -> None:
    if row == 0 and column == 0:
        height, width = 1, height * width
    done = width - width % EIGHT if how == SUM and row == 0 and column == 1 else 0
    for j in range(0, done, EIGHT):
        add_eights(y + j, x + j, width, height)
    for i in range(height if done < width else 0):
        source, target = x + i * width, y + i * row
        if column == 0:
            target[0] = _combine(how, target[0], _reduce(how, source, width))
        elif how == SUM:
            for j in range(done, width):
                target[j * column] += source[j]
        else:
            for j in range(width):
                target[j * column] = _combine(how, target[j * column], like(0.0, source[j]))


@inline
def _offset(chain: Chain, operand: Indices, outer: int, top: int, left: int) -> int:
    offset = top * operand[ROW] + left * operand[COLUMN]
    for axis in range(2, chain.rank):
        offset += outer % chain.sizes[axis] * operand[COLUMN + axis]
        outer //= chain.sizes[axis]
    return offset


@inline
def _execute(task: Task, chain: Chain, registers: Any, first: int, last: int, block: int) -> None:
    """Run some instructions on one block. The registers have the chain's own dtype."""
    columns, rows = chain.sizes[0], chain.sizes[1]
    across, down = (columns + chain.width - 1) // chain.width, (rows + chain.height - 1) // chain.height
    outer, top, left = block // across // down, block // across % down * chain.height, block % across * chain.width
    height, width = min(chain.height, rows - top), min(chain.width, columns - left)
    places, aim = cast(registers + chain.registers * chain.register, chain.code), 0
    for line in range(first, last):
        word = chain.code + line * WORDS
        what, y = word[0], registers + word[1] * chain.register
        if what < CONSTANT:
            y, aim = pointer(aim, y) if aim else y, 0
            a, b, c = pointer(places[word[2]], y), pointer(places[word[3]], y), pointer(places[word[4]], y)
            _compute(what, y, a, b, c, height * width)
            places[word[1]] = address(y)
        elif what == CONSTANT:
            _load(chain.constants + word[2], 0, 0, y, 1, chain.register)
            places[word[1]] = address(y)
        else:
            operand = chain.operands + word[2] * (COLUMN + chain.rank)
            array, offset = array_at(chain.arrays, word[2]), _offset(chain, operand, outer, top, left)
            row, column, x = operand[ROW], operand[COLUMN], pointer(places[word[1]], y)
            if what == LOAD:
                if word[3] and (height == 1 or row == width):
                    y = cast(array, y) + offset
                elif operand[DTYPE] == SINGLE:
                    _load(array + offset, row, column, y, height, width)
                elif operand[DTYPE] == DOUBLE:
                    _load(as_doubles(array) + offset, row, column, y, height, width)
                else:
                    _load(as_bytes(array) + offset, row, column, y, height, width)
                places[word[1]] = address(y)
            elif what == AIM:
                aim = address(cast(array, y) + offset)
            elif what == STORE and operand[DTYPE] == TRUTH:
                _store(x, as_bytes(array) + offset, height * width)
            elif what == STORE:
                _store(x, cast(array, y) + offset, height * width)
            elif what == REDUCE_ROWS:
                for i in range(height):
                    cast(array, y)[offset + i * row] = _reduce(word[3], x + i * width, width)
            else:
                own = chain.parts + (task.number * chain.part + word[4] + offset)
                _accumulate(word[3], x, own, row, column, height, width)


@inline
def _run(task: Task, chain: Chain, finishing: bool, registers: Any) -> None:
    """A FINISH instruction holds a reduction's size, its array, its kind, and its place in each task's part."""
    keep_denormals()
    if not finishing:
        for line in range(chain.length, chain.end):
            word = chain.code + line * WORDS
            own = chain.parts + (task.number * chain.part + word[4])
            for j in range(word[1]):
                own[j] = 0 if word[3] == SUM else -math.inf if word[3] == LARGEST else math.inf
        start, stop = share(task, chain.blocks)
        for block in range(start - 1, stop):  # the first turn is the setup, on block 0, which is a whole one
            first, last = (0, chain.setup) if block < start else (chain.setup, chain.length)
            _execute(task, chain, registers, first, last, 0 if block < start else block)
    for line in range(chain.length, chain.end if task.tasks == 1 else 0):
        word = chain.code + line * WORDS
        for j in range(word[1]):
            total = chain.parts[word[4] + j]
            for other in range(1, chain.tasks):
                total = _combine(word[3], total, chain.parts[other * chain.part + word[4] + j])
            cast(array_at(chain.arrays, word[2]), registers)[j] = total


@kernel
def run_float32(task: Task, chain: Chain, finishing: bool) -> None:
    _run(task, chain, finishing, task.scratch)


@kernel
def run_float64(task: Task, chain: Chain, finishing: bool) -> None:
    _run(task, chain, finishing, as_doubles(task.scratch))
