"""What this machine offers the kernels: cores, and a folder for compiled code. Importing it needs no Numba."""

import math
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MOST_THREADS = 256
KERNEL_SUFFIX = ".kernel"


class Declined(Exception):
    """These arguments are not what the kernel is made for."""


def cpu_quota(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> float:
    """How many cores' worth of time the container may use: the tightest limit of its control groups."""
    folders = [root, root / "cpu"]
    for line in _read(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            group = Path(path.lstrip("/"))
            folders += [root / ("cpu" if controllers else "") / level for level in (group, *group.parents)]
    quotas = [math.inf]
    for folder in folders:
        version_1 = f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
        fields = (_read(folder / "cpu.max") or version_1).split()
        if len(fields) == 2 and all(field.isdigit() and int(field) for field in fields):
            quotas.append(int(fields[0]) / int(fields[1]))
    return min(quotas)


def default_threads() -> int:
    """MINIGRAD_NUM_THREADS, else OMP_NUM_THREADS, else the cores that this process may use."""
    for name in ("MINIGRAD_NUM_THREADS", "OMP_NUM_THREADS"):
        value = os.environ.get(name, "").strip()
        if value.isdecimal() and int(value):
            return min(int(value), MOST_THREADS)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.ceil(min(cores, cpu_quota(), MOST_THREADS)))


def cache_folder() -> Path | None:
    """Where compiled kernels are kept. None where there is no home folder."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return Path(chosen)
    if chosen := os.environ.get("MINIGRAD_CACHE_DIR"):
        return Path(chosen, "kernels")
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return None if base.startswith("~") else Path(base, "minigrad", "kernels")


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends. Numba, stopped while it loads or compiles, stays broken for good."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield  # Python runs handlers in the main thread alone
        return
    held = []
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


threads = default_threads()
precision = "float32"  # or "bfloat16": what products may round their inputs to
