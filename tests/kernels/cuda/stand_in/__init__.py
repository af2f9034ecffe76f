"""A strict stand-in for CuPy: NumPy underneath, and raw kernels run by the emulator.

It has only the names and keywords of the installed CuPy, which imports without a GPU. It refuses what CuPy refuses,
above all a host array among device arrays, and copies CuPy where that differs in silence: index arrays wrap,
reductions give 0-d arrays, nothing warns of overflow, and `empty` holds rubbish. It counts launches and waits.

    device.py    memory, and the counts
    array.py     `ndarray` and ufuncs
    library.py   the module that takes CuPy's place
"""

import functools
import importlib.util
import os
import shutil
import sys
from contextlib import contextmanager

import pytest

from minigrad.backend import kernels

_set_aside = {}  # the modules that were imported on top of the stand-in, while it is not installed


def require(present, what):
    """Skip the test where a tool is missing. In CI, where a skip would go unseen, fail."""
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


@functools.cache
def _library():
    require(sys.platform == "linux" and shutil.which("g++"), "g++ on Linux, for the CUDA emulator")
    require(importlib.util.find_spec("cupy"), "CuPy (pip install cupy-cuda13x), which installs without a GPU")
    return importlib.import_module(f"{__name__}.library").cupy


def _swap(modules):
    """Put `modules` in the place of CuPy and of all that is bound to it, and return what stood there."""
    names = [name for name in sys.modules if name == "cupy" or name.startswith("minigrad.kernels.cuda")]
    before = {name: sys.modules.pop(name) for name in names}
    sys.modules.update(modules)
    kernels.kernels.cache_clear()
    return before


@contextmanager
def installed():
    """Inside the block, `import cupy` gives the stand-in, and the cuda backend runs on it. Yields its device."""
    cupy = _library()
    if sys.modules.get("cupy") is cupy:
        yield cupy.emulated_device
        return
    real = _swap({**_set_aside, "cupy": cupy})
    try:
        yield cupy.emulated_device
    finally:
        _set_aside.update(_swap(real))
        cupy.emulated_device.reset()
