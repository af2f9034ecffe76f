"""Writing a run directory. It is locked by one process, and an existing run is replaced only on request."""

import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from minigrad.backend.arrays import Array, to_numpy
from minigrad.errors import FileError, MinigradError
from minigrad.records.atomic import atomic_file, replace, sync, write_atomic
from minigrad.records.locks import try_lock
from minigrad.train.callbacks import Callback
from minigrad.train.run import reader, replaced


class RunFiles(Callback):
    """A callback whose files are part of the run, so that they are set aside with it when it is overwritten."""

    def files(self, directory: Path) -> tuple[list[Path], list[Path]]:
        """The files to move, and those to copy since they may be the user's own."""
        raise NotImplementedError


class RunDirectory:
    """A run directory that this process has claimed."""

    def __init__(self, path: Path, resume: bool, overwrite: bool, owners: Sequence[RunFiles] = ()) -> None:
        self.path, self.owners = path, owners
        self.checkpoints = path / reader.CHECKPOINTS
        self.set_aside: Path | None = None
        self._log: BinaryIO | None = None
        with self._writing():
            path.mkdir(parents=True, exist_ok=True)
            self._check_free(resume, overwrite)
            self._lock = claim(path)
            try:
                self._check_free(resume, overwrite)  # again under the lock: another run may have written meanwhile
                if overwrite:
                    self.set_aside = replaced.set_aside(path, *self._files())
                self.earlier = reader.read_settings(path) if resume and (path / reader.SETTINGS).exists() else {}
            except BaseException:
                self._lock.close()
                raise

    def _files(self) -> tuple[list[Path], list[Path]]:
        """All that belongs to a run, as for `RunFiles.files`."""
        others = [owner.files(self.path) for owner in self.owners]
        moved = [path for paths, _ in others for path in paths]
        moved += [self.path / name for name in (reader.SETTINGS, reader.LOG, reader.MISTAKES)]
        moved += [*self._step_files(), *self.path.glob(f"{reader.TENSORBOARD}/events.out.tfevents.*")]
        return moved, [path for _, paths in others for path in paths]

    def _check_free(self, resume: bool, overwrite: bool) -> None:
        is_run = (self.path / reader.SETTINGS).exists()
        ours = [self.path / reader.LOG, self.path / reader.MISTAKES, *self._step_files().keys()]
        if overwrite or (resume and is_run) or not (is_run or any(path.exists() for path in ours)):
            return
        if resume and reader.step_files(self.checkpoints):  # as when only the checkpoints were copied here
            return
        raise FileError(
            f"{self.path} already holds {'a run' if is_run else 'files under the names that a run uses'}. "
            f"{'Go on with it with resume=True (--resume), replace' if is_run else 'Replace'} it with "
            "overwrite=True (--overwrite), or choose another directory."
        )

    def _step_files(self) -> dict[Path, int]:
        folders = self.checkpoints, self.path / reader.SNAPSHOTS
        return {path: step for folder in folders for step, path in reader.step_files(folder).items()}

    def _remove_after(self, last_step: int) -> None:
        for path, step in self._step_files().items():
            if step > last_step and path.parent == self.checkpoints:  # it is unreadable, but might be repaired
                replace(path, path.with_suffix(".unreadable"))
            elif step > last_step:
                path.unlink()
        for leftover in self.checkpoints.glob(".step-*.tmp"):
            leftover.unlink()

    def begin(self, settings: Mapping[str, Any], step: int, log_size: int) -> None:
        """Write the settings, and drop whatever a killed run wrote after the checkpoint that this one starts from."""
        with self._writing():
            write_atomic(self.path / reader.SETTINGS, json.dumps(as_json(settings), indent=2) + "\n")
            self.checkpoints.mkdir(exist_ok=True)
            self._remove_after(step)
            log = self._log = (self.path / reader.LOG).open("a+b")
            log.seek(0)
            log.truncate(log.read(log_size).rfind(b"\n") + 1)
            log.seek(0, os.SEEK_END)

    def append(self, records: list[dict[str, Any]]) -> None:
        """Add lines to the log, where a reader can see them at once."""
        if self._log is not None and records:
            with self._writing():
                self._log.write("".join(json.dumps(as_json(record)) + "\n" for record in records).encode())
                self._log.flush()

    def synced_log_size(self) -> int:
        """The length of the log, once all of it is on the disk. A checkpoint must not be ahead of its log."""
        assert self._log is not None
        with self._writing():
            sync(self._log)
            return self._log.tell()

    def write_mistakes(self, mistakes: dict[str, Array]) -> None:
        with atomic_file(self.path / reader.MISTAKES) as file:
            np.savez_compressed(file, **mistakes)  # type: ignore[arg-type]

    def drop_mistakes(self) -> None:
        """Those of an earlier end of the run no longer describe its last model."""
        with suppress(OSError):
            (self.path / reader.MISTAKES).unlink()

    def close(self, finished: bool, failed: bool) -> None:
        """Give up the lock. An overwritten run is deleted if this one finished, and is put back if it left nothing."""
        with self._lock:
            if self._log is not None:
                with suppress(OSError):  # a full disk has been reported by the write that met it
                    self._log.close()
            if finished:
                replaced.discard(self.path)
            elif failed and self.set_aside and not reader.step_files(self.checkpoints):
                with suppress(OSError):  # it then stays where it is, whole
                    for path in self._files()[0]:
                        path.unlink(missing_ok=True)
                    replaced.put_back(self.set_aside)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if isinstance(error, MinigradError):
                raise
            cause = "it is a file, not a folder" if self.path.is_file() else error.strerror or error
            raise FileError(f"Cannot write the run directory {self.path}: {cause}.") from error


def claim(directory: Path) -> ExitStack:
    """Lock a run's directory until the result is closed, and undo an overwrite that was killed as it began."""
    lock = try_lock(directory / "lock")
    if lock is None:
        raise FileError(f"Another run is writing to {directory} right now. Choose another directory.")
    with lock:
        replaced.recover(directory)
        return lock.pop_all()


def as_json(value: Any, nan: Any = None) -> Any:
    """A value in JSON's own types. JSON has no NaN or infinity, so those become `nan`."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else nan
    if isinstance(value, dict):
        return {str(name): as_json(item, nan) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item, nan) for item in value]
    if hasattr(value, "dtype"):
        return as_json(to_numpy(value).tolist(), nan)
    return os.fspath(value) if isinstance(value, os.PathLike) else value
