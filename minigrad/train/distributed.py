"""The processes that train together. Under `mpiexec` they talk through MPI; otherwise there is only this one."""

import atexit
import functools
import io
import json
import os
import sys
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from minigrad.backend.arrays import Array
from minigrad.backend.threads import get_num_threads, set_num_threads
from minigrad.errors import BackendError, ConfigError, MinigradError, import_extra

_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")
_LARGEST_MESSAGE = 2**28  # items: MPI before version 4 counts in 32 bits
_SECONDS_TO_FORWARD_OUTPUT = 0.3


class ProcessGroup:
    """This process's `rank` among `size` processes. Every rank must make the same calls in the same order."""

    def __init__(self, mpi: Any = None) -> None:
        self._mpi = mpi
        self._comm: Any = mpi and mpi.COMM_WORLD.Dup()  # a copy, so that a user's messages never mix with ours
        self.rank: int = self._comm.rank if mpi else 0
        self.size: int = self._comm.size if mpi else 1
        self._complete = True

    def all_reduce(self, values: Array) -> Array:
        """Replace a flat array by its sum over all ranks."""
        if self.size > 1:
            for part in _messages(values):
                self._comm.Allreduce(self._mpi.IN_PLACE, part)
        return values

    def any(self, flag: bool) -> bool:
        """Whether any rank has the flag set."""
        return flag if self.size == 1 else bool(self.all_reduce(np.array([flag], np.int64))[0])

    def broadcast(self, message: bytes, root: int = 0) -> bytes:
        """One rank's message, on all of them."""
        if self.size == 1:
            return message
        length = self.all_reduce(np.array([len(message) * (self.rank == root)], np.int64))[0]
        buffer = np.frombuffer(message, np.uint8).copy() if self.rank == root else np.empty(length, np.uint8)
        for part in _messages(buffer):
            self._comm.Bcast(part, root)
        return buffer.tobytes()

    def broadcast_json(self, value: Any) -> Any:
        """Rank 0's JSON value, on all ranks."""
        return value if self.size == 1 else json.loads(self.broadcast(json.dumps(value).encode()))

    def all_gather(self, value: Any) -> list[Any]:
        """Every rank's JSON value, on all ranks."""
        return [json.loads(self.broadcast(json.dumps(value).encode(), root)) for root in range(self.size)]

    def check_same(self, settings: dict[str, Any]) -> None:
        """Refuse settings that differ among the ranks, which would leave some of them waiting forever."""
        first = self.broadcast_json(settings)
        for name, value in settings.items():
            if value != first.get(name):
                raise ConfigError(
                    f"Rank {self.rank} has {name} = {value}, but rank 0 has {first.get(name)}. Give every rank the "
                    "same settings and all of the data: each takes its own slice of every batch."
                )

    def broadcast_arrays(self, arrays: Mapping[str, Array], root: int = 0) -> dict[str, Array]:
        """One rank's named host arrays, on all of them."""
        file = io.BytesIO()
        if self.rank == root:
            np.savez(file, np.array(list(arrays), str), *arrays.values())
        with np.load(io.BytesIO(self.broadcast(file.getvalue(), root))) as saved:
            return {str(name): saved[f"arr_{place}"] for place, name in enumerate(saved["arr_0"], 1)}

    def all_present(self, here: bool = True) -> bool:
        """Whether every rank is still running. A rank that exits calls this with False, so that none waits forever."""
        self._complete = self._complete and not self.any(not here)
        return self._complete

    @contextmanager
    def abort_on_error(self, *shared: type[BaseException]) -> Iterator[None]:
        """End the whole job if this rank fails, unless with one of the errors that all ranks raise at once."""
        try:
            yield
        except BaseException as error:
            if self.size == 1 or isinstance(error, shared):
                raise
            expected = isinstance(error, MinigradError)
            text = f"{error}\n" if expected else traceback.format_exc()
            sys.stdout.flush()
            print(f"Rank {self.rank} of {self.size} failed, which ends the job: {text}", end="", file=sys.stderr)
            sys.stderr.flush()
            time.sleep(_SECONDS_TO_FORWARD_OUTPUT)  # an abort drops what the launcher has not yet passed on
            self._comm.Abort(2 if expected else 1)

    def _share_cores(self) -> None:
        """Divide the cores among the ranks on one host, so that their threads do not compete."""
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
        host = self._mpi.Get_processor_name()
        everyone = self.all_gather([host, list(cores)])
        sharing = sum(other == host and not cores.isdisjoint(used) for other, used in everyone)
        set_num_threads(max(1, min(get_num_threads(), len(cores) // sharing)))

    def _leave(self) -> None:
        if not self._mpi.Is_finalized():
            self.all_present(here=False)


SINGLE_PROCESS = ProcessGroup()


def _messages(values: Array) -> Iterator[Array]:
    return (values[start : start + _LARGEST_MESSAGE] for start in range(0, len(values), _LARGEST_MESSAGE))


def _launched() -> int:
    """How many processes the launcher says that it started."""
    if os.environ.get("MINIGRAD_MPI") == "0":
        return 1
    names = (*_SIZE_VARIABLES, "SLURM_STEP_NUM_TASKS") if "PMIX_RANK" in os.environ else _SIZE_VARIABLES
    return next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdigit()), 1)


@functools.cache
def default_group() -> ProcessGroup:
    """The group that this process belongs to. The first call under `mpiexec` starts MPI."""
    launched = _launched()
    if launched == 1:
        return SINGLE_PROCESS
    try:
        group = ProcessGroup(import_extra("mpi4py.MPI", "mpi", f"Training in {launched} processes"))
    except RuntimeError as error:
        raise BackendError(f"mpi4py could not start MPI ({error}). `pip install mpich` supplies one.") from error
    if group.size != launched:
        raise BackendError(
            f"The launcher started {launched} processes, but MPI sees {group.size}. Use the `mpiexec` of the MPI "
            "library that mpi4py loads, or set MINIGRAD_MPI=0 to let each process train by itself."
        )
    group._share_cores()
    atexit.register(group._leave)
    return group


@atexit.register
def _report_early_failure() -> None:
    """Tell the other ranks of a failure before MPI was started. The launcher misses it, and they would hang."""
    if hasattr(sys, "last_value") and not default_group.cache_info().currsize and _launched() > 1:
        with suppress(MinigradError):
            default_group()._leave()


def rank() -> int:
    """This process's number under `mpiexec`, and otherwise 0. Print and write files on rank 0 alone."""
    return default_group().rank


def ranks() -> int:
    """How many processes train together."""
    return default_group().size
