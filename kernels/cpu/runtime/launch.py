"""`@kernel`: a Numba function that Python starts as a number of tasks on the thread pool.

@kernel
def _double(task: Task, x: Floats, y: Floats, size: int) -> None:
    start, stop = share(task, size)
    for i in range(start, stop):
        y[i] = 2 * x[i]

_double(tasks_for(x.size), x, y, x.size)
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ... import host
from .compiling import OPTIONS, compile_entry, inline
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
    entry = None

    def launch(tasks: int, *args: Any, scratch: int = 0) -> None:
        nonlocal entry
        if entry is None:
            entry = _compile(body, len(args))
        pool = SERIAL if tasks == 1 else get_pool(host.threads)
        if scratch:
            scratch += -scratch % 32  # no two threads write to one cache line
            entry(pool.control, tasks, empty((pool.threads * scratch,)), scratch, args)
        else:
            entry(pool.control, tasks, None, 0, args)

    return launch


start_tasks: Any = None  # each kernel's copy of `_entry` sees its own


def _entry(control: Any, tasks: int, scratch: Any, scratch_size: int, args: Any) -> None:
    start_tasks(control, tasks, scratch, scratch_size, args)


def _compile(body: Callable[..., None], given: int) -> Any:
    task_type, *others = argument_types(body)
    if given != len(others):
        raise TypeError(f"{body.__name__} takes {len(others)} arguments, not {given}")
    entry_types = [INDICES, types.int64, FLOATS, types.int64, types.Tuple(others)]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        """Put the arguments on the stack, and hand the pool a C function that reads them and calls the body."""
        control, tasks, scratch, scratch_size, args = values
        dispatcher = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)(body)
        compiled = dispatcher.get_compile_result(types.void(task_type, *others))
        context.add_linking_libs([compiled.library])

        function = ir.Function(builder.module, TASK_FUNCTION, "task")
        function.linkage = "internal"
        inner = ir.IRBuilder(function.append_basic_block())
        address, *task = function.args
        unpacked = cgutils.unpack_tuple(inner, inner.load(inner.inttoptr(address, args.type.as_pointer())))
        arguments = [context.make_tuple(inner, task_type, task), *unpacked]
        context.call_internal_no_propagate(inner, compiled.fndesc, compiled.signature, arguments)
        inner.ret_void()

        addresses = [builder.ptrtoint(each, INDEX) for each in (function, cgutils.alloca_once_value(builder, args))]
        scratch = builder.udiv(builder.ptrtoint(scratch, INDEX), INDEX(4))
        call(builder, run_job.symbol, ir.VoidType(), control, *addresses, tasks, scratch, scratch_size)
        return context.get_dummy_value()

    @intrinsic
    def start(context: Any, control: Any, tasks: Any, scratch: Any, scratch_size: Any, args: Any) -> Any:
        return types.void(*entry_types), generate

    return compile_entry(FunctionType(_entry.__code__, {**globals(), "start_tasks": start}), entry_types, like=body)
