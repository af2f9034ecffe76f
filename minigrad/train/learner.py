"""The Learner: a model, a loss and an optimizer, and the loop around them."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from minigrad import random
from minigrad.backend import faults
from minigrad.core.arguments import child_module, real_number, whole_number
from minigrad.core.module import Module
from minigrad.errors import BackendError, ConfigError
from minigrad.metrics.base import Metric
from minigrad.metrics.running import RunningMetrics, prepare_metrics
from minigrad.records.atomic import PathLike, as_path
from minigrad.train import evaluation, lr_finder
from minigrad.train.batches import check_source, count_rows
from minigrad.train.callbacks import Callback
from minigrad.train.config import FitConfig
from minigrad.train.distributed import SINGLE_PROCESS, ProcessGroup, default_group
from minigrad.train.loop import Loop
from minigrad.train.run.checkpoints import Checkpoints, copy_from_rank_0, load_weights
from minigrad.train.run.log import print_note
from minigrad.train.step.divergence import DivergenceError
from minigrad.train.step.functions import Step, StepFunctions
from minigrad.train.step.optimizers import as_optimizer
from minigrad.train.step.replay import check_mode
from minigrad.train.step.updater import Updater
from minigrad.train.stopping import EarlyStopping, Interrupter
from minigrad.train.summary import Summary


class Learner:
    """Trains and evaluates a model. Under `mpiexec`, the ranks share every batch of `fit` and `evaluate`.

    Args:
        model: The module to train, in place.
        loss: `loss(y, target) -> (value, dy)`. Steps of your own need none.
        optimizer: An optimizer, or a dict of them by the names of the model's children.
        metrics: What to measure beside the loss.
        directory: Where `fit` keeps its log and checkpoints. Without one it writes nothing.
        accumulate: How many batches make one update. The result is that of one large batch.
        train_step: `f(model, batch) -> TrainOutput`, in place of forward, loss and backprop on `(x, target)`.
        inference_step: The same without gradients, for validation and `evaluate`.
        compile: Whether to record the training step and replay it without its Python. "auto" does so where that gives
            the same bits: for the library's own layers and losses. True does so for your own code too.
    """

    def __init__(
        self,
        model: Module,
        loss: Any = None,
        optimizer: Any = None,
        metrics: Sequence[Metric] = (),
        directory: PathLike | None = None,
        accumulate: int = 1,
        *,
        train_step: Step[Any, Any] | None = None,
        inference_step: Step[Any, Any] | None = None,
        compile: bool | Literal["auto"] = "auto",
    ) -> None:
        self.model = child_module(self, model)
        self.loss, self.optimizer = loss, optimizer
        self.metrics = list(metrics) if isinstance(metrics, Iterable) else [metrics]
        self.directory = None if directory is None else as_path(directory)
        self.accumulate = whole_number(self, "accumulate", accumulate)
        self.train_step, self.inference_step = train_step, inference_step
        self.compile = check_mode(compile)
        self._updater: Updater | None = None  # used by `step`; dropped when any setting changes
        self._epochs_run, self._fitting = 0, False
        self._steps()
        if optimizer is not None:
            as_optimizer(model, optimizer)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):  # a new optimizer or loss, say, between two stages of training
            self._updater = None
            if vars(self).get("_fitting") and name in vars(self):
                print_note(f"The Learner's new `{name}` does not reach the `fit` that is under way, only the next one.")
        super().__setattr__(name, value)

    def step(self, x: Any, target: Any = None) -> Any:
        """Train on one batch, and return its loss. A step of your own gets `x`, or `(x, target)`, as its batch.

        With `accumulate`, every so many calls make one update. Under `mpiexec` each rank passes its own rows.
        """
        try:
            return (self._updater or self._start_stepping()).step(x, target)
        except MemoryError:
            with faults.explain_out_of_memory(count_rows(x)):
                raise

    def fit(
        self,
        train: Iterable[Any],
        valid: Iterable[Any] | None = None,
        epochs: int = 1,
        resume: bool = False,
        *,
        overwrite: bool = False,
        early_stopping: EarlyStopping | None = None,
        checkpoints: Checkpoints | None = None,
        callbacks: Sequence[Callback] = (),
        interrupter: Interrupter | None = None,
        progress: bool = True,
        about: Mapping[str, Any] | None = None,
    ) -> Summary:
        """Train for `epochs` in all. Ctrl-C and SIGTERM finish the step, save, and then end the program.

        Args:
            train: A `data.Loader`, or any iterable of batches.
            valid: The same, to be evaluated after each epoch.
            epochs: The length of the whole run, resumed or not.
            resume: Go on from the newest checkpoint in the directory, exactly as if the run had never stopped.
            overwrite: Replace the run that is in the directory.
            early_stopping: When to give up on improvement.
            checkpoints: When to save, and what to keep. By default each epoch, the last two and the best.
            callbacks: Code of your own, and `Snapshots` or `TensorBoard`.
            interrupter: Lets another thread stop the run.
            progress: Whether to show the run and its summary on standard output.
            about: Anything that JSON can hold, to be kept with the run.

        Raises:
            DivergenceError: A loss or gradient was not finite. The model is as it was before that step.
        """
        steps = self._steps(training=True, inference=valid is not None)
        config = FitConfig(
            train=train,
            valid=valid,
            epochs=whole_number(self, "epochs", epochs),
            resume=resume,
            overwrite=overwrite,
            early_stopping=early_stopping,
            checkpoints=checkpoints or Checkpoints(),
            callbacks=list(callbacks) if isinstance(callbacks, Iterable) else [callbacks],
            interrupter=interrupter or Interrupter(),
            show=progress,
            about=about,
            directory=None if self.directory is None else as_path(self.directory),
            metrics=self.metrics,
            compile=check_mode(self.compile),
            accumulate=whole_number(self, "accumulate", self.accumulate),
        )
        if steps.supervised and steps.supervised_inference:  # a custom step may log further names as `extras`
            config.check_watched(config.directions())
        loop = Loop(config, self.model, steps, self.optimizer, _all_ranks())
        self._fitting = True
        try:
            return loop.run(self._epochs_run)
        finally:
            self._fitting, self._updater = False, None
            self._epochs_run = max(self._epochs_run, loop.state.epochs_before + len(loop.state.history))

    def evaluate(self, batches: Iterable[Any]) -> dict[str, Any]:
        """The loss and each metric by name, over a `data.Loader` or any iterable of batches. Changes nothing."""
        steps = self._steps(inference=True)
        check_source("batches", batches)
        # Called from a callback, it must leave the running metrics of the epoch alone.
        metrics = copy.deepcopy(self.metrics, {id(self.model): self.model}) if self._fitting else self.metrics
        group = _all_ranks_or_alone()
        with group.abort_on_error():
            return evaluation.evaluate(self.model, steps, batches, RunningMetrics(metrics, group, steps.summed)) or {}

    def predict(self, x: Any, batch_size: int = 256) -> Any:
        """The model's outputs as NumPy arrays, for all rows of an array, a tuple of arrays, or batches."""
        return evaluation.predict(self.model, x, whole_number(self, "batch_size", batch_size))

    def restore(self, which: Literal["best", "last"] = "best") -> None:
        """Load the weights of the best or the last checkpoint in the directory."""
        if which not in ("best", "last") or self.directory is None:
            raise ConfigError("`restore` takes 'best' or 'last', and needs a Learner with a `directory`.")
        group = _all_ranks_or_alone()
        with group.abort_on_error():
            if group.rank == 0:
                load_weights(as_path(self.directory), self.model, which)
            copy_from_rank_0(group, self.model)

    def find_lr(
        self, train: Iterable[Any], start: float = 1e-6, end: float = 10.0, steps: int = 100
    ) -> lr_finder.RateSearch:
        """Train a copy at rates that grow from `start` to `end`, and suggest one. Changes nothing."""
        check_source("train", train)
        if not 0 < real_number(self, "start", start) < real_number(self, "end", end):
            raise ConfigError(f"The rate must grow from a start above 0, not from {start} to {end}.")
        whole_number(self, "steps", steps, least=2)
        functions, group = self._steps(training=True), _all_ranks()
        model, optimizer = copy.deepcopy((self.model, self.optimizer))
        updater = Updater(model, functions, as_optimizer(model, optimizer), self.accumulate, group, False)
        with random.replay(random.get_state()), group.abort_on_error(DivergenceError):
            copy_from_rank_0(group, model, optimizer)
            return lr_finder.search(updater, train, start, end, steps)

    def _steps(self, training: bool = False, inference: bool = False) -> StepFunctions:
        """The step functions. Raises if a loss or a step that the caller needs is missing."""
        steps = StepFunctions(self.loss, self.train_step, self.inference_step)
        if training and not steps.can_train:
            raise ConfigError("To train, a Learner needs a `loss` or a `train_step`.")
        if inference and not steps.can_infer:
            raise ConfigError("To validate or evaluate, a Learner needs a `loss` or an `inference_step`.")
        if training:
            _check_parameters(self.model)
        prepare_metrics(self.metrics, self.loss)
        return steps

    def _start_stepping(self) -> Updater:
        steps, optimizer, group = self._steps(training=True), as_optimizer(self.model, self.optimizer), _all_ranks()
        copy_from_rank_0(group, self.model, self.optimizer)
        self._updater = Updater(self.model, steps, optimizer, self.accumulate, group, check_mode(self.compile))
        return self._updater


def _check_parameters(model: Module) -> None:
    parameters = model.parameters()
    for path, parameter in parameters.items():
        if "undrawn" in vars(parameter) and not parameter.data.any():
            raise ConfigError(f"{path} is all zeros: it was built inside mg.undrawn() and never loaded.")
    if parameters and all(parameter.frozen for parameter in parameters.values()):
        print_note("Every parameter is frozen, so none learns. With LoRA, freeze the model first and wrap it then.")


def _all_ranks() -> ProcessGroup:
    if not default_group().all_present():
        raise BackendError("Another rank's program has ended, but every rank must take part in training.")
    return default_group()


def _all_ranks_or_alone() -> ProcessGroup:
    return default_group() if default_group().all_present() else SINGLE_PROCESS
