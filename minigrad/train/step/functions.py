"""The two steps that a Learner repeats. Replace them for an autoencoder, a GAN or several losses."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from minigrad.core.module import Module
from minigrad.core.trees import Grads
from minigrad.errors import DataError, InputTypeError
from minigrad.losses.base import Loss

Batch_contra = TypeVar("Batch_contra", contravariant=True)
Output_co = TypeVar("Output_co", covariant=True)


class TrainOutput(NamedTuple, Generic[Output_co]):
    """What a step returns. An inference step leaves out `grads`."""

    grads: Grads | None = None
    loss: Any = None  # one number, the mean over the batch
    output: Output_co | None = None  # with `target`, what the metrics are given
    target: Any = None
    denominator: Any = None  # what that mean divided by; by default the rows of the batch
    extras: Mapping[str, Any] | None = None  # further means to average and log, such as the terms of the loss


class Step(Protocol[Batch_contra, Output_co]):
    """A training step or an inference step. It computes, and leaves changing the weights to the Learner."""

    def __call__(self, model: Any, batch: Batch_contra, /) -> TrainOutput[Output_co]: ...


class StepFunctions:
    """A Learner's two steps. By default a batch is `(x, target)`, and `loss` is applied to the model's output."""

    def __init__(self, loss: Any, train: Step[Any, Any] | None, infer: Step[Any, Any] | None) -> None:
        for name, given in {"loss": loss, "train_step": train, "inference_step": infer}.items():
            if given is not None and (isinstance(given, type) or not callable(given)):
                fix = f"Call it: {given.__name__}()." if isinstance(given, type) else "It must be callable."
                raise InputTypeError(f"A Learner got {given!r} as its {name}. {fix}")
        self.loss = loss
        self.loss_and_gradient = loss if isinstance(loss, Loss) else partial(checked_loss, loss)
        self.supervised, self.supervised_inference = train is None, infer is None
        self.can_train, self.can_infer = (loss is not None or step is not None for step in (train, infer))
        self.train: Step[Any, Any] = self._train if train is None else partial(_checked_step, train, True)
        self.infer: Step[Any, Any] = self._infer if infer is None else partial(_checked_step, infer, False)
        self._reduction = getattr(loss, "reduction", "mean")
        self._denominator = getattr(loss, "denominator", None)
        self.summed = train is None and self._reduction in ("sum", "none")  # the loss is a sum, not a mean

    def _train(self, model: Module, batch: Any) -> TrainOutput[Any]:
        x, target = input_and_target(batch)
        y, trace = model.traced_forward(x)
        value, dy = self.loss_and_gradient(y, target)
        return self._output(model.backprop_params(trace, dy), value, y, target)

    def _infer(self, model: Module, batch: Any) -> TrainOutput[Any]:
        x, target = input_and_target(batch)
        y = model.forward(x)
        value = self.loss.forward(y, target) if hasattr(self.loss, "forward") else self.loss_and_gradient(y, target)[0]
        return self._output(None, value, y, target)

    def _output(self, grads: Grads | None, value: Any, y: Any, target: Any) -> TrainOutput[Any]:
        denominator = self._denominator(y, target) if self._denominator else None
        return TrainOutput(grads, value.sum() if self._reduction == "none" else value, y, target, denominator)


def checked_loss(loss: Any, y: Any, target: Any) -> Any:
    """Call a loss that is a plain function, which may well return the value alone, as PyTorch's do."""
    result = loss(y, target)
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise InputTypeError(
            f"A loss must return (value, dy), but this one returned {type(result).__name__}. "
            "If `f` computes the value alone, pass mg.value_and_grad(f)."
        )
    return result


def _checked_step(step: Step[Any, Any], training: bool, model: Module, batch: Any) -> TrainOutput[Any]:
    """Run a user's step. An inference step may also return a plain `(loss, output, target)`."""
    out: Any = step(model, batch)
    if type(out) is tuple and len(out) == 3 and not training:
        out = TrainOutput(None, *out)
    if not isinstance(out, TrainOutput):
        raise InputTypeError(f"A step must return mg.TrainOutput(grads, loss, output, target), not {type(out)}.")
    if training and not isinstance(out.grads, dict):
        raise InputTypeError(f"A training step's `grads` must be a dict, as `backprop` gives, not {type(out.grads)}.")
    if getattr(out.loss, "shape", ()) != () or not hasattr(out.loss, "__float__"):
        raise InputTypeError(f"A step's `loss` must be one number, the mean over the batch, not {out.loss!r}.")
    return out


def input_and_target(batch: Any) -> tuple[Any, Any]:
    """The model's input and the target."""
    if not isinstance(batch, (tuple, list)) or len(batch) < 2:
        raise DataError(
            f"A batch must be a tuple (x, target), but this is a {type(batch).__name__}. Give the loader both, as in "
            "data.Loader((x, target)), or give the Learner steps of your own."
        )
    return batch[0] if len(batch) == 2 else tuple(batch[:-1]), batch[-1]
