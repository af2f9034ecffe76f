"""When a run is saved, which of its checkpoints stay, and what one holds beside the model and the optimizer."""

import io
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from minigrad import checkpoint
from minigrad.backend.arrays import Array
from minigrad.core.arguments import real_number, whole_number
from minigrad.core.module import Module
from minigrad.errors import ConfigError, FileError, MissingFileError, StateError
from minigrad.records import files, tags
from minigrad.train.distributed import ProcessGroup
from minigrad.train.run import reader
from minigrad.train.run.changes import Changes, SettingChanges
from minigrad.train.run.log import print_note
from minigrad.train.stopping import best_epoch

KIND = "learner"
VERSION = 1


@dataclass(frozen=True)
class Checkpoints:
    """A run with a directory is saved after each epoch, and also `every_steps` updates or `every_seconds`.

    It keeps the `last` so many checkpoints (None: all), and that of the `best` epoch. `best` is the name of a
    metric such as "valid_accuracy", False for none, or True: the metric of early stopping if there is one, or else
    "valid_loss", or "loss" where there is no validation data.
    """

    last: int | None = 2
    best: bool | str = True
    every_steps: int | None = None
    every_seconds: float | None = None

    def __post_init__(self) -> None:
        if self.last is not None:
            whole_number(self, "last", self.last, least=0 if self.best else 1)
        if not isinstance(self.best, bool | str):
            raise ConfigError(f"Checkpoints needs best to be True, False or the name of a metric, not {self.best!r}.")
        if self.every_steps is not None:
            whole_number(self, "every_steps", self.every_steps)
        if self.every_seconds is not None:
            real_number(self, "every_seconds", self.every_seconds, least=0)

    def _is_due(self, step: int, seconds_since_last: float) -> bool:
        by_time = self.every_seconds is not None and seconds_since_last >= self.every_seconds
        return by_time or (self.every_steps is not None and step % self.every_steps == 0)

    def _prune(self, folder: Path, best_step: int | None, inside_epoch: bool) -> None:
        """Delete what is no longer kept. A checkpoint from inside an epoch is there to resume from, so it stays."""
        saved = reader.step_files(folder)
        if self.last is not None:
            last = max(self.last, inside_epoch or best_step not in saved)
            if not last and len(saved) > 1 and not _is_readable(saved[best_step or 0]):
                last = 1  # a damaged best must not become the only one
            for step in list(saved)[: max(0, len(saved) - last)]:
                if not (self.best and step == best_step):
                    with suppress(OSError):  # on Windows, one that is open for reading has to wait for the next time
                        saved[step].unlink()


def _is_readable(path: Path) -> bool:
    with suppress(FileError):
        return bool(files.read(path))
    return False


@dataclass
class TrainingState:
    """What a run needs to resume exactly, besides the model, the optimizer and the random stream."""

    step: int = 0
    batch: int = 0  # finished in the epoch under way
    history: list[dict[str, Any]] = field(default_factory=list)
    lr: float = 0.0  # of the last update
    epochs_before: int = 0  # of this Learner's earlier runs, so that a second `fit` shuffles anew
    seeds: list[int | None] = field(default_factory=list)  # of the training and validation loaders
    epoch_stream: list[int] = field(default_factory=list)  # the random stream when the epoch began
    batching: dict[str, Any] = field(default_factory=dict)  # settings that must not change within an epoch
    seconds: float = 0.0
    epoch_seconds: float = 0.0
    log_size: int = 0
    changes: Changes = field(default_factory=dict)  # to the settings, since the run began
    schedules: dict[str, Any] = field(default_factory=dict)  # the records of those that are among the changes


def save(path: Path, model: Module, optimizer: Any, state: TrainingState, metrics: dict[str, Array]) -> None:
    """Write one atomic file, which `mg.load` reads too."""
    record = {"kind": KIND, "version": VERSION, "place": json.dumps(asdict(state)), "tally": metrics}
    files.write(path, checkpoint.gather(model, optimizer) | {KIND: record})


def resume(
    folder: Path, model: Module, optimizer: Any, batching: Mapping[str, Any], settings: SettingChanges
) -> tuple[TrainingState, dict[str, Array]] | None:
    """Restore the newest readable checkpoint, if there is one, and return its state and running metrics."""
    paths = list(reader.step_files(folder).values())
    while paths:
        path = paths.pop()
        try:
            contents = files.read(path)
        except FileError as error:
            if not paths:
                raise
            print_note(f"{error} Going on from the checkpoint before it.")
            continue
        with files.loading(path):
            record = files.section(contents, KIND)
            tags.check_tag(record, KIND, VERSION, "the run")
            state = TrainingState(**json.loads(tags.field(record, "place", str, "the run")))
            _check_batching(state, batching)
            with settings.schedules_of(state.changes):
                checkpoint.restore(contents, model, optimizer)
        return state, record["tally"]
    return None


def load_weights(directory: Path, model: Module, which: str) -> None:
    """Load the "best" or the "last" checkpoint of a run, and say so if that epoch's own is gone."""
    run = reader.read_run(directory)
    path = run.best_checkpoint if which == "best" else run.last_checkpoint
    if path is None:
        raise MissingFileError(f"The run in {directory} has no {which} checkpoint.")
    checkpoint.load(path, model)
    metric = run.settings.get("watched", "loss")
    best = best_epoch(run.epochs, metric, run.settings.get("higher_is_better", {}).get(metric, False))
    if which == "best" and best and best["step"] not in run.checkpoints:
        print_note(f"Epoch {best['epoch']} was the best, but has no checkpoint. Loaded {path}, the best that is left.")


def _check_batching(state: TrainingState, now: Mapping[str, Any]) -> None:
    changes = [
        f"{name} was {old} and is {now.get(name)}" for name, old in state.batching.items() if old != now.get(name)
    ]
    if changes and state.batch:
        raise StateError(f"It stands inside an epoch, which must be finished as it was begun: {'; '.join(changes)}.")
    if changes:
        print_note(f"The run goes on with other settings: {'; '.join(changes)}.")


def copy_from_rank_0(group: ProcessGroup, model: Module, optimizer: Any = None) -> None:
    """Give every rank the weights of rank 0, and with an optimizer also its state and the random stream."""
    if group.size > 1:
        message = group.broadcast(b"" if group.rank else bytes(files.encode(checkpoint.gather(model, optimizer))))
        if group.rank:
            checkpoint.restore(files.decode(io.BytesIO(message), "the model of rank 0"), model, optimizer)
