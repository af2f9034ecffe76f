"""What the log samples from a run: the loss of some steps, and now and then the size of each layer's update."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from minigrad.backend.arrays import Array, xp
from minigrad.core.module import Module, walk
from minigrad.core.parameter import Parameter
from minigrad.core.trees import Grads, flatten
from minigrad.ops.optimizers import squared_norm

if sys.platform == "win32":
    import psutil
else:
    import resource


def samples_loss(step: int) -> bool:
    """Every step at first, then 128 for each doubling of the count: a million steps leave under 2,000 lines."""
    return step % (1 << max(0, step.bit_length() - 8)) == 0


def samples_layers(step: int) -> bool:
    """The first step and every 32nd, then 16 for each doubling. A sample costs about as much as a small step."""
    return step == 1 or step % (1 << max(5, step.bit_length() - 5)) == 0


@contextmanager
def measuring_update(model: Module, grads: Grads, record: dict[str, Any]) -> Iterator[None]:
    """Put ‖gradient‖ and ‖change‖ / ‖weight‖ of each parameter that the block updates into `record`."""
    at = {path: member for path, member in walk(model) if isinstance(member, Parameter)}
    totals: dict[int, Array] = {}
    for path, grad in flatten(grads).items():
        if path in at:  # the optimizer reports the others
            key = id(at[path])
            totals[key] = totals[key] + grad if key in totals else grad
    stepped = {path: weight for path, weight in model.parameters().items() if id(weight) in totals}
    record["gradient_norm"] = {path: _norm(totals[id(weight)]) for path, weight in stepped.items()}
    before = {path: weight.data.copy() for path, weight in stepped.items()}
    yield
    record["update_ratio"] = {}
    for path, old in before.items():
        size = _norm(old)
        old -= stepped[path].data
        record["update_ratio"][path] = _norm(old) / xp(size).where(size > 0, size, float("nan"))


def _norm(array: Array) -> Any:
    return squared_norm([array]) ** 0.5


def peak_memory_mb() -> float:
    """The most host memory that this process has held. psutil knows that peak on Windows alone."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 1e6
    with suppress(OSError, IndexError):  # on Linux, `getrusage` starts at the peak of the parent process
        return int(Path("/proc/self/status").read_bytes().split(b"VmHWM:")[1].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
