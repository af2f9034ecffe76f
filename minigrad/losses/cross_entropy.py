"""The usual loss of a classifier. `ops.softmax` has the calculus."""

from typing import Any

import numpy as np

from minigrad.backend.arrays import Array, ArrayProxy, on_gpu
from minigrad.core.arguments import real_number
from minigrad.losses.classes import ClassLoss
from minigrad.ops.indices import check_indices
from minigrad.ops.losses import soft_cross_entropy
from minigrad.ops.softmax import mean_cross_entropy, softmax_cross_entropy

_INT64 = np.dtype(np.int64)


class CrossEntropy(ClassLoss):
    """The surprise at the right class, from raw scores (logits): put no softmax before it.

        loss = −log softmax(y)[label]       dy = softmax(y) − one hot

    y is (..., C), and the target holds integer labels (...) or probabilities (..., C). Classes are on the last axis,
    unlike in PyTorch; with four or more axes `dim` must say where they are (1 for NCHW). `weight` has one number a
    class. `label_smoothing` spreads that part of each target evenly over all classes. A label equal to
    `ignore_index` costs nothing and does not count in the mean.
    """

    def __init__(
        self,
        weight: Any = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        dim: int | None = None,
    ) -> None:
        super().__init__(weight, ignore_index=ignore_index, reduction=reduction, dim=dim)
        self.label_smoothing = real_number(self, "label_smoothing", label_smoothing, 0, 1)

    def __call__(self, y: Array, target: Any = None) -> tuple[Any, Array]:
        if not self._is_plain(y, target):
            return super().__call__(y, target)
        return self._recorded(self._mean, y, target) if isinstance(y, ArrayProxy) else self._mean(y, target)

    def _mean(self, y: Array, target: Array) -> tuple[Any, Array]:
        """Nearly every training step comes this way, so it has an op that does it all."""
        if y.ndim == 3:
            value, dy = self._mean(y.reshape(-1, y.shape[2]), target.reshape(-1))
            return value, dy.reshape(y.shape)
        return mean_cross_entropy(y, target, self.ignore_index)

    def denominator(self, y: Array, target: Any) -> Any:
        if self._is_plain(y, target):
            return check_indices(target, y.shape[-1], self.ignore_index)
        return super().denominator(y, target)

    def _is_plain(self, y: Any, target: Any) -> bool:
        """Whether this is the bare mean over int64 labels, with nothing to convert or move."""
        y = y.data if isinstance(y, ArrayProxy) else y
        target = target.data if isinstance(target, ArrayProxy) else target
        return (
            type(self) is CrossEntropy
            and self.reduction == "mean"
            and self.weight is None
            and not self.label_smoothing
            and type(y) is type(target)
            and (type(y) is np.ndarray or on_gpu(y))
            and target.dtype == _INT64
            and y.dtype.char in "fd"
            and 2 <= y.ndim <= 3
            and self.dim in (None, -1)
            and y.shape[:-1] == target.shape
            and y.size > 0
        )

    def _of_rows(self, scores: Array, target: Array) -> tuple[Array, Array]:
        if target.ndim == 2 or self.weight is not None or self.label_smoothing:
            return soft_cross_entropy(scores, self._shares(scores, target))
        check_indices(target, scores.shape[1], self.ignore_index)
        return softmax_cross_entropy(scores, target, self.ignore_index, 1.0)
