"""Atomic writes: whatever happens, a file holds all of its old contents or all of the new."""

import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from minigrad.errors import FileError, InputTypeError, MinigradError, MissingFileError

if sys.platform != "win32":
    import fcntl

PathLike: TypeAlias = str | os.PathLike[str]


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
    temporary = target.with_name(f"{prefix}{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("x+b") as file, _try_lock(file):
            with suppress(OSError):
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
            file.close()  # Windows renames no open file
            os.replace(temporary, target)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise
    # The rename is durable only once the folder is. Windows and some network file systems cannot sync one.
    with suppress(OSError):
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextmanager
def _try_lock(file: BinaryIO) -> Iterator[bool]:
    """Whether the file could be locked. The lock lasts through the block, even if the file is closed in it."""
    if sys.platform == "win32":
        yield False
        return
    with open(os.dup(file.fileno()), "rb", buffering=0) as holder:
        try:
            fcntl.flock(holder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            locked = True
        except OSError:
            locked = False
        yield locked


def _remove_leftovers(folder: Path, prefix: str) -> None:
    """Delete the temporary files of killed writers. A live writer locks its file before the first byte."""
    pattern = re.compile(re.escape(prefix) + r"[0-9a-f]{16}\.tmp")
    with suppress(OSError):
        for leftover in [folder / name for name in os.listdir(folder) if pattern.fullmatch(name)]:
            if leftover.stat().st_size:
                with leftover.open("r+b") as file, _try_lock(file) as abandoned:
                    if abandoned:
                        leftover.unlink()
