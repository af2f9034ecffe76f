"""The few machine instructions that the thread pool needs and Numba does not offer."""

import os
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .pointers import BYTES, FLOATS, INDEX, INDICES, call, primitive
from .target import X86

_INT, _VOID = ir.IntType(32), ir.VoidType()
_FLUSH_DENORMALS = 0x8040  # MXCSR's "flush to zero" and "denormals are zero"

TASK_FUNCTION = ir.FunctionType(_VOID, [INDEX, INDEX, INDEX, ir.FloatType().as_pointer()])


@primitive(types.int64, INDICES)
def atomic_read(builder: Any, word: Any) -> Any:
    return builder.load_atomic(word, "acquire", 8)


@primitive(types.void, INDICES, types.int64)
def atomic_write(builder: Any, word: Any, value: Any) -> None:
    builder.store_atomic(value, word, "release", 8)


@primitive(types.int64, INDICES, types.int64)
def atomic_add(builder: Any, word: Any, value: Any) -> Any:
    """Returns what the word held before."""
    return builder.atomic_rmw("add", word, value, "seq_cst")


@primitive(types.boolean, INDICES, types.int64, types.int64)
def compare_and_swap(builder: Any, word: Any, old: Any, new: Any) -> Any:
    """Write `new` if the word still holds `old`, and say whether it did."""
    return builder.extract_value(builder.cmpxchg(word, old, new, "seq_cst"), 1)


@primitive(types.void)
def pause(builder: Any) -> None:
    """Tell the core that this is a waiting loop."""
    if X86:
        call(builder, "llvm.x86.sse2.pause", _VOID)


@primitive(types.void)
def yield_core(builder: Any) -> None:
    """Let a thread that is waiting for this core have it."""
    if os.name == "posix":
        call(builder, "sched_yield", _INT)


@primitive(types.void, types.int64)
def sleep_on(builder: Any, lock: Any) -> None:
    """CPython's own locks work on every platform, and need no GIL."""
    call(builder, "PyThread_acquire_lock", _INT, builder.inttoptr(lock, BYTES), _INT(1))


@primitive(types.void, types.int64)
def wake(builder: Any, lock: Any) -> None:
    call(builder, "PyThread_release_lock", _VOID, builder.inttoptr(lock, BYTES))


@primitive(types.void, types.int64, types.int64, types.int64, types.int64, FLOATS)
def call_task(builder: Any, address: Any, *args: Any) -> None:
    """Run one task with denormal numbers flushed to zero, and leave the thread's floating-point mode as it was.

    Behind dead units Adam's moments decay into denormals, on which x86 cores can be many times slower.
    """
    function = builder.inttoptr(address, TASK_FUNCTION.as_pointer())
    if not X86:
        builder.call(function, args)
        return
    before, during = cgutils.alloca_once(builder, _INT), cgutils.alloca_once(builder, _INT)
    call(builder, "llvm.x86.sse.stmxcsr", _VOID, builder.bitcast(before, BYTES))
    builder.store(builder.or_(builder.load(before), _INT(_FLUSH_DENORMALS)), during)
    call(builder, "llvm.x86.sse.ldmxcsr", _VOID, builder.bitcast(during, BYTES))
    builder.call(function, args)
    call(builder, "llvm.x86.sse.ldmxcsr", _VOID, builder.bitcast(before, BYTES))


@primitive(types.void)
def keep_denormals(builder: Any) -> None:
    """For the rest of a task, compute with denormal numbers as NumPy does."""
    if X86:
        mode = cgutils.alloca_once(builder, _INT)
        call(builder, "llvm.x86.sse.stmxcsr", _VOID, builder.bitcast(mode, BYTES))
        builder.store(builder.and_(builder.load(mode), _INT(~_FLUSH_DENORMALS)), mode)
        call(builder, "llvm.x86.sse.ldmxcsr", _VOID, builder.bitcast(mode, BYTES))
