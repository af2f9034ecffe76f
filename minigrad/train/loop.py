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
from minigrad.metrics.running import RunningMetrics
from minigrad.train import plateaus
from minigrad.train.batches import batches_of, count_batches, count_rows
from minigrad.train.callbacks import Progress
from minigrad.train.config import FitConfig
from minigrad.train.distributed import SINGLE_PROCESS, ProcessGroup
from minigrad.train.evaluation import evaluate
from minigrad.train.run.checkpoint_writer import CheckpointWriter
from minigrad.train.run.checkpoints import TrainingState
from minigrad.train.run.directory import as_json
from minigrad.train.run.display import display_for_stdout, epoch_line
from minigrad.train.run.log import RunLog, print_note
from minigrad.train.run.mistakes import find_mistakes
from minigrad.train.run.sampling import measuring_update, peak_memory_mb, samples_layers, samples_loss
from minigrad.train.step.divergence import DivergenceError, find_bad_weight
from minigrad.train.step.functions import StepFunctions
from minigrad.train.step.missing import missing_gradient_note
from minigrad.train.step.optimizers import as_optimizer
from minigrad.train.step.updater import Updater
from minigrad.train.stopping import DeferredSignals
from minigrad.train.summary import Summary, best_values


class Loop:
    """The state of one call of `fit`. Read `_epochs`, `_train` and `_update` first."""

    def __init__(
        self, config: FitConfig, model: Module, steps: StepFunctions, optimizer: Any, group: ProcessGroup
    ) -> None:
        self.config, self.model, self.steps, self.group = config, model, steps, group
        self.progress = Progress(model, config.directory, group.rank, config.epochs, count_batches(config.train))
        self.log = RunLog(self.progress, config.callbacks)
        self.updater = Updater(model, steps, as_optimizer(model, optimizer), config.accumulate, group, config.compile)
        self.updater.notify = self.log.note
        self.running = RunningMetrics(config.metrics, group, steps.summed)
        self.checkpointer = CheckpointWriter(config, self.updater, optimizer, self.running, self.log)
        self.signals = DeferredSignals()
        self.state = TrainingState()
        self._stop_status: str | None = None
        self._rows = 0
        self._gradients_checked = group.rank != 0
        self._began = self._epoch_began = time.monotonic()

    def run(self, epochs_before: int) -> Summary:
        progress = self.progress
        with self.signals.deferred(), self.group.abort_on_error(DivergenceError), ExitStack() as cleanup:
            cleanup.push(self.checkpointer.close)
            state = self.state = self.checkpointer.begin(epochs_before)
            self._began = time.monotonic() - state.seconds
            progress.history, progress.batch = state.history, state.batch
            progress.epoch = min(len(state.history) + 1, progress.epochs)
            progress.step = self.updater.updates = state.step
            progress.lr = state.lr if state.step else None
            try:
                self._start(cleanup)
                progress.status = self._epochs()
                self._find_mistakes()
            except BaseException as error:
                self._fail(error)
                raise
            self.log.record("end", status=progress.status)
            self.log.flush()
        best = best_values(state.history, self.config.directions(state.history[-1] if state.history else ()))
        seconds = time.monotonic() - self._began
        summary = Summary(progress.status, state.history, progress.step, seconds, best)
        self._report(summary)
        return summary

    def _start(self, cleanup: ExitStack) -> None:
        with random.replay(random.get_state()):  # a resumed run starts twice, and must not draw twice
            for callback in self.config.callbacks:
                callback.on_start(self.progress)
                cleanup.callback(callback.on_end, self.progress)
        self.checkpointer.follow_settings(self.state)
        if self.config.show and self.group.rank == 0:
            display = self.log.display = display_for_stdout()
            cleanup.callback(display.close)
            if self.progress.step:
                display.line(f"Resuming {self.config.directory} after step {self.progress.step:,}.")
            display.refresh(self.progress, dict)

    def _epochs(self) -> str:
        config, state, progress = self.config, self.state, self.progress
        while len(state.history) < config.epochs:
            metric, stopping = config.stopping_metric, config.early_stopping
            if stopping and stopping._is_due(state.history, metric, config.higher_is_better(metric)):
                return "stopped early"
            if self._stop_status:
                return self._stop_status
            progress.epoch = len(state.history) + 1
            self._train()
            self._check_state()
            saved_metrics = self._metrics_record() if self._stop_status or config.valid is not None else {}
            if self._stop_status or not self._finish_epoch():
                self._save(saved_metrics)
                return str(self._stop_status)
        return "finished"

    def _train(self) -> None:
        """The rest of this epoch's batches, or as many as come before a request to stop."""
        state, progress, updater, running = self.state, self.progress, self.updater, self.running
        self._epoch_began, stream = time.monotonic() - state.epoch_seconds, random.get_state()
        # A plain iterable may draw random numbers. To skip the batches already done, replay them from the same state.
        if progress.batch:
            random.set_state(random.State(*state.epoch_stream))
        else:
            state.epoch_stream = list(stream)
        batches = batches_of(self.config.train, self.group, state.epochs_before + progress.epoch - 1, progress.batch)
        if progress.batch:
            random.set_state(stream)
        with closing(batches):
            for batch in batches:
                rows = self._rows = count_rows(batch)
                out = updater.add(batch, rows)
                if not self._gradients_checked and out is not None:
                    self._check_gradients(batch, out.grads)
                running.add(out, rows)
                progress.batch += 1
                if updater.full:
                    self._update()
                    if self._stop_status:
                        return
        if updater.pending:
            self._update()

    def _check_gradients(self, batch: Any, grads: Any) -> None:
        self._gradients_checked = True
        if note := missing_gradient_note(self.model, self.steps, batch, grads):
            self.log.note(note)

    def _update(self) -> None:
        progress, updater, log = self.progress, self.updater, self.log
        grads, loss = updater.gradients()
        lr = updater.optimizer.lr
        layers: dict[str, Any] = {}
        if log.recording and samples_layers(progress.step + 1):
            with measuring_update(self.model, grads, layers):
                updater.apply(grads)
        else:
            updater.apply(grads)
        progress.step, progress.loss, progress.lr = updater.updates, loss, lr
        if log.recording and samples_loss(progress.step):
            log.record("step", epoch=progress.epoch, loss=loss, lr=lr)
        if layers:
            log.record("layers", **layers)
        for callback in self.config.callbacks:
            callback.on_step(progress)

        since_save = time.monotonic() - self.checkpointer.saved_at
        due = self.config.directory is not None and self.config.checkpoints._is_due(progress.step, since_save)
        if self._sync_requests(save=due) and not self._stop_status:
            self._check_state()
            self._save(self._metrics_record())
        elif updater.is_due():
            updater.check_errors()
            log.flush()
            log.display.refresh(progress, self._running_values)

    def _sync_requests(self, save: bool = False) -> bool:
        """Learn whether any rank wants to stop, or to save. A signal may reach one rank alone."""
        received, interrupter = self.signals.received, self.config.interrupter
        if self.group.size == 1 and not (received or interrupter.requested or self.progress._stop):
            return save
        signals = received == signal.SIGINT, received == signal.SIGTERM
        requests = [save, self.progress._stop, interrupter.requested, *signals]
        if self.group.size > 1:
            requests = self.group.all_reduce(np.array(requests, np.int64)).tolist()
        save, by_callback, by_thread, by_interrupt, by_termination = requests
        if by_interrupt or by_termination:
            self.signals.received = signal.SIGTERM if by_termination else signal.SIGINT
        if by_thread or by_interrupt or by_termination:
            self._stop_status, interrupter.requested = "interrupted", False
        elif by_callback:
            self._stop_status = self._stop_status or "stopped early"
        return bool(save)

    def _check_state(self) -> None:
        """Raise any pending error, and check that the weights are finite, before they are validated or saved."""
        self.updater.check_errors()
        self.log.flush()
        self.state.epoch_seconds = time.monotonic() - self._epoch_began
        if cause := find_bad_weight(self.model):
            step = self.progress.step
            raise DivergenceError(f"Training diverged at step {step}. {cause.text}", step, cause.layer)

    def _finish_epoch(self) -> bool:
        """Validate, log and save. False if a request to stop came first."""
        config, state, progress = self.config, self.state, self.progress
        values = self.running.result()
        if "loss" not in values:
            raise DataError(f"The training data gave no samples in epoch {progress.epoch}.")
        speed = self._speed_and_memory(self.running.rows)
        if config.valid is not None:
            running = RunningMetrics(config.metrics, self.group, self.steps.summed)
            scores = evaluate(self.model, self.steps, config.valid, running, self._keep_validating)
            if scores is None:
                return False
            if not math.isfinite(scores["loss"]):
                self.log.note(
                    f"The validation loss of epoch {progress.epoch} is {scores['loss']}. Check the validation data."
                )
            values |= {f"valid_{name}": value for name, value in scores.items()}
        speed = self.group.broadcast_json(speed | {"seconds": time.monotonic() - self._epoch_began})
        epoch = {"epoch": progress.epoch, "step": progress.step, **as_json(values, math.nan), **speed}
        state.history.append(epoch)
        plateaus.observe_epoch(self.updater.optimizer, epoch, config)
        self.log.record("epoch", **epoch)
        self.log.display.line(epoch_line(epoch, progress))
        for callback in config.callbacks:
            callback.on_epoch(progress)
        self.log.flush()
        progress.batch, state.epoch_seconds = 0, 0.0
        self.running.reset()
        self._save({})
        config.check_watched([name for name in values if isinstance(epoch[name], float)])
        plateaus.check_metrics(self.updater.optimizer, epoch, config)
        self._sync_requests()
        return True

    def _keep_validating(self) -> bool:
        """Called after each validation batch: refresh the display, and return False on a request to stop."""
        self._sync_requests()
        if self.updater.is_due():
            self.updater.restart_timer()
            self.log.display.refresh(self.progress, dict, validating=True)
        return self._stop_status is None

    def _speed_and_memory(self, rows: int) -> dict[str, Any]:
        rate = rows / max(time.monotonic() - self._epoch_began, 1e-9)
        return {"lr": self.progress.lr, "samples_per_second": rate, "memory_mb": peak_memory_mb()}

    def _running_values(self) -> dict[str, Any]:
        rows = self.running.rows if self.group.size == 1 else self.progress.batch * self._rows * self.group.size
        return self.running.values(quick=True) | self._speed_and_memory(rows)

    def _metrics_record(self) -> dict[str, Array]:
        if self.config.directory is None:
            return {}
        self.running.combine()
        return self.running.to_record()

    def _save(self, saved_metrics: dict[str, Array]) -> None:
        state, progress = self.state, self.progress
        state.step, state.batch, state.lr = progress.step, progress.batch, progress.lr or 0.0
        state.seconds = time.monotonic() - self._began
        self.checkpointer.save(state, saved_metrics)

    def _find_mistakes(self) -> None:
        directory, valid = self.log.directory, self.config.valid
        wanted = self.steps.supervised_inference and self.progress.status != "interrupted"
        if wanted and directory and valid is not None:
            with random.replay(random.get_state()), closing(batches_of(valid, SINGLE_PROCESS)) as batches:
                if mistakes := find_mistakes(self.model, batches):
                    directory.write_mistakes(mistakes)

    def _fail(self, error: BaseException) -> None:
        faults.read()  # clear the GPU's error flag, which would block the updates of the next training
        self.progress.status = "diverged" if isinstance(error, DivergenceError) else "failed"
        if isinstance(error, DivergenceError) and (path := self.checkpointer.last_checkpoint()):
            error.args = (f"{error} The last good checkpoint is {path}.",)
        self.progress.step = self.updater.updates
        with suppress(MinigradError):  # the log may be the very thing that failed
            self.log.flush(self.progress.step)
            self.log.record("end", status=self.progress.status, message=str(error) or type(error).__name__)
            self.log.flush()
        if isinstance(error, MemoryError):
            with faults.explain_out_of_memory(self.config.batching().get("batch_size", self._rows)):
                raise error

    def _report(self, summary: Summary) -> None:
        if self.group.rank == 0:
            if self.config.show:
                summary._print()
            if summary.status == "interrupted" and (self.config.show or self.signals.received):
                path = self.checkpointer.last_checkpoint()
                print_note(
                    f"Saved {path}. To go on, run it again with --resume, or in Python with fit(..., resume=True)."
                    if path
                    else "Nothing was saved, as the run has no directory (--out, or Learner(..., directory=...))."
                )
        if self.signals.received:
            self.signals.deliver(self.signals.received)
