"""One pool of threads for all the work of a step.

A job is a function and a number of tasks. The calling thread deals the tasks out in runs, one run for each thread,
so that the same core tends to meet the same data in kernel after kernel. It then works through its own run, and
steals from the far end of the others'. So it never waits for a thread that has not started, which is what makes a
busy neighbour cheap. Idle threads spin for about as long as Python takes between two kernels, and then sleep. While
they spin they yield their core to others, so that a worker which shares one is rarely stopped in mid-task.

What a task computes never depends on the thread that runs it, so results are the same from run to run.
Numba's own pools do not serve: OpenMP's is not safe across `fork`, and the plain one not across threads.
"""

import atexit
import ctypes
import os
import threading
from collections.abc import Callable

import numpy as np
from numba.core.compiler_lock import global_compiler_lock

from ... import host
from .compiling import START, Unit, compile_entry, inline, routine
from .lowering import Module
from .machine import (
    atomic_add,
    atomic_read,
    atomic_write,
    call_task,
    compare_and_swap,
    pause,
    sleep_on,
    wake,
    yield_core,
)
from .pointers import Indices, argument_types, nothing
from .target import X86

# The threads share a control block of 64-bit words. Those that different threads write stand a cache line or two apart.
LINE = 16
THREADS, STOP, IN_USE = 0, 1, LINE
FUNCTION, ARGUMENTS, TASKS, SCRATCH, SCRATCH_SIZE = range(2 * LINE, 2 * LINE + 5)
PENDING = 3 * LINE
QUEUES = 4 * LINE  # then a task queue for each thread, a line long, with:
RUN, ASLEEP, LOCK = range(3)  # RUN holds the next task in its low half, and the end of the run in its high half

HALF = 1 << 32
CALLER_ASLEEP = 1 << 40  # added to PENDING
SPINS = 8_000 if X86 else 200_000  # some 0.2 ms
SPINS_A_YIELD = SPINS // 32
STACK_SIZE = 8 << 20  # bytes for each worker, whatever `threading.stack_size` is; untouched pages cost nothing


@inline
def _claim(control: Indices, thread: int) -> int:
    """The next task of this thread's run, else the last one of another's, else -1."""
    for turn in range(control[THREADS]):
        word = control + (QUEUES + (thread + turn) % control[THREADS] * LINE + RUN)
        while True:
            run = atomic_read(word)
            start, end = run & (HALF - 1), run >> 32
            if start == end:
                break
            if compare_and_swap(word, run, run - HALF if turn else run + 1):
                return end - 1 if turn else start
    return -1


@inline
def _work(control: Indices, thread: int) -> None:
    # The job is read only after a claim: it cannot end, and be replaced, while one of its tasks is unfinished.
    task = _claim(control, thread)
    while task >= 0:
        scratch = nothing() + (control[SCRATCH] + thread * control[SCRATCH_SIZE])
        call_task(control[FUNCTION], control[ARGUMENTS], task, control[TASKS], scratch)
        if atomic_add(control + PENDING, -1) == CALLER_ASLEEP + 1:
            wake(control[QUEUES + LOCK])
        task = _claim(control, thread)


@routine
def run_job(control: Indices, function: int, arguments: int, tasks: int, scratch: int, scratch_size: int) -> None:
    """Run all tasks, and return when they are done. `scratch` is an address, counted in floats."""
    threads = control[THREADS]
    if tasks == 1 or threads == 1 or not compare_and_swap(control + IN_USE, 0, 1):  # another Python thread has the pool
        for task in range(tasks):
            call_task(function, arguments, task, tasks, nothing() + scratch)
        return

    control[FUNCTION], control[ARGUMENTS], control[TASKS] = function, arguments, tasks
    control[SCRATCH], control[SCRATCH_SIZE] = scratch, scratch_size
    atomic_write(control + PENDING, tasks)
    busy = min(threads, tasks)
    for thread in range(busy):
        queue = control + (QUEUES + thread * LINE)
        atomic_write(queue + RUN, tasks * thread // busy + tasks * (thread + 1) // busy * HALF)
        if atomic_read(queue + ASLEEP) and compare_and_swap(queue + ASLEEP, 1, 0):
            wake(queue[LOCK])
    _work(control, 0)

    for _ in range(SPINS):
        if atomic_read(control + PENDING) == 0:
            break
        pause()
    else:  # whoever holds the last task may be waiting for this very core
        if atomic_add(control + PENDING, CALLER_ASLEEP):
            sleep_on(control[QUEUES + LOCK])
    atomic_write(control + IN_USE, 0)


def _worker_loop(control: Indices, thread: int) -> None:
    queue = control + (QUEUES + thread * LINE)
    idle = 0
    while not atomic_read(control + STOP):
        run = atomic_read(queue + RUN)
        if run & (HALF - 1) != run >> 32:
            _work(control, thread)
            idle = 0
        elif idle < SPINS:
            pause()
            idle += 1
            if idle % SPINS_A_YIELD == 0:
                yield_core()
        else:  # a job that arrives just now finds this thread awake and wakes nobody; the caller then does it all
            atomic_write(queue + ASLEEP, 1)
            sleep_on(queue[LOCK])
            idle = 0


def _define_worker(module: Module, loop: Callable[..., None]) -> None:
    module.define_for_python(START, argument_types(loop), lambda builder, *args: module.call(builder, loop, args))


def _python_api(name: str, result: type | None, *arguments: type) -> "ctypes._FuncPointer":
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_allocate_lock = _python_api("PyThread_allocate_lock", ctypes.c_void_p)
_acquire_lock = _python_api("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
_release_lock = _python_api("PyThread_release_lock", None, ctypes.c_void_p)


class ThreadPool:
    """The calling thread and `threads - 1` workers."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.control = np.zeros(QUEUES + threads * LINE, np.int64)
        self.control[THREADS] = threads
        self.workers: list[threading.Thread] = []

    def start(self) -> None:
        worker_loop = compile_entry(Unit(_worker_loop, _define_worker))
        for thread in range(self.threads):
            lock = self.control[QUEUES + thread * LINE + LOCK] = _allocate_lock()
            _acquire_lock(lock, 0)
        theirs = threading.stack_size(STACK_SIZE)
        try:
            for thread in range(1, self.threads):
                worker = threading.Thread(target=worker_loop, args=(self.control, thread), name="minigrad", daemon=True)
                worker.start()
                self.workers.append(worker)
        finally:
            threading.stack_size(theirs)

    def stop(self) -> None:
        """End the workers. A job that is under way is finished by its caller."""
        self.control[STOP] = 1
        for thread, worker in enumerate(self.workers, start=1):
            queue = self.control[QUEUES + thread * LINE :]
            while worker.is_alive():
                if queue[ASLEEP]:
                    queue[ASLEEP] = 0
                    _release_lock(int(queue[LOCK]))
                worker.join(0.001)


SERIAL = ThreadPool(1)
_current = SERIAL


def get_pool(threads: int) -> ThreadPool:
    """The pool, started or resized if need be."""
    global _current
    pool = _current
    if pool.threads != threads:
        with global_compiler_lock, host.uninterrupted():
            if _current.threads != threads:
                _current.stop()
                _current = SERIAL
                if threads > 1:
                    pool = ThreadPool(threads)
                    pool.start()
                    _current = pool
            pool = _current
    return pool


def _before_fork() -> None:
    """A child gets no threads, so there are none at a fork. Each side starts its own when next it needs them."""
    global_compiler_lock.acquire()  # nor may a child inherit a compilation that is half done
    get_pool(1)


def _after_fork() -> None:
    global_compiler_lock.release()


atexit.register(get_pool, 1)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
