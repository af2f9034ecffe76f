"""A run's place, on disk and among the ranks: starting or resuming it, and saving it."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import minigrad
from minigrad.backend.arrays import Array, on_gpu
from minigrad.backend.choice import get_backend
from minigrad.errors import FileError
from minigrad.train.config import Plan
from minigrad.train.run import checkpoints
from minigrad.train.run import reader as runs
from minigrad.train.run.checkpoints import Place
from minigrad.train.run.directory import Directory
from minigrad.train.run.log import Journal, tell
from minigrad.train.step.updater import Updater
from minigrad.train.stopping import best_epoch
from minigrad.train.tally import Tally


class Keeper:
    """Only rank 0 touches the directory, so the ranks need no file system in common."""

    def __init__(self, plan: Plan, updater: Updater, optimizer: Any, tally: Tally, journal: Journal) -> None:
        self.plan, self.tally, self.journal, self.optimizer = plan, tally, journal, optimizer
        self.model, self.world, self.loss = updater.model, updater.world, updater.steps.loss
        self.saved_at = time.monotonic()

    def begin(self, epochs_before: int) -> Place:
        """Claim the directory, find where the run starts, and bring every rank there."""
        plan = self.plan
        place = Place(epochs_before=epochs_before, seeds=[loader.seed if loader else None for loader in plan.loaders])
        if plan.directory is not None and self.world.rank == 0:
            directory = self.journal.directory = Directory(plan.directory, plan.resume, plan.overwrite)
            if plan.resume:
                place = self._resumed(directory) or place
            directory.begin(self._settings(directory.earlier), place.step, place.log_size)
        place.batching = plan.batching()
        if self.world.size > 1:
            checkpoints.copy_from_rank_0(self.world, self.model, self.optimizer)
            place = Place(**self.world.agree(asdict(place)))
            self.world.check_alike(plan.batching() | {"epochs": plan.epochs, "validation": plan.valid is not None})
        for loader, seed in zip(plan.loaders, place.seeds, strict=True):
            if loader is not None and seed is not None:
                loader.seed = seed
        return place

    def _resumed(self, directory: Directory) -> Place | None:
        found = checkpoints.resume(directory.checkpoints, self.model, self.optimizer, self.plan.batching(), tell)
        if found is None:
            # Each epoch is logged just before it is saved, so a run that was killed has at most one to lose.
            if sum(record["kind"] == "epoch" for record in runs.read_log(directory.path)) > 1:
                raise FileError(
                    f"The run in {directory.path} has no checkpoint left. Start it again with overwrite=True "
                    "(--overwrite), or choose another directory."
                )
            tell(f"There is no checkpoint in {directory.path} yet, so the run starts from the beginning.")
            return None
        place, tally = found
        if place.batch:
            self.tally.load_record(tally)
        return place

    def _settings(self, earlier: dict[str, Any]) -> dict[str, Any]:
        plan, parameters = self.plan, self.model.parameters().values()
        return {
            "format": runs.FORMAT,
            "version": runs.VERSION,
            "minigrad": minigrad.__version__,
            "started": earlier.get("started") or time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            "model": repr(self.model),
            "parameters": sum(parameter.data.size for parameter in parameters),
            "loss": None if self.loss is None else repr(self.loss),
            "optimizer": repr(self.optimizer),
            "backend": "cuda" if any(on_gpu(parameter.data) for parameter in parameters) else get_backend(),
            "ranks": self.world.size,
            "epochs": plan.epochs,
            **plan.batching(),
            "watched": plan.watched,
            "higher_is_better": plan.directions(),
            "about": earlier.get("about", {}) if plan.about is None else dict(plan.about),
        }

    def save(self, place: Place, tally: dict[str, Array]) -> None:
        """Write a checkpoint, and only then delete the ones that it replaces."""
        if (directory := self.journal.directory) is not None:
            place.log_size = directory.synced_log_size()
            checkpoints.save(
                runs.step_file(directory.checkpoints, place.step), self.model, self.optimizer, place, tally
            )
            watched = self.plan.watched
            best = best_epoch(place.history, watched, self.plan.directions([watched]).get(watched, False))
            self.plan.checkpoints._prune(directory.checkpoints, best["step"] if best else None, place.batch > 0)
        self.saved_at = time.monotonic()

    def last_checkpoint(self) -> Path | None:
        directory = self.journal.directory
        return next(reversed(runs.step_files(directory.checkpoints).values()), None) if directory else None

    def close(self) -> None:
        if self.journal.directory is not None:
            self.journal.directory.close()
