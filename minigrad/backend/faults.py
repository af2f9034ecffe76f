"""Noticing a bad label or a loss that is not finite, without waiting for the GPU.

To test a number on the host, the host must wait for every launch before it. So inside `deferred` the test runs on
the device and sets an error flag there. From the step that set it, updates change nothing; the host learns of it at
its next `read`.

    with faults.deferred(step):
        loss, grads = ...               # `check_indices` flags a bad label
        faults.watch_loss(loss)
        optimizer.step(model, grads)    # changes no weight once the flag is set
    ...
    fault = faults.read()               # a few times a second, and before leaving the loop
"""

import importlib
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Literal, NamedTuple

from minigrad.backend.arrays import Array, on_gpu, xp
from minigrad.errors import BackendError, InputTypeError, MinigradError

_ERROR_FLAG = "minigrad.kernels.cuda.error_flag"
_MIXED = re.compile(
    r"Unsupported type <class 'numpy\.ndarray'>|Implicit conversion to a NumPy array"
    r"|cupy\.\S*ndarray\S*, got numpy\.ndarray|numpy\.ndarray (to cupy\.|cannot be used for fill)"
)
_OPERAND = re.compile(
    r"(?:Unsupported type <class '[\w.]*\.|cupy\.\S*ndarray\S*, got (?:[\w.]*\.)?)(Parameter|Buffer|Tensor)\b"
)

_step: ContextVar[int | None] = ContextVar("step", default=None)


class Fault(NamedTuple):
    """The first thing that went wrong since the last `read`."""

    kind: Literal["label", "loss"]
    step: int  # as given to `deferred`
    # Of a "label" fault: the label or id that is out of range, and how many classes or rows there are.
    index: int  # type: ignore[assignment]
    size: int


def _error_flag() -> ModuleType:
    return importlib.import_module(_ERROR_FLAG)


@contextmanager
def deferred(step: int) -> Iterator[None]:
    """Inside the block, checks of device arrays neither wait nor raise: they set the error flag, with `step`."""
    token = _step.set(step)
    try:
        yield
    finally:
        _step.reset(token)


def is_deferring() -> bool:
    """Whether a block of `deferred` is running."""
    return _step.get() is not None


def watch_indices(indices: Array, size: int, ignore_index: int | None = None) -> int | Array | None:
    """Flag an index outside [0, size) other than `ignore_index`, and count those that are not ignored.

    None means that the caller must check for itself: the array is on the host, or this is outside `deferred`.
    """
    step = _step.get()
    if step is None or not on_gpu(indices):
        return None
    return _error_flag().watch_indices(indices, size, ignore_index, step)


def watch_loss(value: Array | float, gradients: Sequence[Array] = ()) -> bool:
    """Flag a loss or a gradient that is NaN or infinite. False means that the caller must check for itself."""
    step = _step.get()
    if step is None or not all(map(on_gpu, (value, *gradients))):
        return False
    if gradients:
        importlib.import_module("minigrad.kernels.cuda.optimizers").watch_gradients([value, *gradients], step)
    else:
        _error_flag().watch_loss(value, step)
    return True


def read() -> Fault | None:
    """Wait for the GPU, then read the error flag and clear it, so that updates count again. Free without a GPU."""
    fields = _error_flag().take() if _ERROR_FLAG in sys.modules else None
    return None if fields is None else Fault(*fields)


@contextmanager
def undone_after_fault(arrays: Iterable[Array]) -> Iterator[None]:
    """If the error flag is set, undo what the block wrote to `arrays`: for update rules in plain array code.

    The optimizers' kernels look at the flag themselves. Costs nothing on the host or outside `deferred`.
    """
    before = [] if _step.get() is None else [(array, array.copy()) for array in arrays if on_gpu(array)]
    yield
    if before:
        is_set = _error_flag().is_set()
        for array, old in before:
            xp(array).copyto(array, old, where=is_set)


def explain_mixed_devices(error: Exception) -> None:
    """If `error` is CuPy's refusal of a host array or of a Parameter, raise one that says what to do."""
    if "cupy" not in sys.modules or isinstance(error, MinigradError):
        return
    if refused := _OPERAND.search(str(error)):
        raise InputTypeError(
            f"A function or method of CuPy's got a {refused[1]}. Use an operator or NumPy's function, as in `x @ w` or "
            f"np.concatenate, which work on every backend. CuPy says: {error}"
        ) from error
    if _MIXED.search(str(error)):
        raise InputTypeError(
            "An array on the host met one on the GPU. Make it beside `x`, as in np.zeros(shape, like=x), or move it "
            f"with mg.asarray or mg.to_numpy. CuPy says: {error}"
        ) from error


@contextmanager
def explain_out_of_memory(batch_size: int | None = None) -> Iterator[None]:
    """Turn CuPy's out-of-memory error into a `BackendError` that names the batch size."""
    try:
        yield
    except MemoryError as error:
        cupy = sys.modules.get("cupy")
        if cupy is None or not isinstance(error, cupy.cuda.memory.OutOfMemoryError):
            raise
        where = "" if batch_size is None else f" with a batch size of {batch_size}"
        raise BackendError(
            f"The GPU ran out of memory{where}. Lower the batch size; in training, `accumulate` makes up for it. "
            f"CuPy says: {error}"
        ) from error
