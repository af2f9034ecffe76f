"""Running a trained model over data."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from minigrad import losses, metrics
from minigrad.backend.arrays import to_numpy
from minigrad.cli.datasets.problem import Part
from minigrad.core.module import Module
from minigrad.data.targets import unscale

BATCH_SIZE = 256


def loss_for(target: Mapping[str, Any]) -> Any:
    """The loss that a task is trained with."""
    return losses.CrossEntropy() if target["task"] == "classification" else losses.MSE()


def outputs(model: Module, part: Part) -> Iterator[tuple[np.ndarray, Any]]:
    """The model's outputs and the targets on the host, batch by batch."""
    for x, y in part.loader(BATCH_SIZE, seed=0):
        yield to_numpy(model(x)), None if y is None else to_numpy(y)


def score(model: Module, part: Part, target: dict[str, Any]) -> dict[str, float]:
    """The loss, with accuracy for classes, or with errors in the target's own units for numbers."""
    classifies, loss, total = target["task"] == "classification", loss_for(target), 0.0
    measures = [metrics.Accuracy()] if classifies else [metrics.MAE(), metrics.RMSE(), metrics.R2()]
    for output, y in outputs(model, part):
        total += float(loss.forward(output, y)) * len(y)
        for measure in measures:
            measure.update(*((output, y) if classifies else (unscale(target, output), unscale(target, y))))
    return {**{measure.name: float(measure.compute()) for measure in measures}, "loss": total / part.rows}


def baseline(train: Part, held_out: Part, target: dict[str, Any]) -> tuple[str, dict[str, float]]:
    """What a model that ignores its input would best answer, in words, and its scores on the held-out part."""
    if classes := target.get("classes"):
        counts = [sum(np.bincount(y, minlength=len(classes)) for y in part.targets()) for part in (train, held_out)]
        commonest = int(np.argmax(counts[0]))
        return f"always {classes[commonest]!r}", {"accuracy": float(np.take(counts[1], commonest)) / held_out.rows}
    mean = sum(y.sum(axis=0, dtype=np.float64) for y in train.targets()) / train.rows
    measures = [metrics.MAE(), metrics.RMSE(), metrics.R2()]
    for y in held_out.targets():
        for measure in measures:
            measure.update(unscale(target, np.broadcast_to(mean, y.shape)), unscale(target, y))
    return "always the mean", {measure.name: float(measure.compute()) for measure in measures}


def format_scores(scores: Mapping[str, float]) -> str:
    """`accuracy 98.33%, loss 0.0712`."""
    return ", ".join(f"{name} {value:{'.2%' if name == 'accuracy' else '.5g'}}" for name, value in scores.items())
