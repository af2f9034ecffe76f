"""Replaying the Learner's training step: record it as `mg.compile` does, and then run it without its Python."""

from typing import Any

from minigrad.backend.replay import Declined, Stale
from minigrad.compiler.replayer import Recording, Replayer, record
from minigrad.core.module import Module, walk
from minigrad.core.parameter import Parameter
from minigrad.core.printing import heading
from minigrad.core.trees import arrays_in, leaves, with_leaves
from minigrad.errors import ConfigError, MinigradError, UnsupportedError
from minigrad.nn.taped import Taped
from minigrad.ops.optimizers import require_finite
from minigrad.optim.repeat import RepeatedStep
from minigrad.train.step.functions import StepFunctions, TrainOutput

_METHODS = ("forward", "traced_forward", "backprop", "backprop_params")


def check_mode(mode: Any) -> Any:
    """A Learner's `compile`."""
    if not (mode is True or mode is False or (isinstance(mode, str) and mode == "auto")):
        raise ConfigError(f'Learner needs compile to be "auto", True or False, not {mode!r}.')
    return mode


def own_code(model: Module, steps: StepFunctions | None = None) -> str:
    """What in a step is a user's code, of which nobody can prove that it does the same each time. Empty if nothing."""
    if steps is not None and not steps.supervised:
        return "The training step is your own."
    if steps is not None and not _is_builtin(steps.loss):
        return "The loss is your own."
    for path, member in walk(model):
        calls_back = isinstance(member, Module) and any(map(_is_function, vars(member).values()))
        if calls_back or isinstance(member, Taped) or not _is_builtin(member):
            return f"{f'Layer {path!r}, ' * bool(path)}{heading(member)}{',' * bool(path)} runs code of your own."
    return ""


def _is_builtin(x: Any) -> bool:
    methods = [getattr(type(x), name) for name in (*_METHODS, "__call__") if hasattr(type(x), name)]
    return all(str(getattr(each, "__module__", "minigrad.")).startswith("minigrad.") for each in (type(x), *methods))


def _is_function(x: Any) -> bool:
    return callable(x) and not isinstance(x, Module | Parameter)


class StepReplay:
    """Each method gives None where the step has to run as it is written. Then nothing has changed.

    A step that holds none of the user's code replays the very kernels that it would launch, and so gives the same
    bits. With `mode=True` any other is replayed too, and its element-by-element ops are joined.
    """

    def __init__(self, model: Module, steps: StepFunctions, optimizer: Any, mode: Any) -> None:
        self.model, self.steps, self.optimizer = model, steps, optimizer
        self.last = Recording(None, "The Learner has compile=False." if mode is False else "")
        self._mode, self._replayers = mode, dict[bool, Replayer]()

    def __getstate__(self) -> dict[str, Any]:
        """A copy records anew, since a plan knows arrays by their addresses."""
        return vars(self) | {"last": Recording(None), "_replayers": {}}

    def step(self, x: Any, target: Any) -> Any:
        """A whole update for the default step, and its loss."""
        results = self._run(False, x, target)
        if results is None:
            return None
        self._update(results)()
        return results[0]

    def train(self, batch: Any) -> TrainOutput[Any] | None:
        """The training step's output. Its gradients are finite, and hold until the next call."""
        results = self._run(True, batch)
        if results is None:
            return None
        grads = self._update(results).grads
        loss, *rest, _ = self.last.tree
        if rest == [0, 0, 0, 0]:
            return TrainOutput(grads, *results[:5])
        return TrainOutput(grads, *with_leaves((loss, *rest), results))

    def apply(self, grads: Any) -> None:
        """Step the optimizer."""
        update = self.last.companion
        if update is not None and grads is update[1].grads:
            update[1]()
        else:
            self.optimizer.step(self.model, grads)

    def _run(self, with_output: bool, *batch: Any) -> Any:
        if self._mode is False:
            return None
        replayer = self._replayers.get(with_output) or self._start(with_output)
        try:
            arrays: list[Any] = []
            recording = self.last = replayer.find(batch, {}, arrays)
            return None if recording.plan is None else recording.plan.run(*arrays, *recording.data)
        except (Stale, Declined, MinigradError):  # an error is raised again by the step as it is written
            return None

    def forget_failure(self) -> None:
        """The step as it is written has raised an error, so a failure to record it was the batch's fault."""
        for replayer in self._replayers.values() if self.last.plan is None else ():
            replayer.forget(self.last)

    def _update(self, results: Any) -> Any:
        """The optimizer's step for the gradients among a plan's results."""
        recording = self.last
        if recording.companion is not None and recording.companion[0] is recording.data:
            return recording.companion[1]
        grads = with_leaves(recording.tree, results)[-1]
        if not recording.plan.has_residents:  # type: ignore[union-attr]
            return _PlainStep(self.optimizer, self.model, grads)
        recording.companion = recording.data, RepeatedStep(self.optimizer, self.model, grads)
        return recording.companion[1]

    def _start(self, with_output: bool) -> Replayer:
        model, steps, only_builtin = self.model, self.steps, self._mode != True or not own_code(self.model, self.steps)  # noqa: E712

        def step(*batch: Any) -> Any:
            if only_builtin and (reason := own_code(model, steps)):
                raise UnsupportedError(f"{reason} Pass compile=True to replay that too.")
            if with_output:
                grads, *rest = steps.train(model, *batch)
            else:
                y, trace = model.traced_forward(batch[0])
                loss, dy = steps.loss_and_gradient(y, batch[1])
                grads, rest = model.backprop_params(trace, dy), [loss]
            require_finite(rest[0], *arrays_in(grads))
            return *rest, grads

        def gradients(tree: Any) -> range:
            return range(len(leaves(tree[:-1])), len(leaves(tree)))

        self._replayers[with_output] = Replayer(step, only_builtin, gradients, always=not only_builtin)
        return self._replayers[with_output]


class _PlainStep:
    def __init__(self, optimizer: Any, model: Module, grads: Any) -> None:
        self.optimizer, self.model, self.grads = optimizer, model, grads

    def __call__(self) -> None:
        self.optimizer.step(self.model, self.grads)


def describe_replay(model: Module, x: Any, dy: Any) -> str:
    """One sentence on whether a Learner would replay a model's step with one of the library's losses, or why not."""
    program, _, reason = record(
        lambda x, dy: model.backprop_params(model.traced_forward(x)[1], dy), (x, dy), {}, lambda op: False
    )
    if program is None:
        return f"A Learner cannot replay this model's step. {reason}"
    if reason := own_code(model):
        return f"A Learner replays this model's step only with compile=True. {reason}"
    return "A Learner replays this model's step."
