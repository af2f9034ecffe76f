"""`@kernel`: a Numba function that Python starts as a number of tasks on the thread pool.

@kernel
def _double(task: Task, x: Floats, y: Floats, size: int) -> None:
    start, stop = share(task, size)
    for i in range(start, stop):
        y[i] = 2 * x[i]

_double(tasks_for(x.size), x, y, x.size)
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ... import host
from . import capture
from .compiling import START, Unit, compile_entry, declare, inline
from .lowering import Module
from .machine import TASK_FUNCTION
from .memory import empty
from .pointers import FLOATS, INDEX, INDICES, Floats, argument_types, call
from .target import LANES
from .thread_pool import SERIAL, get_pool, run_job

LEAST_WORK = 16_384  # simple operations on floats that make a task worth handing to another core
TASKS_A_THREAD = 4  # more than one, so that a thread that falls behind can be helped


class Task(NamedTuple):
    number: int
    tasks: int
    scratch: Floats  # this thread's own; as many floats as the launch asked for


@inline
def share(task: Task, size: int) -> tuple[int, int]:
    """This task's part of range(size)."""
    return size * task.number // task.tasks, size * (task.number + 1) // task.tasks


@inline
def share_vectors(task: Task, size: int) -> tuple[int, int]:
    """This task's part of range(size), cut between whole vectors."""
    start, stop = share(task, (size + LANES - 1) // LANES)
    return start * LANES, min(stop * LANES, size)


def tasks_for(work: int, most: int = 1 << 30) -> int:
    """How many tasks to cut `work` into, where it has `most` parts."""
    if work < 2 * LEAST_WORK:
        return 1
    threads = host.threads
    tasks = min(work // LEAST_WORK, most, threads * TASKS_A_THREAD if threads > 1 else 1)
    return tasks - tasks % threads if tasks > threads else tasks


def kernel(body: Callable[..., None]) -> Callable[..., None]:
    """Turn `body(task, *args)` into `launch(tasks, *args, scratch=0)`, which is compiled at its first call."""
    unit = declare(body, _define_entry)
    entries: dict[str, Callable[..., None]] = {}  # by the precision of products

    def launch(tasks: int, *args: Any, scratch: int = 0) -> None:
        if (entry := entries.get(precision := host.precision)) is None:
            entry = entries[precision] = _compile(unit, len(args), precision)
        pool = SERIAL if tasks == 1 else get_pool(host.threads)
        if scratch:
            scratch += -scratch % 32  # no two threads write to one cache line
        room = empty((pool.threads * scratch,)) if scratch else None
        entry(pool.control, tasks, room, scratch, args)
        if (noting := capture.current.get()) is not None:
            noting.launches.append(capture.Launch(entry, (tasks, room, scratch, args)))

    return launch


def _compile(unit: Unit, given: int, precision: str) -> Callable[..., None]:
    if given != (taken := len(argument_types(unit.function)) - 1):
        raise TypeError(f"{unit.function.__name__} takes {taken} arguments, not {given}")
    return compile_entry(unit, precision)


def _define_entry(module: Module, body: Callable[..., None]) -> None:
    """Put the arguments on the stack, and hand the pool a C function that reads them and calls the body."""
    task_type, *others = argument_types(body)

    def start(builder: Any, control: Any, tasks: Any, scratch: Any, scratch_size: Any, args: Any) -> None:
        inner = module.define("task", TASK_FUNCTION.return_type, *TASK_FUNCTION.args)
        address, *task = inner.function.args
        unpacked = cgutils.unpack_tuple(inner, inner.load(inner.inttoptr(address, args.type.as_pointer())))
        module.call(inner, body, [module.context.make_tuple(inner, task_type, task), *unpacked])
        inner.ret_void()

        pointers = inner.function, cgutils.alloca_once_value(builder, args)
        addresses = [builder.ptrtoint(each, INDEX) for each in pointers]
        scratch = builder.udiv(builder.ptrtoint(scratch, INDEX), INDEX(4))
        call(builder, run_job.symbol, ir.VoidType(), control, *addresses, tasks, scratch, scratch_size)

    module.define_for_python(START, [INDICES, types.int64, FLOATS, types.int64, types.Tuple(others)], start)
