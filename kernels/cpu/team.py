"""One pool of threads for all the work of a step.

A job is a function and a number of tasks. The calling thread deals the tasks out in runs, one run for each thread,
so that the same core tends to meet the same data in kernel after kernel. It then works through its own run, and
steals from the far end of the others'. So it never waits for a thread that has not started, which is what makes a
busy neighbour cheap. Idle threads spin for about as long as Python takes between two kernels, and then sleep. While
they spin they offer their core to others, so that a worker which shares one is rarely stopped in mid-task.

What a task computes never depends on the thread that runs it, so results are the same from run to run.
Numba's own pools do not serve: OpenMP's is not safe across `fork`, and the plain one not across threads.
"""

import atexit
import ctypes
import os
import threading

import numpy as np
from numba.core.compiler_lock import global_compiler_lock

from .compiling import compile_entry, inline, routine
from .machine import atomic_add, atomic_read, atomic_replace, atomic_write, call_task, give_way, pause, sleep_on, wake
from .pointers import INDICES, Indices, nothing
from .target import X86

# The threads share a board of 64-bit words. Those that different threads write stand a cache line or two apart.
LINE = 16
THREADS, STOP, TAKEN = 0, 1, LINE
FUNCTION, ARGUMENTS, TASKS, SCRATCH, SCRATCH_SIZE = range(2 * LINE, 2 * LINE + 5)
PENDING = 3 * LINE
SEATS = 4 * LINE  # then a line for each thread, with:
RUN, ASLEEP, LOCK = range(3)  # RUN holds the next task in its low half, and the end of the run in its high half

HALF = 1 << 32
CALLER_ASLEEP = 1 << 40  # added to PENDING
SPINS = 8_000 if X86 else 200_000  # some 0.2 ms
PATIENCE = SPINS // 32  # spins between two offers


@inline
def _claim(board: Indices, thread: int) -> int:
    """The next task of this thread's run, else the last one of another's, else -1."""
    for turn in range(board[THREADS]):
        word = board + (SEATS + (thread + turn) % board[THREADS] * LINE + RUN)
        while True:
            run = atomic_read(word)
            start, end = run & (HALF - 1), run >> 32
            if start == end:
                break
            if atomic_replace(word, run, run - HALF if turn else run + 1):
                return end - 1 if turn else start
    return -1


@inline
def _work(board: Indices, thread: int) -> None:
    # The job is read only after a claim: it cannot end, and be replaced, while one of its tasks is unfinished.
    task = _claim(board, thread)
    while task >= 0:
        scratch = nothing() + (board[SCRATCH] + thread * board[SCRATCH_SIZE])
        call_task(board[FUNCTION], board[ARGUMENTS], task, board[TASKS], scratch)
        if atomic_add(board + PENDING, -1) == CALLER_ASLEEP + 1:
            wake(board[SEATS + LOCK])
        task = _claim(board, thread)


@routine
def run_job(board: Indices, function: int, arguments: int, tasks: int, scratch: int, scratch_size: int) -> None:
    """Run all tasks, and return when they are done. `scratch` is an address, counted in floats."""
    threads = board[THREADS]
    if tasks == 1 or threads == 1 or not atomic_replace(board + TAKEN, 0, 1):  # another Python thread has the pool
        for task in range(tasks):
            call_task(function, arguments, task, tasks, nothing() + scratch)
        return

    board[FUNCTION], board[ARGUMENTS], board[TASKS] = function, arguments, tasks
    board[SCRATCH], board[SCRATCH_SIZE] = scratch, scratch_size
    atomic_write(board + PENDING, tasks)
    busy = min(threads, tasks)
    for thread in range(busy):
        seat = board + (SEATS + thread * LINE)
        atomic_write(seat + RUN, tasks * thread // busy + tasks * (thread + 1) // busy * HALF)
        if atomic_read(seat + ASLEEP) and atomic_replace(seat + ASLEEP, 1, 0):
            wake(seat[LOCK])
    _work(board, 0)

    for _ in range(SPINS):
        if atomic_read(board + PENDING) == 0:
            break
        pause()
    else:  # whoever holds the last task may be waiting for this very core
        if atomic_add(board + PENDING, CALLER_ASLEEP):
            sleep_on(board[SEATS + LOCK])
    atomic_write(board + TAKEN, 0)


def _serve(board: Indices, thread: int) -> None:
    seat = board + (SEATS + thread * LINE)
    idle = 0
    while not atomic_read(board + STOP):
        run = atomic_read(seat + RUN)
        if run & (HALF - 1) != run >> 32:
            _work(board, thread)
            idle = 0
        elif idle < SPINS:
            pause()
            idle += 1
            if idle % PATIENCE == 0:
                give_way()
        else:  # a job that arrives just now finds this thread awake and wakes nobody; the caller then does it all
            atomic_write(seat + ASLEEP, 1)
            sleep_on(seat[LOCK])
            idle = 0


def _python_api(name: str, result: type | None, *arguments: type) -> "ctypes._FuncPointer":
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_allocate_lock = _python_api("PyThread_allocate_lock", ctypes.c_void_p)
_acquire_lock = _python_api("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
_release_lock = _python_api("PyThread_release_lock", None, ctypes.c_void_p)


class Team:
    """The calling thread and `threads - 1` workers."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.board = np.zeros(SEATS + threads * LINE, np.int64)
        self.board[THREADS] = threads
        self.workers: list[threading.Thread] = []
        if threads == 1:
            return
        serve = compile_entry(_serve, [INDICES, INDICES.dtype], like=_serve)
        for thread in range(threads):
            lock = self.board[SEATS + thread * LINE + LOCK] = _allocate_lock()
            _acquire_lock(lock, 0)
            if thread:
                worker = threading.Thread(target=serve, args=(self.board, thread), name="minigrad", daemon=True)
                worker.start()
                self.workers.append(worker)

    def stop(self) -> None:
        """End the workers. A job that is under way is finished by its caller."""
        self.board[STOP] = 1
        for thread, worker in enumerate(self.workers, start=1):
            seat = self.board[SEATS + thread * LINE :]
            while worker.is_alive():
                if seat[ASLEEP]:
                    seat[ASLEEP] = 0
                    _release_lock(int(seat[LOCK]))
                worker.join(0.001)


ALONE = Team(1)
_current = ALONE


def team_of(threads: int) -> Team:
    """The pool, started or resized if need be."""
    global _current
    team = _current
    if team.threads != threads:
        with global_compiler_lock:
            if _current.threads != threads:
                _current.stop()
                _current = ALONE if threads == 1 else Team(threads)
            team = _current
    return team


def _before_fork() -> None:
    """A child gets no threads, so there are none at a fork. Each side starts its own when next it needs them."""
    global_compiler_lock.acquire()  # nor may a child inherit a compilation that is half done
    team_of(1)


def _after_fork() -> None:
    global_compiler_lock.release()


atexit.register(team_of, 1)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
