"""Records to and from files and bytes. A file holds sections, each a record under a name."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

from minigrad.errors import FileError, MinigradError, MissingFileError, StateError
from minigrad.records import foreign
from minigrad.records.atomic import PathLike, as_path, write_atomic
from minigrad.records.tags import ParseError, Record

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


class Contents(NamedTuple):
    """What a file holds. Weights in another format are its section `model`."""

    format: str  # "minigrad", "safetensors" or "npz"
    version: int | None
    sections: dict[str, Record]


def encode(sections: Mapping[str, Record]) -> memoryview:
    """The bytes of an HDF5 file."""
    from minigrad.records import hdf5  # h5py takes a while to import

    buffer = io.BytesIO()
    hdf5.write(buffer, sections)
    return buffer.getbuffer()


def write(path: PathLike, sections: Mapping[str, Record]) -> None:
    """Write an HDF5 file, atomically and durably."""
    write_atomic(path, encode(sections))


def read(path: PathLike, wanted: foreign.ArrayFilter = lambda name, shape: False) -> Contents:
    """Read and verify a whole file, of whichever format its first bytes show. `wanted` is for `read_npz`."""
    with reading(path, "saved weights or state") as file:
        return decode(file, str(path), wanted)


@contextmanager
def reading(path: PathLike, what: str, *errors: type[Exception]) -> Iterator[BinaryIO]:
    """The open file. An `OSError` or one of `errors` inside the block becomes a `FileError` that names it."""
    expected: tuple[type[Exception], ...] = (OSError, *errors)
    try:
        if as_path(path).is_dir():  # Windows would only say that permission is denied
            raise FileError(f"{path} cannot be read as {what}: it is a directory.")
        with as_path(path).open("rb") as file:
            yield file
    except MinigradError:
        raise
    except FileNotFoundError as error:
        raise MissingFileError(f"Cannot read {path}: there is no such file.") from error
    except expected as error:
        raise FileError(f"{path} cannot be read as {what}: {getattr(error, 'strerror', None) or error}.") from error


def decode(file: BinaryIO, name: str, wanted: foreign.ArrayFilter = lambda name, shape: False) -> Contents:
    """`read` for a file that is open, or in memory."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    start = file.read(64)
    file.seek(0)
    with parsing(name):
        if start.startswith(_HDF5_SIGNATURE):
            from minigrad.records import hdf5

            return Contents(hdf5.FORMAT, *hdf5.decode(file, size))
        if foreign.is_safetensors(start):
            return Contents("safetensors", None, {"model": foreign.read_safetensors(file)})
        if start.startswith(b"PK"):
            return Contents("npz", None, {"model": foreign.read_npz(file, wanted)})
        raise ParseError(_why_unknown(start))


@contextmanager
def parsing(name: str) -> Iterator[None]:
    """Whatever a parser raises inside the block becomes a `FileError` that names the file."""
    try:
        yield
    except ParseError as cause:
        raise FileError(f"Cannot read {name}: {cause}.") from None
    except (MinigradError, MemoryError):
        raise
    except Exception as error:  # the three parsers raise many types of exception for a damaged file
        cause_of_damage = "truncated" if "truncated" in str(error) else "damaged or truncated"
        raise FileError(f"Cannot read {name}: it is {cause_of_damage} ({error}).") from error


def _why_unknown(start: bytes) -> str:
    if not start:
        return "it is empty"
    if _HDF5_SIGNATURE.startswith(start):
        return "it is truncated"
    if start.startswith(b"\x80"):
        return "it is a pickle, which could run code. Convert it to safetensors"
    if start.startswith(b"version https://git-lfs"):
        return "it is only a Git LFS pointer. Fetch the real file with `git lfs pull`"
    return "it is not a minigrad (HDF5), safetensors or npz file, or its first bytes are damaged"


def section(contents: Contents, name: str) -> Record:
    """A section that the file must have."""
    if name not in contents.sections:
        raise StateError(f"It holds no {name}, only: {', '.join(contents.sections) or 'nothing'}.")
    return contents.sections[name]


@contextmanager
def loading(path: PathLike) -> Iterator[None]:
    """Add the file's name to a `StateError` that the block raises."""
    try:
        yield
    except StateError as error:
        raise StateError(f"Cannot load {path}. {error}") from None
