"""`viz.decision_boundary`: which class a model gives to each point of the plane."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from minigrad.backend.arrays import Array, to_numpy
from minigrad.core.arguments import real_number
from minigrad.errors import ConfigError, DataError, InputTypeError, ShapeError
from minigrad.viz.plots.canvas import COLOURS, INK, colour, escape_label, new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SIDE = 200  # points along each axis at which the model is asked
MARGIN = 0.12  # of the data's extent
MOST_MODELS = 12
MOST_DRAWN = 5000

Classifier = Callable[[Any], Any]


def decision_boundary(
    model: Classifier | Mapping[str, Classifier],
    x: Any,
    target: Any,
    classes: Sequence[Any] | None = None,
    *,
    threshold: float | None = None,
) -> Figure:
    """The plane in the colour of the predicted class, under the points in the colour of their true one.

    Args:
        model: A module or a function from (B, 2) to a score for each class, or to one score for two classes.
            A dict of them by name is drawn side by side.
        x: The points, (N, 2).
        target: Their labels, from 0. With one score they may also be −1 and 1.
        classes: The names of the classes.
        threshold: Above this, a single score means class 1. By default 0, or 0.5 if all scores lie in [0, 1].
    """
    models = dict(model) if isinstance(model, Mapping) else {"": model}
    if not 1 <= len(models) <= MOST_MODELS or not all(callable(m) and not isinstance(m, type) for m in models.values()):
        raise InputTypeError(f"`decision_boundary` takes a module or function first, or a dict of 1 to {MOST_MODELS}.")
    if threshold is not None:
        real_number(decision_boundary, "threshold", threshold)
    points, labels = _checked(x, target)
    low, high = points.min(axis=0), points.max(axis=0)
    margin = np.where(high > low, MARGIN * (high - low), 1)
    grid = np.stack(np.meshgrid(*np.linspace(low - margin, high + margin, SIDE).T), axis=-1).astype(points.dtype)
    asked = np.concatenate([grid.reshape(-1, 2), points])
    answers = {name: _scores(each, asked, threshold) for name, each in models.items()}
    count = max(scores.shape[1] for scores, _ in answers.values())
    names = list(range(count) if classes is None else classes)
    if labels.max() >= count:
        raise ConfigError(
            f"The model scores {count} classes, but the labels go up to {labels.max()}. "
            f"It must return a score for each class, as in (B, {labels.max() + 1}), and not the class itself."
        )
    if len(names) != count:
        raise ConfigError(f"The model scores {count} classes, but `classes` has {len(names)} names.")

    columns = 2 if len(models) == 4 else min(len(models), 3)
    rows, side = math.ceil(len(models) / columns), 4.4 if len(models) == 1 else 3.3
    with new_figure(side * columns + 1.0, 0.9 * side * rows) as figure:
        for i, (name, (scores, remark)) in enumerate(answers.items()):
            axes = figure.add_subplot(rows, columns, i + 1)
            _regions(axes, grid, scores[: SIDE**2].reshape(SIDE, SIDE, -1))
            for label, class_name in enumerate(names):
                own = points[:MOST_DRAWN][labels[:MOST_DRAWN] == label]
                look: dict[str, Any] = {"color": colour(label), "marker": "os^D"[label % 4], "edgecolors": "white"}
                axes.scatter(own[:, 0], own[:, 1], 16, label=escape_label(class_name, 20), lw=0.4, zorder=3, **look)
            right = np.mean(scores[SIDE**2 :].argmax(axis=1) == labels)
            axes.set(title=f"{escape_label(name, 24)}: " * (name != "") + f"{right:.1%} right", xlabel=remark)
        figure.legend(handles=axes.get_legend_handles_labels()[0], loc="outside right center")
    return figure


def _regions(axes: Axes, grid: Array, scores: Array) -> None:
    """A class's region is where it leads all others. The contour of that lead at 0 is smooth, unlike an argmax."""
    for label in range(scores.shape[-1]):
        lead = scores[..., label] - np.delete(scores, label, axis=-1).max(axis=-1)
        if lead.max() > 0:
            axes.contourf(grid[..., 0], grid[..., 1], lead, [0, np.inf], colors=[colour(label)], alpha=0.18)
        if lead.max() > 0 > lead.min():
            axes.contour(grid[..., 0], grid[..., 1], lead, [0], colors=[INK], linewidths=0.7)


def _scores(model: Classifier, points: Array, threshold: float | None) -> tuple[Array, str]:
    """A score for each class at each point, and a remark on how a single score was read."""
    scores = np.asarray(to_numpy(model(points)), np.float64)
    if scores.ndim not in (1, 2) or len(scores) != len(points) or not 1 <= scores[0].size <= len(COLOURS):
        raise ShapeError(f"For points {points.shape}, expected 1 to {len(COLOURS)} scores each, not {scores.shape}.")
    if not np.isfinite(scores).all():
        raise DataError("Some scores are NaN or infinite. `mg.explain` finds the layer where that starts.")
    if scores[0].size > 1:
        return scores, ""
    if threshold is None:
        threshold = 0.5 if scores.min() >= 0 and scores.max() <= 1 else 0
    return np.column_stack([np.full(len(scores), threshold), scores]), f"the boundary is at a score of {threshold:g}"


def _checked(x: Any, target: Any) -> tuple[Array, Array]:
    points, labels = to_numpy(x), to_numpy(target)
    if not labels.size or points.shape != (labels.size, 2) or labels.shape[1:] not in [(), (1,)]:
        raise ShapeError(f"Expected points (N, 2) and labels (N,), but got {points.shape} and {labels.shape}.")
    if any(array.dtype.kind not in "biuf" or not np.isfinite(array).all() for array in (points, labels)):
        raise DataError("The points and their labels must be finite numbers.")
    labels = labels.ravel()
    if np.isin(labels, (-1, 1)).all():
        labels = labels > 0
    if (labels < 0).any() or (labels % 1).any():
        raise DataError("Labels are whole numbers from 0, or −1 and 1.")
    return points.astype(points.dtype if points.dtype.kind == "f" else np.float32), labels.astype(np.int64)
