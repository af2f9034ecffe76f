"""Losses for choosing one class of several: class axes, weights and targets that are probabilities."""

from math import prod
from typing import Any

import numpy as np

from minigrad.backend.arrays import Array, as_features, beside, xp
from minigrad.core.arguments import whole_number
from minigrad.errors import ConfigError, InputTypeError, ShapeError
from minigrad.losses.base import Loss, fixed_weights, required
from minigrad.ops.indexing import getitem
from minigrad.ops.indices import check_indices
from minigrad.ops.losses import negative_log_likelihood

_LEAST_INT64 = -(2**63)


class ClassLoss(Loss):
    """Finds the class axis, and reads a target as each class's share of each sample's loss."""

    label_smoothing = 0.0

    def __init__(
        self, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean", dim: int | None = None
    ) -> None:
        super().__init__(reduction)
        self.weight = fixed_weights(self, "weight", weight)
        if self.weight is not None and self.weight.ndim != 1:
            raise ConfigError(f"{type(self).__name__} needs one weight a class, but got shape {self.weight.shape}.")
        self.ignore_index = whole_number(self, "ignore_index", ignore_index, least=_LEAST_INT64)
        self.dim = None if dim is None else whole_number(self, "dim", dim, least=-64)

    def unreduced(self, y: Array, target: Any) -> tuple[Array, Array]:
        scores, target = self._rows(y, target)
        losses, dscores = self._of_rows(scores, target)
        axis = self._class_axis(y)
        samples = y.shape[:axis] + y.shape[axis + 1 :]
        return losses.reshape(samples), xp(y).moveaxis(dscores.reshape(*samples, y.shape[axis]), -1, axis)

    def denominator(self, y: Array, target: Any) -> Any:
        """The number of labels that are not ignored, or the sum of their classes' weights."""
        scores, target = self._rows(y, target)
        if target.ndim == 2:
            return len(target)
        count = check_indices(target, scores.shape[1], self.ignore_index)
        if self.weight is None:
            return count
        kept = target != self.ignore_index
        weights = getitem(as_features(self.weight, scores), target * kept) * kept
        return (weights.astype(np.float32) if weights.dtype == np.float16 else weights).sum()

    def _of_rows(self, scores: Array, target: Array) -> tuple[Array, Array]:
        raise NotImplementedError

    def _spread(self, dvalue: Array, dy: Array) -> Array:
        return xp(dy).expand_dims(dvalue, self._class_axis(dy)) if dvalue.ndim else dvalue

    def _class_axis(self, y: Array) -> int:
        name, dim = type(self).__name__, -1 if self.dim is None else self.dim
        if self.dim is None and y.ndim > 3:
            raise ShapeError(f"{name} cannot tell the class axis of shape {y.shape}. Pass dim=1 for NCHW, or dim=-1.")
        if not -y.ndim <= dim < y.ndim or y.shape[dim] == 0:
            raise ShapeError(f"{name} needs scores with the classes on axis {dim}, but got shape {y.shape}.")
        return dim % y.ndim

    def _rows(self, y: Array, target: Any) -> tuple[Array, Array]:
        """Scores (N, C), with labels (N,) or probabilities (N, C)."""
        y = as_features(y)
        name, axis, target = type(self).__name__, self._class_axis(y), beside(required(self, target), y)
        classes, samples = y.shape[axis], y.shape[:axis] + y.shape[axis + 1 :]
        if self.weight is not None and len(self.weight) != classes:
            raise ShapeError(f"{name} has {len(self.weight)} weights, but shape {y.shape} has {classes} classes.")
        scores = xp(y).moveaxis(y, axis, -1).reshape(prod(samples), classes)
        if target.shape == y.shape:
            return scores, xp(y).moveaxis(as_features(target, y), axis, -1).reshape(scores.shape)
        if target.shape != samples:
            classes_first = y.ndim > 2 and target.shape == y.shape[:1] + y.shape[2:]
            raise ShapeError(
                f"{name} needs labels of shape {samples} for scores of shape {y.shape}, but got shape {target.shape}."
                + (" If the classes are on axis 1, pass dim=1." if classes_first else "")
            )
        if target.dtype.kind not in "biu" and target.size:
            raise InputTypeError(f"{name} needs integer labels, but got {target.dtype}. Use target.astype(int).")
        return scores, target.astype(np.int64, copy=False).reshape(-1)

    def _shares(self, scores: Array, target: Array) -> Array:
        """weight · ((1 − ε) · probabilities + ε / C), of shape (N, C). An ignored row is all zeros."""
        classes, kept = scores.shape[1], None
        if target.ndim == 1:
            check_indices(target, classes, self.ignore_index)
            kept = (target != self.ignore_index)[:, None]
            target = (target[:, None] == xp(scores).arange(classes)).astype(scores.dtype)
        shares = target * (1 - self.label_smoothing) + self.label_smoothing / classes
        if self.weight is not None:
            shares = shares * as_features(self.weight, scores)
        return shares if kept is None else shares * kept


class NLL(ClassLoss):
    """Negative log-likelihood: `CrossEntropy` for a model that ends in `LogSoftmax`, with its targets and settings.

    loss = −y[label]                    dy = −one hot
    """

    def _of_rows(self, scores: Array, target: Array) -> tuple[Array, Array]:
        return negative_log_likelihood(scores, self._shares(scores, target))
