"""The Learner: a model, a loss and an optimizer, and the loop around them."""

import time
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple

from minigrad.backend.arrays import to_numpy
from minigrad.metrics.base import Metric
from minigrad.module import Module
from minigrad.train.steps import Step, Supervised


class Summary(NamedTuple):
    status: str
    history: list[dict[str, Any]]
    steps: int
    seconds: float


class Learner:
    """Trains a model."""

    def __init__(
        self,
        model: Module,
        loss: Any = None,
        optimizer: Any = None,
        metrics: Sequence[Metric] = (),
        directory: str | PathLike[str] | None = None,
        accumulate: int = 1,
        *,
        train_step: Step[Any, Any] | None = None,
        inference_step: Step[Any, Any] | None = None,
    ) -> None:
        self.model, self.loss, self.optimizer, self.metrics = model, loss, optimizer, list(metrics)
        self.inference_step = inference_step or Supervised(loss).infer

    def step(self, x: Any, target: Any = None) -> Any:
        y, trace = self.model.traced_forward(x)
        value, dy = self.loss(y, target)
        self.optimizer.step(self.model, self.model.backprop_params(trace, dy))
        return value

    def fit(
        self,
        train: Iterable[Any],
        valid: Iterable[Any] | None = None,
        epochs: int = 1,
        resume: bool = False,
        *,
        overwrite: bool = False,
        early_stopping: Any = None,
        checkpoints: Any = None,
        callbacks: Sequence[Any] = (),
        interrupter: Any = None,
        progress: bool = True,
        about: Mapping[str, Any] | None = None,
    ) -> Summary:
        history, steps, start = [], 0, time.perf_counter()
        for epoch in range(1, epochs + 1):
            losses = [float(self.step(x, y)) for x, y in train]
            steps += len(losses)
            scores = {} if valid is None else {f"valid_{k}": v for k, v in self.evaluate(valid).items()}
            history.append({"epoch": epoch, "loss": sum(losses) / len(losses), **scores})
        return Summary("finished", history, steps, time.perf_counter() - start)

    def evaluate(self, batches: Iterable[Any]) -> dict[str, Any]:
        total = weight = 0.0
        for metric in self.metrics:
            metric.reset()
        for batch in batches:
            out = self.inference_step(self.model, batch)
            total, weight = total + float(out.loss) * out.denominator, weight + out.denominator
            for metric in self.metrics:
                metric.update(out.output, out.target)
        return {"loss": total / weight, **{metric.name: metric.compute() for metric in self.metrics}}

    def predict(self, x: Any, batch_size: int = 256) -> Any:
        return to_numpy(self.model(x))
