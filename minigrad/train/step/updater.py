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
from minigrad.core.trees import Grads
from minigrad.errors import LabelError
from minigrad.nn.batch_norm import BatchNorm, BatchTooSmallError
from minigrad.ops.optimizers import squared_norm
from minigrad.train.batches import arrays_in, count_rows
from minigrad.train.distributed import World
from minigrad.train.step.accumulation import Exchange, Pool
from minigrad.train.step.divergence import Cause, DivergenceError, Guard
from minigrad.train.step.functions import Steps, TrainOutput

READ_SECONDS = 0.25  # how often the host waits for a GPU, and the display and the log are brought up to date
MOST_HELD_BYTES = 2**28  # of batches that are kept for a replay until the next wait


class Updater:
    """Call `add` for each batch; when it is `full`, or the data ends, call `close` and then `apply`."""

    def __init__(
        self, model: Module, steps: Steps, optimizer: Any, accumulate: int, world: World, note: Callable[[str], None]
    ) -> None:
        self.model, self.steps, self.optimizer, self.accumulate, self.world = model, steps, optimizer, accumulate, world
        self.updates = 0
        self.pending = 0  # batches since the last update
        self._note: Callable[[str], None] | None = note
        self._guard = Guard(model)
        self._exchange = Exchange(model, world) if world.size > 1 else None
        self._pool = Pool(steps.summed) if accumulate > 1 or world.size > 1 else None
        self._last: Any = None
        self._witness = next(iter(model.parameters().values()), None)  # shows on which device the model is by now
        self.deferring = False  # whether checks stay on the GPU until `settle`; each `add` decides
        self._bare = steps.supervised and not (steps.summed or self._pool or self._guard.buffers)
        self.rest()

    @property
    def full(self) -> bool:
        return self.pending >= self.accumulate

    def step(self, x: Any, target: Any) -> Any:
        """`Learner.step`: one batch, and an update if that makes enough."""
        if self._bare and self._witness is not None and not on_gpu(self._witness.data):
            # All that follows comes down to these lines, for the default step with one batch to an update.
            model, stream = self.model, random.get_state()
            y, trace = model.traced_forward(x)
            value, dy = self.steps.judge(y, target)
            if math.isfinite(value):
                self.optimizer.step(model, model.backprop_params(trace, dy))
                self.updates += 1
                return value
            random.set_state(stream)  # the long way round will find the layer at fault
        batch = x if target is None and not self.steps.supervised else (x, target)
        out = self.add(batch, count_rows(batch))
        if self.full:
            self.apply(self.close(check_gradients=False)[0])
        if self.deferring:  # the caller may go on to anything, so no note is left on the device
            self.settle()
        return math.nan if out is None else out.loss

    def add(self, batch: Any, rows: int) -> TrainOutput[Any] | None:
        """Run the training step on a batch. Gives None for an empty one."""
        self._guard.hold(self.updates + 1, batch)
        # Ranks wait for each other at every update in any case.
        self.deferring = self._exchange is None and self._witness is not None and on_gpu(self._witness.data)
        try:
            if self.deferring:
                self._held_bytes += sum(array.nbytes for array in arrays_in(batch))
                with faults.deferred(self.updates + 1):
                    out = self._run(batch, rows)
            elif rows > 1 and self._exchange is None:  # the usual case, in which `_run` has nothing to add
                out = self.steps.train(self.model, batch)
            else:
                out = self._run(batch, rows)
        except BaseException:
            self._discard()
            raise
        if self._pool is not None and out is not None:
            self._pool.add(out, rows)
        self._last = out
        self.pending += bool(rows or self._exchange)
        return out

    def _run(self, batch: Any, rows: int) -> TrainOutput[Any] | None:
        if self._exchange is None:
            return self._train(batch, rows)
        # Each rank gets dropout masks of its own, while the stream that checkpoints hold stays the same on all.
        with random.replay(random.State(random.next_key() ^ self.world.rank, 0)):
            return self._train(batch, rows)

    def _train(self, batch: Any, rows: int) -> TrainOutput[Any] | None:
        if rows != 1:
            return self.steps.train(self.model, batch) if rows else None
        before, stream = self._guard.copies(), random.get_state()
        try:
            return self.steps.train(self.model, batch)
        except BatchTooSmallError:
            self._guard.put_back(before)
            random.set_state(stream)
            return self._train_on_running_statistics(batch)

    def _train_on_running_statistics(self, batch: Any) -> TrainOutput[Any]:
        with ExitStack() as stack:
            for _, member in walk(self.model):
                if isinstance(member, BatchNorm):
                    stack.enter_context(inference(member))
            out = self.steps.train(self.model, batch)
        if self._note is not None:
            self._note(
                "A batch of one sample gives BatchNorm no variance to measure. Such a batch still trains the model, "
                "but is normalised with the running statistics and leaves them as they are."
            )
            self._note = None
        return out

    def close(self, check_gradients: bool = True) -> tuple[Grads, Any]:
        """The gradients and the loss of the batches so far. Raises, and undoes them, if they are not finite."""
        if self._pool is None:
            grads, loss = self._last.grads, self._last.loss
        else:
            if self._exchange is not None:
                self._exchange.combine(self._pool, self._guard.buffers, self._guard.before)
            (grads, loss), self._pool = self._pool.mean(), Pool(self.steps.summed)
        self.pending, self._last = 0, None
        leaves = arrays_in(grads) if check_gradients else None
        size = squared_norm(leaves) if leaves else 0.0
        if self.deferring:
            with faults.deferred(self.updates + 1):
                if faults.watch_loss(loss + size if leaves else loss):
                    return grads, loss
        if not math.isfinite(float(loss)):
            self._diverge(self.updates + 1, f"the loss is {float(loss)}")
        if not math.isfinite(float(size)):
            self._diverge(self.updates + 1, "the gradients are not finite")
        return grads, loss

    def apply(self, grads: Grads) -> None:
        """Step the optimizer."""
        if self.deferring:
            with faults.deferred(self.updates + 1):
                self.optimizer.step(self.model, grads)
        else:
            self._guard.held.clear()
            self.optimizer.step(self.model, grads)
        self.updates += 1

    def is_due(self) -> bool:
        """Whether it is time to `settle`."""
        return time.monotonic() >= self._next_read or self._held_bytes > MOST_HELD_BYTES

    def rest(self) -> None:
        """Start the wait until `is_due` anew."""
        self._held_bytes, self._next_read = 0, time.monotonic() + READ_SECONDS

    def settle(self) -> None:
        """Wait for the GPU, if there is one, and raise what it has noted since the last time."""
        fault = faults.read()
        self.rest()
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
        self._guard.put_back(self._guard.before)
        self._guard.held.clear()
        self._pool, self.pending = self._pool and Pool(self.steps.summed), 0

    def _diverge(self, step: int, what: str) -> NoReturn:
        mine = self._guard.investigate(self.model, step, lambda batch: self._run(batch, count_rows(batch)))
        cause = Cause(*next(filter(None, self.world.gather(mine)), ["Running the step again did not show where."]))
        message = f"Training diverged at step {step}: {what}. {cause.text} That step changed no weight."
        raise DivergenceError(message, step, cause.layer)


def label_error(fault: faults.Fault) -> LabelError:
    """The error for a label that a GPU found to be out of range."""
    return LabelError(
        f"Step {fault.step} has the label or id {fault.index}, but it must be from 0 to {fault.size - 1}."
    )
