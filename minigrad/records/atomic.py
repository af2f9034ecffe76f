"""Atomic writes: whatever happens, a file holds all of its old contents or all of the new."""

import os
import re
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from minigrad.errors import FileError, InputTypeError, MinigradError, MissingFileError
from minigrad.records.locks import try_lock

if sys.platform != "win32":
    import fcntl

PathLike: TypeAlias = str | os.PathLike[str]

RETRY_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 1, 2)  # the waits for a program that has a file open
_LOCK = ".minigrad-lock"  # beside a temporary file, and locked for as long as its writer lives
_LEFTOVER = re.compile(rf"(\..+\.[0-9a-f]{{16}})(\.tmp|{re.escape(_LOCK)})")


def as_path(path: PathLike) -> Path:
    """An argument that must name a file."""
    if not isinstance(path, str | os.PathLike):
        raise InputTypeError(f"Expected the name of a file, but got a {type(path).__name__}. The file comes first.")
    return Path(os.path.expanduser(path))


def write_atomic(path: PathLike, data: bytes | memoryview | str) -> None:
    """`atomic_file` for contents that are ready. Text is written as UTF-8."""
    with atomic_file(path) as file:
        file.write(data.encode() if isinstance(data, str) else data)


@contextmanager
def atomic_file(path: PathLike) -> Iterator[BinaryIO]:
    """A binary file that replaces `path` once the block has ended without an error and the bytes are on the disk.

    A full disk, an exception or a kill leaves the previous file whole. A symbolic link is followed, and stays a link.
    """
    target = as_path(path)
    try:
        if target.is_dir():  # Windows would only say that permission is denied
            raise FileError(f"Cannot write {path}: it is a directory.")
        if target.exists() and not target.is_file():  # a pipe or a device must be written to, never replaced
            with target.open("wb") as file:
                yield file
        else:
            with _replacing(Path(os.path.realpath(target))) as file:
                yield file
    except OSError as error:
        if isinstance(error, MinigradError):
            raise
        if isinstance(error, FileNotFoundError) and not target.parent.is_dir():
            raise MissingFileError(f"Cannot write {path}: there is no folder {target.parent}.") from error
        raise FileError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    prefix = f".{target.name[:50]}."  # short enough for any file system
    _remove_leftovers(target.parent, prefix)
    stem = f"{prefix}{secrets.token_hex(8)}"
    temporary, lock = target.with_name(f"{stem}.tmp"), target.with_name(stem + _LOCK)
    target.parent.stat()  # the lock would make a folder that is missing
    try:
        # Another writer that is looking for leftovers may hold the new lock for a moment.
        with try_lock(lock, seconds=5) or ExitStack():
            with temporary.open("x+b") as file:
                with suppress(OSError):
                    shutil.copymode(target, temporary)
                yield file
                sync(file)
            replace(temporary, target)  # only now, since Windows renames no open file
    finally:
        _remove(temporary, lock)
    sync_folder(target.parent)


def replace(source: Path, target: Path) -> None:
    """Rename a file over another. Windows refuses that while any program has either open, so it is tried again."""
    for seconds in RETRY_SECONDS:
        with suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(seconds)
    os.replace(source, target)


def sync(file: BinaryIO) -> None:
    """Return once what was written to the file is on the disk."""
    file.flush()
    _sync_descriptor(file.fileno())


def sync_folder(path: Path) -> None:
    """A rename is durable only once its folder is. Windows and some network file systems cannot sync one."""
    with suppress(OSError):
        folder = os.open(path, os.O_RDONLY)
        try:
            _sync_descriptor(folder)
        finally:
            os.close(folder)


def _sync_descriptor(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # there `fsync` stops at the drive's cache
        with suppress(OSError):  # not every file system can do more
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def _remove_leftovers(folder: Path, prefix: str) -> None:
    """Delete what killed writers left in a folder: temporary files of this target, and any that have our lock."""
    with suppress(OSError):
        matches = filter(None, map(_LEFTOVER.fullmatch, os.listdir(folder)))
        for stem in {match[1] for match in matches if match[2] == _LOCK or match[1][:-16] == prefix}:
            files = folder / f"{stem}.tmp", folder / (stem + _LOCK)
            if abandoned := try_lock(files[1], required=True):
                with abandoned:  # under the lock, so that a writer which is just beginning makes a new one
                    _remove(*files)


def _remove(*paths: Path) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()
