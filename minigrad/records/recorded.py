"""The base of the things whose progress can be put down and taken up again."""

import io
from typing import ClassVar

from minigrad.records import files
from minigrad.records.atomic import PathLike
from minigrad.records.tags import Record


class Recorded:
    """A subclass writes `to_record` and `load_record`, and gets bytes and files with them."""

    _section: ClassVar[str]  # the name of its record in a file

    def to_record(self) -> Record:
        """A copy of the progress so far, on the host. It holds no settings."""
        raise NotImplementedError

    def load_record(self, record: Record) -> None:
        """Go on from a record. One that does not fit is refused, and nothing changes."""
        raise NotImplementedError

    def to_bytes(self) -> bytes:
        """The record, as the bytes that `save` would write."""
        return bytes(files.encode({self._section: self.to_record()}))

    def load_bytes(self, data: bytes) -> None:
        """Go on from what `to_bytes` returned."""
        contents = files.decode(io.BytesIO(data), "the bytes")
        with files.loading("the bytes"):
            self.load_record(files.section(contents, self._section))

    def save(self, path: PathLike) -> None:
        """Write the record alone to an HDF5 file."""
        files.write(path, {self._section: self.to_record()})

    def load(self, path: PathLike) -> None:
        """Go on from what `save` wrote."""
        contents = files.read(path)
        with files.loading(path):
            self.load_record(files.section(contents, self._section))
