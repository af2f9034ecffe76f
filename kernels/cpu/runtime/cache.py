"""Machine code on disk, one file for each kernel.

A file's name holds a digest of all that the code depends on: every file under `kernels/cpu`, the CPU, and the versions
of Python and the compiler. So an upgrade never runs stale code. For a user's kernel the digest also covers its own
file, and the files beside it that it imports with `from .name import`. A file starts with a checksum of its name and of
the rest, so a damaged one is never run. A cache that cannot be read or written costs a compilation, and nothing else.
"""

import contextlib
import functools
import hashlib
import inspect
import os
import re
import secrets
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import numba
import numpy as np

from ... import host
from .target import BFLOAT16, CPU, FEATURES

_TREE = Path(__file__).resolve().parents[1]
_CHECKSUM_SIZE = hashlib.sha256().digest_size


class Code(NamedTuple):
    machine: bytes  # an object file
    needs: list[str]  # the symbols that it leaves to others


def path_of(function: Callable[..., Any]) -> Path | None:
    """Where a function's code is kept. None if its source file does not settle what it computes, or there is none."""
    source, folder = Path(inspect.getfile(function)), host.cache_folder()
    if folder is None or function.__closure__ or not source.is_file():
        return None
    name = f"{source.stem}.{function.__name__}.{function.__code__.co_firstlineno}.{_digest(source.resolve())}"
    return folder / _tree_digest() / f"{name}{host.KERNEL_SUFFIX}"


def read(path: Path) -> Code | None:
    """The code in a file, if that is there and whole."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, rest = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
    if checksum != _checksum(path, rest):
        return None
    needs, _, machine = rest.partition(b"\n")
    return Code(machine, needs.decode().split())


def prepare(path: Path) -> bool:
    """Make the folder of a file, and say whether it can be written to."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
    return os.access(path.parent, os.W_OK)


def write(path: Path, code: Code) -> None:
    """Other processes see the whole file or none of it."""
    rest = " ".join(code.needs).encode() + b"\n" + code.machine
    temporary = path.with_name(f"{secrets.token_hex(8)}.tmp")
    with contextlib.suppress(OSError):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary.write_bytes(_checksum(path, rest) + rest)
            os.replace(temporary, path)
        finally:
            temporary.unlink(missing_ok=True)


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(os.fsencode(path.parent.name + path.name) + content).digest()


def _digest(source: Path) -> str:
    """Read anew each time, since a user's file may be edited and imported again in one process."""
    if source.is_relative_to(_TREE):
        return _hash(source.relative_to(_TREE).parts, source.stem == "bfloat16" and BFLOAT16)
    texts, waiting = {}, [source]
    while waiting:
        if (path := waiting.pop()) not in texts and path.is_file():
            texts[path] = path.read_bytes()
            names = re.findall(rb"^from \.(\w+) import", texts[path], re.M)
            waiting += [path.with_name(f"{name.decode()}.py") for name in names]
    return _hash(str(source), list(texts.values()))


@functools.cache
def _tree_digest() -> str:
    sources = [path.read_bytes() for path in sorted(_TREE.rglob("*.py")) if path.is_file()]
    versions = sys.version, sysconfig.get_platform(), numba.__version__, llvmlite.__version__, np.__version__
    return _hash(sources, CPU, FEATURES, versions)


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
