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


def format_scores(scores: Mapping[str, float]) -> str:
    """`accuracy 98.33%, loss 0.0712`."""
    return ", ".join(f"{name} {value:{'.2%' if name == 'accuracy' else '.5g'}}" for name, value in scores.items())
