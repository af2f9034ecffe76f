"""Two callbacks that write more than the log: snapshots of the parameters, and events for TensorBoard."""

import math
from pathlib import Path
from typing import Any

from minigrad import checkpoint
from minigrad.core.arguments import whole_number
from minigrad.errors import ConfigError, import_extra
from minigrad.records.atomic import PathLike, as_path
from minigrad.train.callbacks import Callback, Progress
from minigrad.train.run import reader


class Snapshots(Callback):
    """Save the model to `snapshots/` in the run directory at the start, and then `every` updates or each epoch."""

    def __init__(self, every: int | None = None) -> None:
        self.every = None if every is None else whole_number(self, "every", every)

    def on_start(self, progress: Progress) -> None:
        _folder(self, progress, reader.SNAPSHOTS)
        if progress.step == 0:
            self._save(progress)

    def on_step(self, progress: Progress) -> None:
        if self.every is not None and progress.step % self.every == 0:
            self._save(progress)

    def on_epoch(self, progress: Progress) -> None:
        if self.every is None:
            self._save(progress)

    def _save(self, progress: Progress) -> None:
        if progress.rank == 0:
            folder = _folder(self, progress, reader.SNAPSHOTS)
            folder.mkdir(exist_ok=True)
            checkpoint.save(reader.step_file(folder, progress.step), progress.model)


class TensorBoard(Callback):
    """Write the numbers of the log as TensorBoard events, by default to `tensorboard/` in the run directory."""

    def __init__(self, directory: PathLike | None = None) -> None:
        self.directory = None if directory is None else as_path(directory)
        self._library = import_extra("tensorboardX", "tensorboard", "Logging to TensorBoard")
        self._writer: Any = None

    def on_start(self, progress: Progress) -> None:
        folder = self.directory or _folder(self, progress, reader.TENSORBOARD)
        if progress.rank == 0:
            # The purge hides what a killed run wrote after its checkpoint. The suffix keeps files of one second apart.
            suffix = f".{len(list(folder.glob('events.*'))):04d}"
            purge = progress.step + 1 if progress.step else 0
            self._writer = self._library.SummaryWriter(str(folder), purge_step=purge, filename_suffix=suffix)

    def on_record(self, progress: Progress, record: dict[str, Any]) -> None:
        if self._writer is not None:
            for tag, value in _scalars(record).items():
                if isinstance(value, int | float) and math.isfinite(value):
                    self._writer.add_scalar(tag, value, record["step"])
            if record["kind"] == "epoch":
                self._writer.flush()

    def on_end(self, progress: Progress) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None


def _scalars(record: dict[str, Any]) -> dict[str, Any]:
    if record["kind"] == "layers":
        return {
            f"{name}/{path}": record[name][path] for name in ("gradient_norm", "update_ratio") for path in record[name]
        }
    return {f"{record['kind']}/{name}": value for name, value in record.items() if name not in ("step", "epoch")}


def _folder(callback: Callback, progress: Progress, name: str) -> Path:
    if progress.directory is None:
        raise ConfigError(f"{type(callback).__name__} has nowhere to write. Give the Learner a `directory`.")
    return progress.directory / name
