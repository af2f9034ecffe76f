"""From batches to one update of the weights: accumulate, combine the ranks, check, step."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NoReturn

from minigrad import random
from minigrad.backend import faults
from minigrad.backend.arrays import on_gpu
from minigrad.core.module import Module, inference, walk
from minigrad.core.trees import Grads, arrays_in
from minigrad.data.batch import arrays_of
from minigrad.errors import LabelError
from minigrad.nn.batch_norm import BatchNorm, BatchTooSmallError
from minigrad.ops.optimizers import squared_norm
from minigrad.train.batches import count_rows
from minigrad.train.distributed import ProcessGroup
from minigrad.train.run.log import print_note
from minigrad.train.step.accumulation import Accumulator, GradientReducer
from minigrad.train.step.divergence import Cause, DivergenceError, DivergenceGuard
from minigrad.train.step.functions import StepFunctions, TrainOutput
from minigrad.train.step.replay import StepReplay

READ_SECONDS = 0.25  # how often the host waits for a GPU, and the display and the log are brought up to date
MOST_HELD_BYTES = 2**28  # of batches that are kept, to be run again if the error flag is set


class Updater:
    """Call `add` for each batch; when it is `full`, or the data ends, call `gradients` and then `apply`.

    Reading a number from a GPU means waiting for it. So there the checks only set an error flag on the device (see
    `backend/faults.py`), and `check_errors` reads that flag a few times a second.
    """

    def __init__(
        self, model: Module, steps: StepFunctions, optimizer: Any, accumulate: int, group: ProcessGroup, compile: Any
    ) -> None:
        self.model, self.steps, self.optimizer, self.accumulate, self.group = model, steps, optimizer, accumulate, group
        self.updates = 0
        self.pending = 0  # batches since the last update
        self.notify: Callable[[str], None] | None = print_note  # None once the note on BatchNorm has been given
        self._guard = DivergenceGuard(model)
        self._reducer = GradientReducer(model, group) if group.size > 1 else None
        self._accumulator = Accumulator(steps.summed) if accumulate > 1 or group.size > 1 else None
        self._last: Any = None
        self._first_parameter = next(iter(model.parameters().values()), None)  # tells the model's device
        self.deferring = False  # whether checks stay on the GPU until `check_errors`; each `add` decides
        self.replay = StepReplay(model, steps, optimizer, compile)
        self._is_whole_step = steps.supervised and not (steps.summed or self._accumulator)
        self._checked = False  # whether the last batch's gradients are known to be finite
        self.restart_timer()

    @property
    def full(self) -> bool:
        return self.pending >= self.accumulate

    def step(self, x: Any, target: Any) -> Any:
        """`Learner.step`: one batch, and an update if that makes enough."""
        is_replayed = self._is_whole_step and not on_gpu(getattr(self._first_parameter, "data", None))
        if is_replayed and count_rows(x) > 0 and (loss := self.replay.step(x, target)) is not None:
            self.updates += 1
            return loss
        batch = x if target is None and not self.steps.supervised else (x, target)
        out = self.add(batch, count_rows(batch), replay=not is_replayed)
        if self.full:
            self.apply(self.gradients()[0])
        if self.deferring:  # leave no error flag set on the device for whatever the caller does next
            self.check_errors()
        return math.nan if out is None else out.loss

    def add(self, batch: Any, rows: int, replay: bool = True) -> TrainOutput[Any] | None:
        """Run the training step on a batch. Gives None for an empty one."""
        self._guard.hold(self.updates + 1, batch)
        # With several ranks, every update waits for the GPU anyway, so nothing is gained by deferring.
        self.deferring = self._reducer is None and on_gpu(getattr(self._first_parameter, "data", None))
        try:
            if self.deferring:
                self._held_bytes += sum(array.nbytes for array in arrays_in(arrays_of(batch)))
                with faults.deferred(self.updates + 1):
                    out = self._run(batch, rows, replay)
            else:
                out = self._run(batch, rows, replay)
        except BaseException:
            self._discard()
            self.replay.forget_failure()
            raise
        if self._accumulator is not None and out is not None:
            self._accumulator.add(out, rows)
        self._last = out
        self.pending += bool(rows or self._reducer)
        return out

    def _run(self, batch: Any, rows: int, replay: bool = False) -> TrainOutput[Any] | None:
        if self._reducer is None:
            return self._train(batch, rows, replay)
        # Each rank gets dropout masks of its own, while the stream that checkpoints hold stays the same on all.
        with random.replay(random.State(random.next_key() ^ self.group.rank, 0)):
            return self._train(batch, rows, replay)

    def _train(self, batch: Any, rows: int, replay: bool) -> TrainOutput[Any] | None:
        out = self.replay.train(batch) if replay and rows else None
        self._checked = out is not None and not on_gpu(out.loss) and self._accumulator is None
        if out is not None:
            return out
        if rows != 1:
            return self.steps.train(self.model, batch) if rows else None
        before, stream = self._guard.copy_buffers(), random.get_state()
        try:
            return self.steps.train(self.model, batch)
        except BatchTooSmallError:
            self._guard.restore_buffers(before)
            random.set_state(stream)
            return self._train_on_running_statistics(batch)

    def _train_on_running_statistics(self, batch: Any) -> TrainOutput[Any]:
        with ExitStack() as stack:
            for _, member in walk(self.model):
                if isinstance(member, BatchNorm):
                    stack.enter_context(inference(member))
            out = self.steps.train(self.model, batch)
        if self.notify is not None:
            self.notify(
                "A batch of one sample gives BatchNorm no variance to measure. Such a batch still trains the model, "
                "but is normalised with the running statistics and leaves them as they are."
            )
            self.notify = None
        return out

    def gradients(self) -> tuple[Grads, Any]:
        """The gradients and the loss of the batches so far. Raises, and undoes them, if they are not finite."""
        if self._accumulator is None:
            grads, loss = self._last.grads, self._last.loss
        else:
            if self._reducer is not None:
                self._reducer.combine(self._accumulator, self._guard.buffers, self._guard.before)
            (grads, loss), self._accumulator = self._accumulator.mean(), Accumulator(self.steps.summed)
        self.pending, self._last = 0, None
        if self._checked:
            return grads, loss
        leaves = arrays_in(grads)
        if self.deferring:
            with faults.deferred(self.updates + 1):
                if faults.watch_loss(loss, leaves):
                    return grads, loss
        size = squared_norm(leaves) if leaves else 0.0
        if not math.isfinite(float(loss)):
            self._diverge(self.updates + 1, f"the loss is {float(loss)}")
        if not math.isfinite(float(size)):
            self._diverge(self.updates + 1, "the gradients are not finite")
        return grads, loss

    def apply(self, grads: Grads) -> None:
        """Step the optimizer."""
        if self.deferring:
            with faults.deferred(self.updates + 1):
                self.replay.apply(grads)
        else:
            self._guard.held.clear()
            self.replay.apply(grads)
        self.updates += 1

    def is_due(self) -> bool:
        """Whether it is time to `check_errors`."""
        return time.monotonic() >= self._next_read or self._held_bytes > MOST_HELD_BYTES

    def restart_timer(self) -> None:
        """Start a new interval for `is_due`."""
        self._held_bytes, self._next_read = 0, time.monotonic() + READ_SECONDS

    def check_errors(self) -> None:
        """Wait for the GPU, if there is one, and raise the error that its flag records."""
        fault = faults.read()
        self.restart_timer()
        if fault is not None:
            self.updates = fault.step - 1
            if fault.kind == "label":
                self._discard()
                raise label_error(fault)
            self._diverge(fault.step, "the loss or a gradient is not finite")
        if not self.pending:
            self._guard.held.clear()

    def _discard(self) -> None:
        """Forget an update that failed part of the way, so that the next one starts clean."""
        faults.read()
        self._guard.restore_buffers(self._guard.before)
        self._guard.held.clear()
        self._accumulator, self.pending = self._accumulator and Accumulator(self.steps.summed), 0

    def _diverge(self, step: int, what: str) -> NoReturn:
        own = self._guard.investigate(self.model, step, lambda batch: self._run(batch, count_rows(batch)))
        cause = Cause(*next(filter(None, self.group.all_gather(own)), ["Running the step again did not show where."]))
        message = f"Training diverged at step {step}: {what}. {cause.text} That step changed no weight."
        raise DivergenceError(message, step, cause.layer)


def label_error(fault: faults.Fault) -> LabelError:
    """The error for a label that a GPU found to be out of range."""
    return LabelError(
        f"Step {fault.step} has the label or id {fault.index}, but it must be from 0 to {fault.size - 1}."
    )
