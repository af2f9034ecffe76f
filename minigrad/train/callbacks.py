"""Code of your own inside `fit`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from minigrad.core.module import Module


@dataclass
class Progress:
    """Where a run stands. One object serves the whole run, so copy whatever you want to keep."""

    model: Module
    directory: Path | None
    rank: int
    epochs: int
    batches: int | None  # in an epoch, if the data knows
    epoch: int = 1  # the one under way, or in `on_epoch` the one just finished
    batch: int = 0  # finished in this epoch
    step: int = 0  # updates made, in all epochs
    loss: Any = None  # of the last update; on a GPU it is on the device, and `float` waits for it
    lr: float | None = None  # of the last update
    history: list[dict[str, Any]] = field(default_factory=list)  # one entry for each finished epoch
    status: str = "running"  # then "finished", "stopped early", "interrupted", "diverged" or "failed"
    _stop: bool = field(default=False, init=False, repr=False)

    def stop(self) -> None:
        """End the run after this step, with a checkpoint."""
        self._stop = True


class Callback:
    """Subclass this, and override what you need. Under MPI it runs on every rank: write files on rank 0 alone.

    Resuming restores the settings that a callback has changed, such as `optimizer.lr`, but not its own attributes.
    In place of those, work from `progress.step` or `progress.history`.
    """

    def on_start(self, progress: Progress) -> None:
        """Before the first step. The directory is this run's by now, and a resumed run has been restored."""

    def on_step(self, progress: Progress) -> None:
        """After each update."""

    def on_epoch(self, progress: Progress) -> None:
        """After each epoch's validation, before its checkpoint. Its values are in `progress.history[-1]`."""

    def on_record(self, progress: Progress, record: dict[str, Any]) -> None:
        """For each line of the log, on rank 0, with or without a directory. Records come in bursts, after the fact."""

    def on_end(self, progress: Progress) -> None:
        """When the run is over, also after an error. `progress.status` says how it ended."""
