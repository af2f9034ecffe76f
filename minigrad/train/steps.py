"""The two steps that a Learner repeats. Replace them for an autoencoder, a GAN or several losses."""

from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from minigrad.errors import DataError
from minigrad.module import Module
from minigrad.trees import Grads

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


class Supervised:
    """The default steps. A batch is `(x, target)`; with more items, all but the last are the model's input."""

    def __init__(self, loss: Any) -> None:
        self.loss = loss
        self._reduced = getattr(loss, "reduction", "mean") != "none"
        self._denominator = getattr(loss, "denominator", None)

    def train(self, model: Module, batch: Any) -> TrainOutput[Any]:
        x, target = split(batch)
        y, trace = model.traced_forward(x)
        value, dy = self.loss(y, target)
        return self._output(model.backprop_params(trace, dy), value, y, target)

    def infer(self, model: Module, batch: Any) -> TrainOutput[Any]:
        x, target = split(batch)
        y = model.forward(x)
        value = self.loss.forward(y, target) if hasattr(self.loss, "forward") else self.loss(y, target)[0]
        return self._output(None, value, y, target)

    def _output(self, grads: Grads | None, value: Any, y: Any, target: Any) -> TrainOutput[Any]:
        denominator = self._denominator(y, target) if self._denominator else None
        return TrainOutput(grads, value if self._reduced else value.sum(), y, target, denominator)


def split(batch: Any) -> tuple[Any, Any]:
    """The model's input and the target."""
    if not isinstance(batch, tuple | list) or len(batch) < 2:
        raise DataError(
            f"A batch must be a tuple (x, target), but this is a {type(batch).__name__}. Give the loader both, as in "
            "data.Loader((x, target)), or give the Learner steps of your own."
        )
    return batch[0] if len(batch) == 2 else tuple(batch[:-1]), batch[-1]
