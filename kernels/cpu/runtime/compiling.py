"""Compiling at first use, and keeping the result on disk.

Numba's cache notices a change to a function's own file only. Here the name of each cached function carries a digest
of every file under `kernels/cpu` and of the CPU, so an upgrade never runs stale code. For a user's kernel the digest
also covers its own file, and the files beside it that it imports with `from .name import`.
"""

import contextlib
import functools
import hashlib
import inspect
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite.binding
import numba
from numba import types
from numba.core import config, event
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock

from ... import host
from .pointers import argument_types
from .target import CPU, FEATURES

# Kernels allocate nothing and raise nothing.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "boundscheck": False}

_TREE = Path(__file__).resolve().parents[1]

_unlinked: list[Callable[..., Any]] = []
_linked: list[Any] = []  # keeps their machine code alive


def inline(function: Callable[..., Any]) -> Any:
    """A small function for kernels to call. Its code is copied into each of them."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)(function)


def routine(function: Callable[..., None]) -> Any:
    """A large function for kernels to call. It is compiled once, and they find it by name, as in a C library."""
    _unlinked.append(function)
    return types.ExternalFunction(_symbol(function), types.void(*argument_types(function)))


def compile_entry(function: Callable[..., None], arguments: list[Any], like: Callable[..., Any]) -> Any:
    """Machine code for Python to call, cached under the name and the file of `like`. It runs without the GIL."""
    with global_compiler_lock:
        while _unlinked:
            _link(_unlinked[0])
            del _unlinked[0]
        dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **OPTIONS)(_renamed(function, like))
        # What `compile` returns skips Numba's search for a matching signature.
        return _cached(dispatcher, lambda: dispatcher.compile(types.void(*arguments)))


def cache_folder() -> Path | None:
    """NUMBA_CACHE_DIR, else minigrad's own. Where it cannot be written to, Numba tries `__pycache__`."""
    return Path(config.CACHE_DIR) if config.CACHE_DIR else host.cache_folder()


def _link(function: Callable[..., None]) -> None:
    signature = types.void(*argument_types(function))
    callback = CFunc(_renamed(function, function), (signature.args, types.void), {}, OPTIONS)
    _cached(callback, callback.compile)
    _linked.append(callback)
    llvmlite.binding.add_symbol(_symbol(function), callback.address)


def _cached(compiler: Any, compile_now: Callable[[], Any]) -> Any:
    theirs, config.CACHE_DIR = config.CACHE_DIR, str(cache_folder() or "")
    try:
        with contextlib.suppress(RuntimeError):  # no folder can be written to: work uncached
            compiler.enable_caching()
    finally:
        config.CACHE_DIR = theirs
    compiler._cache = _TolerantCache(compiler._cache)
    with event.install_listener("numba:run_pass", _CompileNotice()):
        return compile_now()


class _TolerantCache:
    """Numba's cache, except that a damaged file or a full disk costs a compilation and not the run."""

    def __init__(self, cache: Any) -> None:
        self.cache = cache

    def load_overload(self, *args: Any) -> Any:
        try:
            return self.cache.load_overload(*args)
        except Exception:  # a damaged file can fail in any way
            with contextlib.suppress(OSError):
                self.cache.flush()
            return None

    def save_overload(self, *args: Any) -> None:
        with contextlib.suppress(OSError):
            self.cache.save_overload(*args)


class _CompileNotice(event.Listener):
    said = False

    def on_start(self, _: Any) -> None:
        if not _CompileNotice.said:
            _CompileNotice.said = True
            print("minigrad: compiling kernels for this CPU. Later runs load them from a cache.", file=sys.stderr)

    def on_end(self, _: Any) -> None:
        pass


def _symbol(function: Callable[..., Any]) -> str:
    return f"minigrad_{function.__name__}"


def _renamed(function: Any, like: Callable[..., Any]) -> FunctionType:
    source = Path(inspect.getfile(like))
    copy = FunctionType(function.__code__, function.__globals__)
    copy.__qualname__ = f"{source.stem}_{like.__name__}_{_digest(source)}"
    return copy


@functools.cache
def _digest(source: Path) -> str:
    if source.resolve().is_relative_to(_TREE):
        return _tree_digest()
    text = source.read_text(encoding="utf-8")
    imported = [source.with_name(f"{name}.py") for name in re.findall(r"^from \.(\w+) import", text, re.M)]
    return _hash(text, [_digest(path) for path in imported if path.is_file()], _tree_digest())


@functools.cache
def _tree_digest() -> str:
    return _hash([path.read_bytes() for path in sorted(_TREE.rglob("*.py")) if path.is_file()], CPU, FEATURES)


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
