"""Starting or resuming a run in its directory, and saving its checkpoints."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import minigrad
from minigrad.backend.arrays import Array, on_gpu
from minigrad.backend.choice import get_backend
from minigrad.errors import FileError
from minigrad.metrics.running import RunningMetrics
from minigrad.train.config import FitConfig
from minigrad.train.run import checkpoints, reader, replaced
from minigrad.train.run.changes import SettingChanges
from minigrad.train.run.checkpoints import TrainingState
from minigrad.train.run.directory import RunDirectory, RunFiles
from minigrad.train.run.log import RunLog, print_note
from minigrad.train.step.updater import Updater
from minigrad.train.stopping import best_epoch


class CheckpointWriter:
    """Only rank 0 touches the directory, so the ranks need no file system in common."""

    def __init__(
        self, config: FitConfig, updater: Updater, optimizer: Any, running: RunningMetrics, log: RunLog
    ) -> None:
        self.config, self.running, self.log, self.optimizer = config, running, log, optimizer
        self.model, self.group, self.loss = updater.model, updater.group, updater.steps.loss
        self.changes = SettingChanges(optimizer, self.model, self.loss)
        self.saved_at = time.monotonic()

    def begin(self, epochs_before: int) -> TrainingState:
        """Claim the directory, load the last checkpoint if resuming, and give every rank the same state."""
        config = self.config
        if config.resume and config.directory is not None:
            self.changes.rewind(config.directory)
        seeds = [loader.seed if loader else None for loader in config.loaders]
        state = TrainingState(epochs_before=epochs_before, seeds=seeds)
        if config.directory is not None and self.group.rank == 0:
            owners = [callback for callback in config.callbacks if isinstance(callback, RunFiles)]
            directory = self.log.directory = RunDirectory(config.directory, config.resume, config.overwrite, owners)
            if config.resume:
                state = self._resumed(directory) or state
            directory.begin(self._settings(directory.earlier), state.step, state.log_size)
        state.batching = config.batching()
        if self.group.size > 1:
            checkpoints.copy_from_rank_0(self.group, self.model, self.optimizer)
            state = TrainingState(**self.group.broadcast_json(asdict(state)))
            self.group.check_same(config.batching() | {"epochs": config.epochs, "validation": config.valid is not None})
        for loader, seed in zip(config.loaders, state.seeds, strict=True):
            if loader is not None and seed is not None:
                loader.seed = seed
        return state

    def follow_settings(self, state: TrainingState) -> None:
        """Call this after `on_start`, which must find the settings as the program made them, resumed or not."""
        if self.config.directory is not None:
            for note in self.changes.start(state.changes, state.schedules):
                self.log.note(note)

    def _resumed(self, directory: RunDirectory) -> TrainingState | None:
        batching = self.config.batching()
        found = checkpoints.resume(directory.checkpoints, self.model, self.optimizer, batching, self.changes)
        if found is None:
            # Each epoch is logged just before it is saved, so a run that was killed has at most one to lose.
            if sum(record["kind"] == "epoch" for record in reader.read_log(directory.path)) > 1:
                raise FileError(
                    f"The run in {directory.path} has no checkpoint left. Start it again with overwrite=True "
                    "(--overwrite), or choose another directory."
                )
            print_note(f"There is no checkpoint in {directory.path} yet, so the run starts from the beginning.")
            return None
        state, saved_metrics = found
        if state.batch:
            self.running.load_record(saved_metrics)
        return state

    def _settings(self, earlier: dict[str, Any]) -> dict[str, Any]:
        config, parameters = self.config, self.model.parameters().values()
        return {
            "format": reader.FORMAT,
            "version": reader.VERSION,
            "minigrad": minigrad.__version__,
            "started": earlier.get("started") or time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            "model": repr(self.model),
            "parameters": sum(parameter.size for parameter in parameters),
            "loss": None if self.loss is None else repr(self.loss),
            "optimizer": repr(self.optimizer),
            "backend": "cuda" if any(on_gpu(parameter.data) for parameter in parameters) else get_backend(),
            "ranks": self.group.size,
            "epochs": config.epochs,
            **config.batching(),
            "watched": config.watched,
            "higher_is_better": config.directions(),
            "about": earlier.get("about", {}) if config.about is None else dict(config.about),
        }

    def save(self, state: TrainingState, saved_metrics: dict[str, Array]) -> None:
        """Write a checkpoint, and only then delete the ones that it replaces."""
        if (directory := self.log.directory) is not None:
            state.log_size = directory.synced_log_size()
            state.changes = self.changes.since_start()
            state.schedules = self.changes.new_schedules(state.changes)
            path = reader.step_file(directory.checkpoints, state.step)
            checkpoints.save(path, self.model, self.optimizer, state, saved_metrics)
            directory.drop_mistakes()
            watched, saved = self.config.watched, reader.step_files(directory.checkpoints)
            kept = [epoch for epoch in state.history if epoch["step"] in saved]
            best = best_epoch(kept, watched, self.config.higher_is_better(watched))
            self.config.checkpoints._prune(directory.checkpoints, best["step"] if best else None, state.batch > 0)
        self.saved_at = time.monotonic()

    def last_checkpoint(self) -> Path | None:
        directory = self.log.directory
        return next(reversed(reader.step_files(directory.checkpoints).values()), None) if directory else None

    def close(self, error: type[BaseException] | None, *_: object) -> None:
        """Called last of all, with the error that is ending `fit`, if one is."""
        status, directory = self.log.progress.status, self.log.directory
        if directory is not None:
            finished = error is None and status in ("finished", "stopped early")
            directory.close(finished, failed=error is not None and status != "diverged")
            for folder in replaced.waiting(directory.path):
                print_note(f"The run that this one replaces stays in {folder} until this one has finished.")
        if self.config.directory is not None:
            self.changes.remember(self.config.directory)
