"""Finding CuPy and a GPU."""

import functools
import importlib
import sys
import warnings
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import minigrad.kernels.host as host
from minigrad.errors import BackendError, InputTypeError

_INSTALL = (
    'run `pip install ".[cuda13]"` in the minigrad checkout (`".[cuda12]"` if `nvidia-smi` shows CUDA 12, or for a '
    "card older than the T4 and the GTX 16 series)"
)
_CANNOT_COMPUTE = "CuPy cannot compute on the GPU"
LEAST_FOR_CUDA_13 = 75  # the compute capability of the oldest cards for which its NVRTC compiles
MOST_PINNED_BYTES = 2**26


def why_unavailable() -> str | None:
    """What keeps the `cuda` backend from running here, with the remedy. None where it works."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        problem = "is not installed" if error.name == "cupy" else f"does not load ({_gist(error)})"
        return f"CuPy {problem}: {_INSTALL}"
    return _why_unusable(cupy)


@functools.cache
def _why_unusable(cupy: ModuleType) -> str | None:
    try:
        devices = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        if "NoDevice" not in str(error):
            return (
                f"CuPy found no NVIDIA driver, or one too old for it ({_gist(error)}): "
                "install one, and check it with `nvidia-smi`"
            )
        devices = 0
    if not devices:
        return "no NVIDIA GPU is visible: check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
    capability = int(cupy.cuda.Device().compute_capability)
    if capability < LEAST_FOR_CUDA_13 and cupy.cuda.runtime.runtimeGetVersion() >= 13000:
        return (
            f"{_CANNOT_COMPUTE}, since CUDA 13 has no compiler for its compute capability, {capability / 10}: run "
            '`pip uninstall cupy-cuda13x` and then `pip install ".[cuda12]"`, whatever `nvidia-smi` shows'
        )
    try:
        # CuPy looks for the compiler, its headers and cuBLAS only at first use. These two lines use them all.
        ones = cupy.ones((2, 2), "float32")
        (ones @ ones).get()
    except Exception as error:  # each missing piece has an error of its own kind
        return f"{_CANNOT_COMPUTE} ({_gist(error)}). If a CUDA library or header is missing, {_INSTALL}"
    return None


def _gist(error: Exception) -> str:
    lines = [line.strip() for line in str(error).splitlines() if any(map(str.isalnum, line))]
    return lines[0].rstrip(".") if lines else type(error).__name__


def is_usable() -> bool:
    """Whether `auto` can take a GPU. If there is one that does not work, a warning says why."""
    reason = why_unavailable()
    if reason and reason.startswith(_CANNOT_COMPUTE):
        warnings.warn(f"Running on the CPU: {reason}.", stacklevel=2)
    return reason is None


def require() -> ModuleType:
    """CuPy, where it has a GPU to work on."""
    if reason := why_unavailable():
        raise BackendError(f"The cuda backend cannot run: {reason}. The cpu backend needs no GPU.")
    follow_precision()
    return importlib.import_module("cupy")


def upload(x: Any, dtype: DTypeLike | None = None) -> Any:
    """`x` as a CuPy array.

    `cupy.asarray` does not wait, because it copies through pinned host memory. But it rounds that up to a power of two
    and keeps it, so a large array goes without.
    """
    cupy = sys.modules["cupy"]
    if not isinstance(x, np.ndarray) or x.nbytes <= MOST_PINNED_BYTES:
        return cupy.asarray(x, dtype)
    host_array = np.asarray(x, x.dtype.newbyteorder("=") if dtype is None else dtype, order="C")
    array = cupy.empty(host_array.shape, host_array.dtype)
    array.set(host_array)
    return array


def synchronize() -> None:
    """Wait until the GPU, if one is in use, has finished its work."""
    cupy = sys.modules.get("cupy")
    if cupy is not None and "minigrad.kernels.cuda" in sys.modules:
        cupy.cuda.get_current_stream().synchronize()


def checking_matrices(library: ModuleType) -> AbstractContextManager[Any]:
    """Inside the block a singular matrix raises LinAlgError. CuPy would return rubbish, to spare the wait."""
    return nullcontext() if library is np else importlib.import_module("cupyx").errstate(linalg="raise")


def through_numpy(operand: Any, kernel: Any, *args: Any, **kwargs: Any) -> Any:
    """Run one of CuPy's ufuncs, as in `y += parameter`, as NumPy's of that name. CuPy's would not ask the operand.

    CuPy's other hook, `__cupy_get_ndarray__`, would take the operand off the tape, and makes `x @ operand` an error.
    """
    function = getattr(np, kernel.name.removeprefix("cupy_"), None)
    if function is None:
        raise InputTypeError(f"CuPy's {kernel.name} cannot take a {type(operand).__name__}. Pass its `.data`.")
    return function(*args, **{name: value for name, value in kwargs.items() if value is not None})


_compute_type_before: int | None = None  # CuPy's own setting, while products may round


def follow_precision() -> None:
    """Let CuPy's float32 products round their inputs, or stop them. All that it offers is TF32, which rounds less."""
    global _compute_type_before
    rounding = host.precision != "float32"
    if rounding == (_compute_type_before is not None) or "cupy" not in sys.modules or why_unavailable():
        return
    linalg = importlib.import_module("cupy._core._routines_linalg")  # what CUPY_TF32 sets has no public setter
    chosen = linalg.COMPUTE_TYPE_TF32 if rounding else _compute_type_before
    _compute_type_before = linalg.get_compute_type(np.float32) if rounding else None
    linalg.set_compute_type(np.float32, chosen)


class _ForTensors:
    """`xp` of a Tensor on the GPU. NumPy's functions find the tape, but new arrays must come from CuPy."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("cupy") if name in CREATORS else np, name)


# These get an array only as their `like=`, which says on which device to make the new one.
CREATORS = {"arange", "array", "asarray", "empty", "eye", "full", "identity", "ones", "tri", "zeros"}
FOR_TENSORS = _ForTensors()
