"""Runs CUDA C on the CPU, and stops at the first race, stray access or divergent barrier.

language.h      CUDA's keywords and intrinsics in plain C++
scheduler.cpp   threads, warps and blocks, one after another
races.cpp       the race detector
memory.py       guard pages

It checks a kernel's logic. It says nothing of speed, and a run here is not a run on a GPU.
"""

import ctypes
import functools
import hashlib
import re
import subprocess
import tempfile
import threading
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE.parents[3] / ".pytest_cache" / "emulator"

# _FORTIFY_SOURCE forbids a longjmp from one stack to another.
FLAGS = ["-std=c++17", "-fPIC", "-U_FORTIFY_SOURCE", f"-I{HERE}"]
CHECKS = [
    "-fsanitize=thread,bounds,signed-integer-overflow,integer-divide-by-zero",
    "-fsanitize-undefined-trap-on-error",
    "-fvisibility=hidden",  # else all libraries would share the __shared__ variables of an inline function
]

_one_launch_at_a_time = threading.Lock()


class KernelFault(AssertionError):
    """Something that a GPU would punish, now and then or always."""


def _build(name, source, flags, libraries=()):
    """Compile `source` to a shared library, unless an earlier run has."""
    emulator = "".join(path.read_text() for path in sorted(HERE.glob("*.*")) if path.suffix in (".h", ".cpp"))
    digest = hashlib.sha256(repr((emulator, source, FLAGS, flags, libraries)).encode()).hexdigest()[:20]
    library = CACHE / f"{name}-{digest}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            # Linking is a step of its own, since with -fsanitize it would bring in the real libtsan.
            _run(["g++", *FLAGS, *flags, "-x", "c++", "-c", "-", "-o", f"{folder}/code.o"], source)
            _run(["g++", "-shared", f"{folder}/code.o", *libraries, "-o", f"{folder}/code.so"])
            Path(folder, "code.so").replace(library)
    return str(library)


def _run(command, text=None):
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@functools.cache
def _runtime():
    path = _build("runtime", '#include "scheduler.cpp"\n#include "races.cpp"\n', ["-O2", "-fno-semantic-interposition"])
    launch = ctypes.CDLL(path).launch
    launch.restype = ctypes.c_char_p
    return path, launch


class Program:
    """The kernels of one piece of CUDA C."""

    def __init__(self, source):
        names = re.findall(r'extern "C" __global__ void (\w+)', source)
        exports = "".join(f"EXPORT_KERNEL({name})\n" for name in names)
        code = f'#include "language.h"\n#line 1\n{source}\n{exports}'
        library = ctypes.CDLL(_build("kernels", code, ["-O1", *CHECKS], (_runtime()[0],)))
        self.kernels = {name: ctypes.c_char.in_dll(library, f"kernel_{name}") for name in names}

    def launch(self, name, grid, block, arguments, reverse=False):
        """Run one kernel. `arguments` holds the bytes of each parameter; `reverse` runs the last thread first."""
        buffers = [ctypes.create_string_buffer(argument, len(argument)) for argument in arguments]
        with _one_launch_at_a_time:
            report = _runtime()[1](
                ctypes.byref(self.kernels[name]),
                (ctypes.c_uint * 6)(*(*grid, 1, 1)[:3], *(*block, 1, 1)[:3]),
                (ctypes.c_void_p * len(buffers))(*map(ctypes.addressof, buffers)),
                (ctypes.c_size_t * len(buffers))(*map(len, buffers)),
                len(buffers),
                reverse,
            )
        if report:
            raise KernelFault(f"{name}: {report.decode()}")
