"""The validation samples that a trained model gets most wrong, for the report of a run."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from minigrad.backend.arrays import Array, to_numpy
from minigrad.core.module import Module
from minigrad.train.step.functions import input_and_target

KEPT = 24
ROWS_SEARCHED = 10_000
LARGEST_INPUT = 3 * 256 * 256  # numbers in one sample
MOST_CLASSES = 1000  # for a confusion matrix


def find_mistakes(model: Module, batches: Iterable[Any]) -> dict[str, Array] | None:
    """The worst rows, worst first. None unless the model gives one class, or a few numbers, for each sample."""
    worst: dict[str, Array] = {}
    totals: dict[str, Array] = {}
    seen = 0
    for batch in batches:
        x, target = input_and_target(batch)
        output = model.forward(x)
        if not hasattr(output, "shape") or not hasattr(target, "shape"):
            return None
        output = to_numpy(output)
        if (rows := _errors(output, to_numpy(target))) is None:
            return None
        rows["row"] = np.arange(seen, seen + len(output))
        seen += len(output)
        if (
            hasattr(x, "shape")
            and len(x) == len(output)
            and x.size <= LARGEST_INPUT * len(x)
            and x.dtype.kind in "biuf"
        ):
            rows["input"] = to_numpy(x)
        if "predicted" in rows and output.shape[1] <= MOST_CLASSES:
            real = ~np.isnan(rows["error"])
            counts = totals.setdefault("confusion", np.zeros((output.shape[1],) * 2, np.int64))
            np.add.at(counts, (rows["target"][real], rows["predicted"][real]), 1)
        worst = _keep_worst(worst, rows)
        if seen >= ROWS_SEARCHED:
            break
    return worst | totals | {"rows_searched": np.array(seen)} if seen else None


def _errors(output: Array, target: Array) -> dict[str, Array] | None:
    """Each row's `error`: by how much the predicted class outscored the right one, or the mean absolute error."""
    if output.ndim == 2 and output.shape[1] > 1 and target.shape == output.shape[:1] and target.dtype.kind in "iu":
        real = (target >= 0) & (target < output.shape[1])
        margin = output.max(axis=1) - output[np.arange(len(target)), target * real]
        error = np.where(real, margin, np.nan)
        return {"error": error, "output": output, "target": target, "predicted": output.argmax(axis=1)}
    if output.ndim in (1, 2) and target.shape == output.shape and output.size:
        error = np.abs(output.astype(np.float64) - target).reshape(len(output), -1).mean(axis=1)
        return {"error": error, "output": output, "target": target}
    return None


def _keep_worst(worst: dict[str, Array], rows: dict[str, Array]) -> dict[str, Array]:
    rows = _worst_of(rows)
    if not worst:
        return rows
    alike = [name for name in worst if name in rows and rows[name].shape[1:] == worst[name].shape[1:]]
    return _worst_of({name: np.concatenate([worst[name], rows[name]]) for name in alike})


def _worst_of(rows: dict[str, Array]) -> dict[str, Array]:
    order = np.argsort(-rows["error"], kind="stable")[:KEPT]
    order = order[rows["error"][order] > 0]
    return {name: values[order] for name, values in rows.items()}
