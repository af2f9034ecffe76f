"""Compiling on the other cores. Numba compiles one function at a time in a process, so this takes more processes.

A program meets its kernels in the order of a training step. When it first has to compile one, helpers start on the
kernels that most steps need, from the far end, and leave them in the cache. Nobody waits for a helper or talks to it:
at worst a kernel is compiled twice. They yield their cores to other work, and end with the program.
"""

import atexit
import contextlib
import os
import subprocess
import sys
from collections.abc import Callable

from ... import host

MOST_HELPERS = 3  # each takes a second or two to start, and some 200 MB
PACKAGE = "minigrad.kernels.cpu."

ANY_NETWORK = (
    "optimizers.steps._adam",
    "optimizers.parameters._measure",
    "optimizers.steps._squares",
    "matmul.linear._backward",
    "elementwise.pass_back",
    "softmax._cross_entropy",
    "embedding._count",
    "matmul.linear._forward",
    "elementwise.activate",
)
WITH_CONVOLUTIONS = (
    "conv.max_pool._unpool",
    "conv.max_pool._winners_sums",
    "norm.batch_norm.sum_rows",
    "norm.batch_norm._merge_parts",
    "norm.batch_norm.moments",
)
# A few lines around a routine, which the next program would otherwise start the whole compiler for.
ALONG_WITH = {f"{PACKAGE}elementwise.activate": [f"{PACKAGE}elementwise._forward"]}

_PROGRAM = f"import sys; from {PACKAGE}runtime.compiling import fill_cache; fill_cache(sys.argv[1:])"
_given: set[str] = set()  # to a helper


def start_helpers(family: str, is_cached: Callable[[str], bool]) -> None:
    """Called before a kernel of `family`, a file or a folder of `kernels/cpu`, is compiled."""
    likely = ANY_NETWORK + WITH_CONVOLUTIONS if family == "conv" else ANY_NETWORK
    names = [name for name in likely if name not in _given and not is_cached(PACKAGE + name)]
    if getattr(sys, "frozen", False) or not sys.executable:  # there is no Python to start
        return
    _given.update(names)
    helpers = min(host.threads - 1, MOST_HELPERS, len(names))
    for number in range(helpers):
        _start([PACKAGE + name for name in names[number::helpers]])


def _start(names: list[str]) -> None:
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "MINIGRAD_NUM_THREADS": "1",
    }
    command, null = [sys.executable, "-P", "-c", _PROGRAM, *names], subprocess.DEVNULL
    with contextlib.suppress(OSError):
        helper = subprocess.Popen(command, env=environment, stdin=null, stdout=null, stderr=null)
        atexit.register(helper.wait)
        atexit.register(helper.kill)  # the last to be registered runs first
        if sys.platform != "win32":
            os.setpriority(os.PRIO_PROCESS, helper.pid, 19)
