"""The training loop. Each epoch: train, validate, save, and see whether to stop."""

import math
import signal
import time
from contextlib import ExitStack, closing, suppress
from typing import Any

import numpy as np

from minigrad import random
from minigrad.backend import faults
from minigrad.backend.arrays import Array
from minigrad.core.module import Module
from minigrad.errors import DataError, MinigradError
from minigrad.train.batches import batches_of, count_batches, count_rows
from minigrad.train.callbacks import Progress
from minigrad.train.config import Plan
from minigrad.train.distributed import ALONE, World
from minigrad.train.evaluation import evaluate
from minigrad.train.run.checkpoint_writer import Keeper
from minigrad.train.run.checkpoints import Place
from minigrad.train.run.directory import as_json
from minigrad.train.run.display import display_for_stdout, epoch_line
from minigrad.train.run.log import Journal, tell
from minigrad.train.run.mistakes import find_mistakes
from minigrad.train.run.sampling import measuring_update, peak_memory_mb, samples_layers, samples_loss
from minigrad.train.step.divergence import DivergenceError, spoiled_weight
from minigrad.train.step.functions import Steps
from minigrad.train.step.optimizers import as_optimizer
from minigrad.train.step.updater import Updater
from minigrad.train.stopping import Signals
from minigrad.train.summary import Summary, bests
from minigrad.train.tally import Tally


class Loop:
    """One call of `fit`."""

    def __init__(self, plan: Plan, model: Module, steps: Steps, optimizer: Any, world: World) -> None:
        self.plan, self.model, self.steps, self.world = plan, model, steps, world
        self.progress = Progress(model, plan.directory, world.rank, plan.epochs, count_batches(plan.train))
        self.journal = Journal(self.progress, plan.callbacks)
        self.updater = Updater(model, steps, as_optimizer(model, optimizer), plan.accumulate, world, self.journal.note)
        self.tally = Tally(plan.metrics, world, steps.summed)
        self.keeper = Keeper(plan, self.updater, optimizer, self.tally, self.journal)
        self.signals = Signals()
        self.place = Place()
        self._stop_status: str | None = None
        self._rows = 0
        self._began = self._epoch_began = time.monotonic()

    def run(self, epochs_before: int) -> Summary:
        progress = self.progress
        with self.signals.deferred(), self.world.failing_together(DivergenceError), ExitStack() as ending:
            ending.callback(self.keeper.close)
            place = self.place = self.keeper.begin(epochs_before)
            self._began = time.monotonic() - place.seconds
            progress.history, progress.batch = place.history, place.batch
            progress.epoch = min(len(place.history) + 1, progress.epochs)
            progress.step = self.updater.updates = place.step
            progress.lr = place.lr if place.step else None
            try:
                self._start(ending)
                progress.status = self._epochs()
                self._find_mistakes()
            except BaseException as error:
                self._fail(error)
                raise
            self.journal.record("end", status=progress.status)
            self.journal.flush()
        directions = self.plan.directions(place.history[-1] if place.history else ())
        seconds = time.monotonic() - self._began
        summary = Summary(progress.status, place.history, progress.step, seconds, bests(place.history, directions))
        self._say_goodbye(summary)
        return summary

    def _start(self, ending: ExitStack) -> None:
        with random.replay(random.get_state()):  # a resumed run starts twice, and must not draw twice
            for callback in self.plan.callbacks:
                callback.on_start(self.progress)
                ending.callback(callback.on_end, self.progress)
        if self.plan.show and self.world.rank == 0:
            display = self.journal.display = display_for_stdout()
            ending.callback(display.close)
            if self.progress.step:
                display.line(f"Resuming {self.plan.directory} after step {self.progress.step:,}.")
            display.refresh(self.progress, dict)

    def _epochs(self) -> str:
        plan, place, progress = self.plan, self.place, self.progress
        while len(place.history) < plan.epochs:
            metric, stopping = plan.stopping_metric, plan.early_stopping
            if stopping and stopping._is_due(place.history, metric, plan.directions([metric]).get(metric, False)):
                return "stopped early"
            if self._stop_status:
                return self._stop_status
            progress.epoch = len(place.history) + 1
            self._train()
            self._pause()
            tally = self._tally_record() if self._stop_status or plan.valid is not None else {}
            if self._stop_status or not self._finish_epoch():
                self._save(tally)
                return str(self._stop_status)
        return "finished"

    def _train(self) -> None:
        """The rest of this epoch's batches, or as many as come before a request to stop."""
        place, progress, updater, tally = self.place, self.progress, self.updater, self.tally
        self._epoch_began, stream = time.monotonic() - place.epoch_seconds, random.get_state()
        # A plain iterable may draw from the random stream as it goes, so the batches to skip start where it started.
        if progress.batch:
            random.set_state(random.State(*place.epoch_stream))
        else:
            place.epoch_stream = list(stream)
        batches = batches_of(self.plan.train, self.world, place.epochs_before + progress.epoch - 1, progress.batch)
        if progress.batch:
            random.set_state(stream)
        with closing(batches):
            for batch in batches:
                rows = self._rows = count_rows(batch)
                tally.add(updater.add(batch, rows), rows)
                progress.batch += 1
                if updater.full:
                    self._update()
                    if self._stop_status:
                        return
        if updater.pending:
            self._update()

    def _update(self) -> None:
        progress, updater, journal = self.progress, self.updater, self.journal
        grads, loss = updater.close()
        lr = updater.optimizer.lr
        layers: dict[str, Any] = {}
        if journal.recording and samples_layers(progress.step + 1):
            with measuring_update(self.model, grads, layers):
                updater.apply(grads)
        else:
            updater.apply(grads)
        progress.step, progress.loss, progress.lr = updater.updates, loss, lr
        if journal.recording and samples_loss(progress.step):
            journal.record("step", epoch=progress.epoch, loss=loss, lr=lr)
        if layers:
            journal.record("layers", **layers)
        for callback in self.plan.callbacks:
            callback.on_step(progress)

        since_save = time.monotonic() - self.keeper.saved_at
        save = self._agree(self.plan.directory is not None and self.plan.checkpoints._is_due(progress.step, since_save))
        if save and not self._stop_status:
            self._pause()
            self._save(self._tally_record())
        elif updater.is_due():
            updater.settle()
            journal.flush()
            journal.display.refresh(progress, self._running)

    def _agree(self, save: bool = False) -> bool:
        """Learn whether any rank wants to stop, or to save. A signal may reach one rank alone."""
        received, interrupter = self.signals.received, self.plan.interrupter
        if self.world.size == 1 and not (received or interrupter.requested or self.progress._stop):
            return save
        wishes = [
            save,
            self.progress._stop,
            interrupter.requested,
            received == signal.SIGINT,
            received == signal.SIGTERM,
        ]
        if self.world.size > 1:
            wishes = self.world.sum(np.array(wishes, np.int64)).tolist()
        save, by_callback, by_thread, by_interrupt, by_termination = wishes
        if by_interrupt or by_termination:
            self.signals.received = signal.SIGTERM if by_termination else signal.SIGINT
        if by_thread or by_interrupt or by_termination:
            self._stop_status, interrupter.requested = "interrupted", False
        elif by_callback:
            self._stop_status = self._stop_status or "stopped early"
        return bool(save)

    def _pause(self) -> None:
        """Make sure that all is well so far, before it is scored or saved."""
        self.updater.settle()
        self.journal.flush()
        self.place.epoch_seconds = time.monotonic() - self._epoch_began
        if cause := spoiled_weight(self.model):
            step = self.progress.step
            raise DivergenceError(f"Training diverged at step {step}. {cause.text}", step, cause.layer)

    def _finish_epoch(self) -> bool:
        """Validate, log and save. False if a request to stop came first."""
        plan, place, progress = self.plan, self.place, self.progress
        values = self.tally.result()
        if "loss" not in values:
            raise DataError(f"The training data gave no samples in epoch {progress.epoch}.")
        pace = self._pace(self.tally.rows)
        if plan.valid is not None:
            scores = evaluate(
                self.model, self.steps, plan.valid, Tally(plan.metrics, self.world, self.steps.summed), self._go_on
            )
            if scores is None:
                return False
            if not math.isfinite(scores["loss"]):
                self.journal.note(
                    f"The validation loss of epoch {progress.epoch} is {scores['loss']}. Check the validation data."
                )
            values |= {f"valid_{name}": value for name, value in scores.items()}
        pace["seconds"] = time.monotonic() - self._epoch_began
        epoch = {"epoch": progress.epoch, "step": progress.step, **as_json(values, math.nan), **self.world.agree(pace)}
        place.history.append(epoch)
        self.journal.record("epoch", **epoch)
        self.journal.display.line(epoch_line(epoch, progress))
        for callback in plan.callbacks:
            callback.on_epoch(progress)
        self.journal.flush()
        progress.batch, place.epoch_seconds = 0, 0.0
        self.tally.reset()
        self._save({})
        plan.check_watched([name for name in values if isinstance(epoch[name], float)])
        self._agree()
        return True

    def _go_on(self) -> bool:
        self._agree()
        if self.updater.is_due():
            self.updater.rest()
            self.journal.display.refresh(self.progress, dict, validating=True)
        return self._stop_status is None

    def _pace(self, rows: int) -> dict[str, Any]:
        speed = rows / max(time.monotonic() - self._epoch_began, 1e-9)
        return {"lr": self.progress.lr, "samples_per_second": speed, "memory_mb": peak_memory_mb()}

    def _running(self) -> dict[str, Any]:
        rows = self.tally.rows if self.world.size == 1 else self.progress.batch * self._rows * self.world.size
        return self.tally.values(quick=True) | self._pace(rows)

    def _tally_record(self) -> dict[str, Array]:
        if self.plan.directory is None:
            return {}
        self.tally.combine()
        return self.tally.to_record()

    def _save(self, tally: dict[str, Array]) -> None:
        place, progress = self.place, self.progress
        place.step, place.batch, place.lr = progress.step, progress.batch, progress.lr or 0.0
        place.seconds = time.monotonic() - self._began
        self.keeper.save(place, tally)

    def _find_mistakes(self) -> None:
        directory, valid = self.journal.directory, self.plan.valid
        if (
            directory
            and valid is not None
            and self.steps.supervised_inference
            and self.progress.status != "interrupted"
        ):
            with random.replay(random.get_state()), closing(batches_of(valid, ALONE)) as batches:
                if mistakes := find_mistakes(self.model, batches):
                    directory.write_mistakes(mistakes)

    def _fail(self, error: BaseException) -> None:
        faults.read()  # a note left on the GPU would hold back the updates of whatever is trained next
        self.progress.status = "diverged" if isinstance(error, DivergenceError) else "failed"
        if isinstance(error, DivergenceError) and (path := self.keeper.last_checkpoint()):
            error.args = (f"{error} The last good checkpoint is {path}.",)
        self.progress.step = self.updater.updates
        with suppress(MinigradError):  # the log may be the very thing that failed
            self.journal.flush(self.progress.step)
            self.journal.record("end", status=self.progress.status, message=str(error) or type(error).__name__)
            self.journal.flush()
        if isinstance(error, MemoryError):
            with faults.explain_out_of_memory(self.plan.batching().get("batch_size", self._rows)):
                raise error

    def _say_goodbye(self, summary: Summary) -> None:
        if self.world.rank == 0:
            if self.plan.show:
                summary._print()
            if summary.status == "interrupted" and (self.plan.show or self.signals.received):
                path = self.keeper.last_checkpoint()
                tell(
                    f"Saved {path}. To go on, run it again with --resume, or in Python with fit(..., resume=True)."
                    if path
                    else "Nothing was saved, as the run has no directory (--out, or Learner(..., directory=...))."
                )
        if self.signals.received:
            self.signals.deliver(self.signals.received)
