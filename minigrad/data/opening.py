"""Opening a user's file, with errors that name it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from minigrad.errors import FileError, MinigradError, MissingFileError
from minigrad.records.atomic import PathLike, as_path


@contextmanager
def reading(path: PathLike, what: str, *faults: type[Exception]) -> Iterator[BinaryIO]:
    """The open file. An `OSError` or one of `faults` inside the block becomes a `FileError`."""
    expected: tuple[type[Exception], ...] = (OSError, *faults)
    try:
        with as_path(path).open("rb") as file:
            yield file
    except MinigradError:
        raise
    except FileNotFoundError as error:
        raise MissingFileError(f"There is no file {path}.") from error
    except expected as error:
        raise FileError(f"{path} cannot be read as {what}: {getattr(error, 'strerror', None) or error}.") from error
