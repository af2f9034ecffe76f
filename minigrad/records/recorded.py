"""The base class of optimizers, schedules and averages: state that can be saved and restored."""

import io
from typing import ClassVar

from minigrad.records import files
from minigrad.records.atomic import PathLike
from minigrad.records.tags import Record


class Recorded:
    """A subclass implements `to_record` and `load_record`. The methods for bytes and files use those two."""

    _section: ClassVar[str]  # the name of its record in a file

    def to_record(self) -> Record:
        """A copy of the state, on the host. It holds no settings."""
        raise NotImplementedError

    def load_record(self, record: Record) -> None:
        """Restore the state from a record. One that does not fit is refused, and nothing changes."""
        raise NotImplementedError

    def to_bytes(self) -> bytes:
        """The record, as the bytes that `save` would write."""
        return bytes(files.encode({self._section: self.to_record()}))

    def load_bytes(self, data: bytes) -> None:
        """Restore the state from what `to_bytes` returned."""
        contents = files.decode(io.BytesIO(data), "the bytes")
        with files.loading("the bytes"):
            self.load_record(files.section(contents, self._section))

    def save(self, path: PathLike) -> None:
        """Write the record alone to an HDF5 file."""
        files.write(path, {self._section: self.to_record()})

    def load(self, path: PathLike) -> None:
        """Restore the state from what `save` wrote."""
        contents = files.read(path)
        with files.loading(path):
            self.load_record(files.section(contents, self._section))
