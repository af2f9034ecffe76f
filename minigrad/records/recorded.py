"""The base of the things whose progress can be put down and taken up again."""

from minigrad.records.tags import Record


class Recorded:
    """A subclass writes `to_record` and `load_record`, and gets bytes and files with them."""

    def to_record(self) -> Record:
        """A copy of the progress so far, on the host. It holds no settings."""
        raise NotImplementedError

    def load_record(self, record: Record) -> None:
        """Go on from a record. One that does not fit is refused, and nothing changes."""
        raise NotImplementedError
