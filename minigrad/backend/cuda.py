"""Finding CuPy and a GPU."""

import importlib
from types import ModuleType

from minigrad.errors import BackendError


def why_unavailable() -> str | None:
    """What keeps the `cuda` backend from running here, with the remedy. None where it works."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError:
        return 'CuPy is not installed: run `pip install ".[cuda13]"` (or `".[cuda12]"`) in the minigrad checkout'
    try:
        devices = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        return f"CuPy found no working NVIDIA driver ({error}): install one, and check it with `nvidia-smi`"
    return None if devices else "no NVIDIA GPU is visible: check `nvidia-smi` and CUDA_VISIBLE_DEVICES"


def require() -> ModuleType:
    """CuPy, where it has a GPU to work on."""
    if reason := why_unavailable():
        raise BackendError(f"The cuda backend cannot run: {reason}. The cpu backend needs no GPU.")
    return importlib.import_module("cupy")
