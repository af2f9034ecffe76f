"""The real CuPy on a device that computes nothing: copies work, and kernels and products are only counted.

It shows what CuPy accepts, and how many launches, copies and waits it makes of a program. It says nothing of values
or of speed, and a run here is not a run on a GPU. `install` cannot be undone, so it needs a process of its own.

CuPy's compiled modules reach CUDA through a table of function pointers, which they read when they are imported.
`install` points that table at runtime.c first.
"""

import ctypes
import importlib
import os
import subprocess
import sys
import sysconfig
import tempfile
from collections import Counter
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np

# For each of CuPy's modules: a function of runtime.c, and the functions that it replaces.
REPLACED = {
    "cupy_backends.cuda.api.driver": {
        "handle": "ctxGetCurrent moduleLoadData moduleGetFunction",
        "nothing": "moduleUnload funcSetAttribute",
        "launch": "launchKernel",
        "zero": "ctxGetDevice",
        "function_attribute": "funcGetAttribute",
    },
    "cupy_backends.cuda.api.runtime": {
        "zero": "getDevice pointerGetMemoryType streamIsCapturing",
        "one": "getDeviceCount",
        "version": "driverGetVersion runtimeGetVersion",
        "major_version": "_getCUDAMajorVersion",
        "device_attribute": "deviceGetAttribute",
        "nothing": "setDevice _ensure_context eventDestroy eventRecord streamDestroy streamWaitEvent",
        "allocate": "malloc",
        "release": "free freeHost",
        "allocate_pinned": "hostAlloc",
        "copy": "memcpy memcpyAsync",
        "fill": "memset memsetAsync",
        "synchronize": "deviceSynchronize streamSynchronize eventSynchronize",
        "handle": "eventCreate eventCreateWithFlags streamCreate streamCreateWithFlags",
        "finished": "eventQuery streamQuery",
        "memory_info": "memGetInfo",
        "properties": "getDeviceProperties",
    },
}
RETURNS = {
    **dict.fromkeys(["nothing", "release", "launch", "copy", "fill", "synchronize"], ctypes.py_object),
    **dict.fromkeys(["finished", "memory_info", "properties"], ctypes.py_object),
    **dict.fromkeys(["handle", "allocate", "allocate_pinned"], ctypes.c_long),
}


class Counts(NamedTuple):
    launches: int  # kernels, and products by cuBLAS
    copies: int  # and fills, within the device
    uploads: int
    waits: int  # downloads and synchronisations


class Device:
    def __init__(self, runtime):
        self.runtime, self.library_calls = runtime, Counter()

    def variable(self, name):
        """One of runtime.c, with its `value`."""
        return ctypes.c_long.in_dll(self.runtime, name)

    def totals(self):
        kernels, *others = (self.variable(name).value for name in ("kernels", "copies", "uploads", "waits"))
        return Counts(kernels + self.library_calls.total(), *others)

    def count(self, work):
        """What `work()` asks of the device."""
        before = self.totals()
        work()
        return Counts(*(new - old for new, old in zip(self.totals(), before, strict=True)))


class _Library(ModuleType):
    """cuBLAS, cuSOLVER or cuFFT, whose functions count their calls."""

    def __init__(self, name, calls):
        super().__init__(name)
        self._calls = calls

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)

        def function(*args):
            self._calls[name] += name not in ("create", "destroy", "getPointerMode", "setPointerMode")
            return 1

        return name if name.startswith("CUFFT") else 0 if name.startswith("CU") else function


class _Plan:
    """A plan of cuFFT's, for a transform along the last axis."""

    def __init__(self, size, kind, batch, **kwargs):
        self.size, self.kind = size, kind

    def get_output_array(self, a):
        size = self.size // 2 + 1 if a.dtype.kind == "f" else self.size
        dtype = a.real.dtype if self.kind in ("CUFFT_C2R", "CUFFT_Z2D") else np.result_type(a.dtype, np.complex64)
        return sys.modules["cupy"].empty((*a.shape[:-1], size), dtype)

    def fft(self, a, out, direction):
        sys.modules["cupy.cuda.cufft"].execute()


def _build():
    with tempfile.TemporaryDirectory() as folder:
        source, headers = Path(__file__).with_name("runtime.c"), sysconfig.get_path("include")
        subprocess.run(["gcc", "-shared", "-fPIC", f"-I{headers}", source, "-o", f"{folder}/runtime.so"], check=True)
        return ctypes.PyDLL(f"{folder}/runtime.so")


def _replace(module, name, function):
    """For CuPy's compiled callers, and for those in Python."""
    pointer = ctypes.cast(function, ctypes.c_void_p)
    ctypes.pythonapi.PyCapsule_SetPointer(ctypes.py_object(module.__pyx_capi__[name]), pointer)
    setattr(module, name, lambda *args: function(*[ctypes.c_long(arg) for arg in args if isinstance(arg, int)]))


def _load_without_compiling(source, options=(), name_expressions=None, **_):
    module = sys.modules["cupy"].cuda.function.Module()
    module.load(b"nothing")
    module._set_mapping({name: name for name in name_expressions or ()})
    return module


def install():
    """Put the null device under CuPy, and return it."""
    assert "cupy" not in sys.modules, "CuPy has already read its table of functions"
    os.environ["CUPY_ACCELERATORS"] = ""  # CUB calls CUDA directly
    device = Device(_build())
    for module, functions in REPLACED.items():
        for own, names in functions.items():
            function = getattr(device.runtime, own)
            function.restype = RETURNS.get(own, ctypes.c_int)
            for name in names.split():
                _replace(importlib.import_module(module), name, function)
    libraries = importlib.import_module("cupy_backends.cuda.libs")
    for name in ("cublas", "cusolver"):
        sys.modules[f"{libraries.__name__}.{name}"] = vars(libraries)[name] = _Library(name, device.library_calls)
    cufft = sys.modules["cupy.cuda.cufft"] = _Library("cufft", device.library_calls)
    importlib.import_module("cupy.cuda").cufft = cufft
    cufft.Plan1d, cufft.get_current_plan = _Plan, lambda: None
    importlib.import_module("cupy.fft").config.get_plan_cache().set_size(0)
    importlib.import_module("cupy.cuda.compiler")._compile_module_with_cache = _load_without_compiling
    importlib.import_module("cupy.cuda").set_allocator(None)  # a pool would hand out old values, to be read as sizes
    thrust = importlib.import_module("cupy.cuda.thrust")  # so does Thrust
    thrust.sort = thrust.argsort = thrust.lexsort = lambda *args: device.library_calls.update(["sort"])
    return device
