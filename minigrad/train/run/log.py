"""A run's records and notes, on their way to the log file and to callbacks."""

import math
import sys
from collections.abc import Sequence
from typing import Any

from minigrad.backend.arrays import on_gpu, to_numpy, xp
from minigrad.train.callbacks import Callback, Progress
from minigrad.train.run.directory import RunDirectory, as_json
from minigrad.train.run.display import Display


class RunLog:
    """Collects records, and passes them on in bursts, since a value on a GPU cannot be read without a wait."""

    def __init__(self, progress: Progress, callbacks: Sequence[Callback]) -> None:
        self.progress = progress
        self.display = Display()
        self.directory: RunDirectory | None = None
        self._readers = [callback for callback in callbacks if type(callback).on_record is not Callback.on_record]
        self.recording = progress.rank == 0 and bool(progress.directory or self._readers)
        self._records: list[dict[str, Any]] = []

    def record(self, kind: str, **values: Any) -> None:
        if self.recording:
            self._records.append({"kind": kind, "step": self.progress.step, **values})

    def note(self, text: str) -> None:
        """Tell the user something, even with the display off, and keep it in the log."""
        print_note(text)
        self.record("note", text=text)

    def flush(self, last_step: float = math.inf) -> None:
        """Write the records of the steps that are known to be good."""
        records, self._records = _on_host([record for record in self._records if record["step"] <= last_step]), []
        if self.directory is not None:
            self.directory.append(records)
        for callback in self._readers:
            for record in records:
                callback.on_record(self.progress, as_json(record, math.nan))


def print_note(text: str) -> None:
    """Print a note to standard error."""
    print(text, file=sys.stderr, flush=True)


def _on_host(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Fetch all the records' device scalars in one transfer."""
    tables = [table for record in records for table in (record, *record.values()) if isinstance(table, dict)]
    places = [(table, name) for table in tables for name, value in table.items() if on_gpu(value)]
    if places:
        values = [table[name].astype(float) for table, name in places]
        for (table, name), value in zip(places, to_numpy(xp(values[0]).stack(values)).tolist(), strict=True):
            table[name] = value
    return records
