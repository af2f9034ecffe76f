"""A program made ready to run: a Python function with one line for each launch, and no work but that.

The first run writes the function. On the `cpu` backend it captures what each kernel launches, with arrays that stay
in place from run to run. So a value is either *static*, at an address that the launches hold, or *dynamic*, in a
variable: the arguments, the parameters, and the results of ops that are simply called again.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product, starmap
from typing import Any

import numpy as np

from minigrad import random
from minigrad.autodiff.recording import is_foreign
from minigrad.autodiff.views import shares_memory
from minigrad.backend import replay
from minigrad.backend.arrays import on_gpu
from minigrad.backend.replay import Stale
from minigrad.compiler.program import VIEWS, Instruction, Program, Value, is_basic
from minigrad.errors import UnsupportedError
from minigrad.ops.indexing import getitem_backward
from minigrad.ops.op import Op

_SMALL = 4096  # elements; below this an array is not worth sharing memory with others


class Plan:
    """`run(*arrays)` takes the program's inputs and then the arrays of its parameters and buffers.

    The results belong to the caller, but for those whose positions are `resident`: they are the same arrays at each
    run, and hold until the next run of a plan with this arena. `Stale` means that a run has changed nothing, and
    that the function itself has to be called.
    """

    def __init__(self, program: Program, arena: Any, resident: Sequence[int] = ()) -> None:
        self._program: Program = program
        self._arena, self._resident = arena, resident
        self.in_double_precision = program.in_double_precision
        self.has_residents = arena is not None
        self.launches = 0  # and other calls, in one run
        self.gives_way = False  # whether any error is `Stale`, since the function may have an `except` for it
        self.run: Callable[..., Sequence[Any]] = self._first_run

    def _first_run(self, *arrays: Any) -> Sequence[Any]:
        writer, stream = _Writer(self._program, self._arena), random.get_state()
        try:
            results = writer.write(arrays, self._resident)
        except BaseException as error:
            random.set_state(stream)
            if self.gives_way and isinstance(error, Exception):
                raise Stale from error
            raise
        self.run, self.launches = writer.function(self.gives_way), writer.calls
        return results


class _Writer:
    """Runs a program, and writes the lines that run it again."""

    def __init__(self, program: Program, arena: Any) -> None:
        self.program, self.arena = program, arena
        self.arrays: dict[Value, Any] = {}  # of this run, for as long as they are needed
        self.names: dict[Value, str] = {}  # of the dynamic ones
        self.constants: dict[str, Any] = {"Stale": Stale, "asarray": np.asarray, "empty": replay.empty}
        self.parameters = [self._variable(each) for each in (*program.inputs, *program.owned.values())]
        self.returned_once: set[Value] = set()
        self.handed_over: set[Value] = set()  # those of them that nothing else reads
        self.fresh: set[Value] = set()  # those that get new memory in each run, and so need no copy
        self.lines: list[str] = []
        self.calls, self.threaded = 0, False

    def write(self, arrays: Sequence[Any], resident: Sequence[int]) -> list[Any]:
        program = self.program
        self.arrays.update(zip((*program.inputs, *program.owned.values()), arrays, strict=True))
        for draw in range(1, program.draws + 1):
            key = program.keys.get(draw, Value((), np.dtype(np.uint64)))
            self.arrays[key] = random.next_key()
            self.lines.append(f"{self._variable(key)} = {self._constant(random.next_key)}()")

        last_reader = {arg: each for each in program.instructions for arg in each.inputs}
        kept = {y for y in program.outputs if isinstance(y, Value)}
        given = Counter(y for i, y in enumerate(program.outputs) if isinstance(y, Value) and i not in resident)
        self.returned_once = {y for y in kept if given[y] == 1}
        self.handed_over = self.returned_once - last_reader.keys()
        for instruction in program.instructions:
            self._run(instruction)
            for each in dict.fromkeys((*instruction.inputs, *instruction.results)):
                if each is not None and each not in kept and last_reader.get(each, instruction) is instruction:
                    if each in self.names and np.size(self.arrays[each]) >= _SMALL:
                        self.lines.append(f"del {self.names[each]}")
                    del self.arrays[each]

        outputs = [self._output(y, i in resident) for i, y in enumerate(program.outputs)]
        self.lines.append(f"return ({''.join(text + ', ' for text, _ in outputs)})")
        return [result for _, result in outputs]

    def function(self, gives_way: bool) -> Callable[..., Any]:
        lines = self.lines
        if gives_way:
            lines = ["try:", *(f"    {line}" for line in lines), "except Exception:", "    raise Stale"]
        if self.program.draws:  # a run that is given up must not have moved the stream
            start, rewind = self._constant(random.get_state), self._constant(random.set_state)
            lines = [f"stream = {start}()", "try:", *(f"    {line}" for line in lines)]
            lines += ["except BaseException:", f"    {rewind}(stream)", "    raise"]
        if self.threaded:
            lines = [f"pool = {self._constant(replay.thread_pool())}().control", *lines]
        text = "\n    ".join([f"def run({', '.join(self.parameters)}):", *lines])
        exec(text, self.constants)  # the text holds names of the writer's own making, and nothing of the user's
        return self.constants["run"]

    def _run(self, instruction: Instruction) -> None:
        op = instruction.op
        args = [self.arrays[arg] if isinstance(arg, Value) else arg for arg in instruction.args]
        dynamic = {self.names[arg]: self.arrays[arg] for arg in instruction.inputs if arg in self.names}
        capture = None
        if self.arena is None or is_foreign(op) or not all(type(x) is np.ndarray for x in dynamic.values()):
            y = Op.__call__(op, *args)
        elif op.name in VIEWS and _is_view(y := op.reference(*args), args[0]) and _picks_by_constants(instruction):
            if not dynamic:
                return self._keep(instruction, y)
            return self._call(instruction, op.reference, y)
        elif isinstance(op.reference, np.ufunc) and op.reference.nout == 1 and not _has_kernel(op, args):
            return self._call_into(instruction, op.reference(*args))
        elif op is getitem_backward and is_basic(instruction.args[2:]):
            return self._place(instruction, op.reference(*args))
        else:
            y, capture = replay.captured(op, args, self.arena)
        is_captured = capture is not None and not self._is_ambiguous(instruction)
        if not (is_captured and any(self._launch(instruction, capture, y, dynamic, fresh) for fresh in (True, False))):
            self._call(instruction, partial(Op.__call__, op) if op.in_library or op.kernels else op.reference, y)

    def _is_ambiguous(self, instruction: Instruction) -> bool:
        """Whether a launch would not show which of two arguments it reads, since they coincide in this run."""
        arrays = [self.arrays[arg] for arg in dict.fromkeys(instruction.inputs) if arg in self.names]
        constants = [arg for arg in instruction.args if isinstance(arg, np.ndarray)]
        return len(set(map(id, arrays))) < len(arrays) or any(starmap(np.may_share_memory, product(arrays, constants)))

    def _launch(self, instruction: Instruction, capture: Any, y: Any, dynamic: dict[str, Any], fresh: bool) -> bool:
        """Write the captured launches, unless they use a dynamic array in a way that they would not follow."""
        ys = dict(zip(instruction.results, y if instruction.several else (y,), strict=True))
        new = {value: array for value, array in ys.items() if fresh and value in self.handed_over and _is_large(array)}
        made = {f"n{len(self.constants)}_{i}": array for i, array in enumerate(new.values())}
        layouts = {name: self._constant((array.shape, array.dtype, array.strides)) for name, array in made.items()}
        lines, named = [f"{name} = empty(*{layout})" for name, layout in layouts.items()], {}
        try:
            for function, args, on_host, result in capture.launches:
                given = [self._argument(arg, dynamic | made, on_host) for arg in args]
                if on_host:
                    named[id(result)] = target = f"h{len(self.constants)}"
                    lines.append(f"{target} = {self._constant(function)}({', '.join(given)})")
                else:
                    pool = "pool" if args[0] > 1 else self._constant(replay.serial_control())
                    self.threaded |= args[0] > 1
                    lines.append(f"{self._constant(function)}({pool}, {', '.join(given)})")
        except _Unfollowed:
            return False
        ys.pop(None, None)
        static = [array for value, array in ys.items() if id(array) not in named and value not in new]
        if any(type(a) is not np.ndarray or _overlaps(a, dynamic | made) for a in static):
            return False
        if any(id(a) in named or _overlaps(a, dynamic) for a in made.values()):
            return False
        self.lines += lines
        self.calls += len(capture.launches)
        self.names.update(zip(new, made, strict=True))
        self.fresh.update(new)
        for value, array in ys.items():
            self.arrays[value] = array  # type: ignore[index]
            if id(array) in named:
                self.arrays[value] = np.asarray(array)  # type: ignore[index]
                self.lines.append(f"{self._variable(value)} = asarray({named[id(array)]})")  # type: ignore[arg-type]
        return True

    def _argument(self, arg: Any, dynamic: dict[str, Any], on_host: bool) -> str:
        """The text for an argument of a launch."""
        frozen = self._frozen(arg, dynamic, on_host)
        return frozen if isinstance(frozen, _Text) else self._constant(frozen)

    def _frozen(self, arg: Any, dynamic: dict[str, Any], on_host: bool) -> Any:
        """An argument that does not keep the arena's memory in use, or the text that makes it if it is dynamic."""
        if isinstance(arg, tuple):
            items = [self._frozen(item, dynamic, on_host) for item in arg]
            if not any(isinstance(item, _Text) for item in items):
                return tuple(items)
            return _Text(f"({''.join((x if isinstance(x, _Text) else self._constant(x)) + ', ' for x in items)})")
        if not isinstance(arg, np.ndarray):
            return arg
        for name, array in dynamic.items():
            if arg is array:
                return _Text(name)
        sharing = [name for name, array in dynamic.items() if np.may_share_memory(arg, array)]
        if not sharing:
            return self.arena.alias(arg)
        if on_host or len(sharing) > 1 or arg.ctypes.data != dynamic[sharing[0]].ctypes.data:
            raise _Unfollowed
        return _Text(sharing[0])

    def _call(self, instruction: Instruction, function: Callable[..., Any], y: Any) -> None:
        """Write a call whose results are dynamic."""
        ys = y if instruction.several else (y,)
        names = ["_" if value is None else self._variable(value) for value in instruction.results]
        call = f"{self._constant(function)}({', '.join(map(self._text, instruction.args))})"
        self.lines.append(f"{', '.join(names)}{',' * instruction.several} = {call}")
        self.calls += 1
        unforeseeable = is_foreign(instruction.op) or not instruction.op.differentiable
        for name, value, array in zip(names, instruction.results, ys, strict=True):
            if value is not None:
                if type(array) is not np.ndarray and not on_gpu(array):
                    array = np.asarray(array)
                    self.lines.append(f"{name} = asarray({name})")
                if array.shape != value.shape:
                    raise UnsupportedError(f"The shape of {instruction.op.name}'s result depends on the values.")
                if unforeseeable:
                    layout = self._constant((array.shape, array.strides, array.dtype))
                    self.lines.append(f"if ({name}.shape, {name}.strides, {name}.dtype) != {layout}: raise Stale")
                if value in self.returned_once and self._is_new(array, instruction, ys):
                    self.fresh.add(value)
                self.arrays[value] = array

    def _is_new(self, array: Any, instruction: Instruction, results: Sequence[Any]) -> bool:
        """Whether a result shares no memory with an argument or another result."""
        given = [self.arrays[arg] if isinstance(arg, Value) else arg for arg in instruction.args]
        others = [x for x in (*given, *results) if type(x) is type(array)]
        is_known = not is_foreign(instruction.op) and instruction.op.name not in VIEWS
        return is_known and sum(shares_memory(array, x) for x in others) <= 1

    def _call_into(self, instruction: Instruction, y: Any) -> None:
        """Write a call of a ufunc, whose result stays where it is."""
        y = self._static_copy(np.asarray(y), "K")
        given = [*map(self._text, instruction.args), f"out={self._constant(self.arena.alias(y))}"]
        self.lines.append(f"{self._constant(instruction.op.reference)}({', '.join(given)})")
        self.calls += 1
        self._keep(instruction, y)

    def _place(self, instruction: Instruction, y: Any) -> None:
        """Write the gradient of a slice: zeros, and dy among them. A small array keeps its zeros from run to run."""
        y = self._static_copy(y, "C")
        whole, (dy, _, *index) = self.arena.alias(y), instruction.args
        if y.size >= _SMALL:
            self.lines.append(f"{self._constant(whole.fill)}(0)")
        self.lines.append(f"{self._constant(whole)}[{self._constant(tuple(index))}] = {self._text(dy)}")
        self.calls += 1
        self._keep(instruction, y)

    def _keep(self, instruction: Instruction, y: Any) -> None:
        self.arrays.update(zip(instruction.results, y if instruction.several else (y,), strict=True))  # type: ignore[arg-type]

    def _static_copy(self, x: Any, order: str) -> Any:
        if x.size < _SMALL or self.arena is None:
            return x.copy(order)
        axes = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]) if order == "K" else 0)
        copy = self.arena.empty(tuple(x.shape[axis] for axis in axes), x.dtype).transpose(np.argsort(axes))
        np.copyto(copy, x)
        return copy

    def _output(self, y: Any, resident: bool) -> tuple[str, Any]:
        """The text for one leaf of the result, and what it is in this run."""
        array, text = self.arrays[y] if isinstance(y, Value) else y, self._text(y)
        if resident and self.arena is not None and not on_gpu(array):
            if not isinstance(y, Value) or y in self.names or not array.flags.c_contiguous:
                array = self.arrays[Value(array.shape, array.dtype)] = self._static_copy(array, "C")
                self.lines.append(f"{self._constant(np.copyto)}({self._constant(self.arena.alias(array))}, {text})")
                self.calls += 1
            array = self.arena.alias(array)
            return self._constant(array), array
        if isinstance(y, Value) and not y.shape and not on_gpu(array):
            return f"{text}[()]", array[()]
        if resident or not (isinstance(array, np.ndarray) or on_gpu(array)):
            return text, array
        return text if isinstance(y, Value) and y in self.fresh else f"{text}.copy('K')", array.copy("K")

    def _text(self, arg: Any) -> str:
        if not isinstance(arg, Value):
            return self._constant(arg)
        return self.names.get(arg) or self._constant(self.arena.alias(self.arrays[arg]))

    def _variable(self, value: Value) -> str:
        return self.names.setdefault(value, f"v{len(self.names)}")

    def _constant(self, x: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = x
        return name


class _Text(str):
    """Source text, as opposed to a constant that is a string."""


class _Unfollowed(Exception):
    """A launch uses a part or a view of a dynamic array."""


def _is_view(y: Any, x: Any) -> bool:
    return all(
        isinstance(item, np.ndarray) and np.may_share_memory(item, x) for item in (y if type(y) is tuple else [y])
    )


def _is_large(y: Any) -> bool:
    return type(y) is np.ndarray and y.size >= 4 * _SMALL and y.flags.forc


def _picks_by_constants(instruction: Instruction) -> bool:
    return not any(isinstance(arg, Value) for arg in instruction.args[1:])


def _overlaps(array: Any, dynamic: dict[str, Any]) -> bool:
    return any(np.may_share_memory(array, other) for other in dynamic.values())


def _has_kernel(op: Op, args: list[Any]) -> bool:
    """Of the ufuncs only `add` has one, for two large float32 arrays of one shape."""
    is_large = np.size(args[0]) > _SMALL
    return is_large and bool(op.kernels) and len({(np.shape(x), getattr(x, "dtype", None)) for x in args}) == 1
