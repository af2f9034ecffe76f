"""Finding a Numba that can compile the kernels."""

import functools
import importlib
import sys

import minigrad.kernels.host as host
from minigrad.errors import BackendError

NEWEST_NUMBA = (0, 68)  # that the tests have run on. The kernels use its private parts, so a later one is tried first.

_INSTALL = f'run `pip install "numba<{NEWEST_NUMBA[0]}.{NEWEST_NUMBA[1] + 1}"`'


@functools.cache
def why_unavailable() -> str | None:
    """What keeps the `cpu` backend from running here, with the remedy. None where it works."""
    with host.uninterrupted():
        try:
            numba = importlib.import_module("numba")
        except (ImportError, OSError) as error:
            missing = isinstance(error, ModuleNotFoundError) and error.name == "numba"
            return f"Numba {'is not installed' if missing else f'does not load ({_gist(error)})'}: {_INSTALL}"
        if numba.config.DISABLE_JIT:
            return "Numba is switched off: unset NUMBA_DISABLE_JIT"
        if numba.version_info.short is not None and numba.version_info.short <= NEWEST_NUMBA:
            importlib.import_module("minigrad.kernels.cpu")
            return None
        try:
            importlib.import_module("minigrad.kernels.cpu.trial").run()
        except Exception as error:  # a changed Numba can fail in any way
            return f"Numba {numba.__version__} is too new for the kernels ({_gist(error)}): {_INSTALL}"
        return None


def require() -> None:
    if reason := why_unavailable():
        raise BackendError(f"The cpu backend cannot run: {reason}. The numpy backend needs no Numba.")


@functools.cache
def or_numpy() -> str:
    """`cpu` where it can run. Elsewhere `numpy`, and the first call says why."""
    if reason := why_unavailable():
        print(f"minigrad: running on the slower numpy backend, because {reason}.", file=sys.stderr)
    return "numpy" if reason else "cpu"


def _gist(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0].rstrip('.')}"
