"""Losses that compare probabilities, one for each number. Output and target must have the same shape."""

from typing import Any

from minigrad.backend.arrays import Array, as_features, xp
from minigrad.errors import DataError, ShapeError
from minigrad.losses.base import Loss, check_values, fixed_weights, paired
from minigrad.ops.losses import binary_cross_entropy, kl_divergence, sigmoid_cross_entropy


class BCE(Loss):
    """Binary cross-entropy of probabilities, for a model that ends in `Sigmoid`. `BCEWithLogits` is more exact.

        loss = −t · log y − (1 − t) · log(1 − y)        dy = (y − t) / (y · (1 − y))

    Logarithms are cut off at −100, as in PyTorch. `weight` is broadcast to the shape of y, and multiplies the losses.
    """

    def __init__(self, weight: Any = None, *, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.weight = fixed_weights(self, "weight", weight)

    def unreduced(self, y: Array, target: Any) -> tuple[Array, Array]:
        target = paired(self, y, target)
        _check_probabilities(self, "outputs", y, "End the model in nn.Sigmoid(), or use BCEWithLogits.")
        _check_probabilities(self, "targets", target, "Use 0 for no and 1 for yes.")
        losses, dy = binary_cross_entropy(y, target)
        return _weighted(self, losses, self.weight), _weighted(self, dy, self.weight)


class BCEWithLogits(Loss):
    """`Sigmoid` and `BCE` in one, exact for scores of any size: for yes-or-no answers, one or several a sample.

        loss = t · softplus(−y) + (1 − t) · softplus(y)         dy = sigmoid(y) − t

    `weight` multiplies the losses, and `pos_weight` their first term. Both are broadcast to the shape of y.
    """

    def __init__(self, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None) -> None:
        super().__init__(reduction)
        self.weight = fixed_weights(self, "weight", weight)
        self.pos_weight = fixed_weights(self, "pos_weight", pos_weight)

    def unreduced(self, y: Array, target: Any) -> tuple[Array, Array]:
        target = paired(self, y, target)
        losses, dy = sigmoid_cross_entropy(y, _weighted(self, target, self.pos_weight), 1 - target)
        return _weighted(self, losses, self.weight), _weighted(self, dy, self.weight)


class KLDiv(Loss):
    """How far the log-probabilities y are from the probabilities t (or from their logarithms, with `log_target`).

        loss = t · (log t − y)              dy = −t

    As in PyTorch, "mean" divides by the number of elements. The divergence of a sample is `reduction="batchmean"`.
    """

    _reductions = ("mean", "batchmean", "sum", "none")

    def __init__(self, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(reduction)
        self.log_target = log_target

    def unreduced(self, y: Array, target: Any) -> tuple[Array, Array]:
        target = paired(self, y, target)
        if self.log_target:
            return kl_divergence(y, xp(y).exp(target), target)
        check_values(target, _check_not_negative)
        return kl_divergence(y, target, None)

    def denominator(self, y: Array, target: Any) -> int:
        y = as_features(y)
        return len(y) if self.reduction == "batchmean" and y.ndim else y.size


def _check_not_negative(target: Array) -> None:
    if (target < 0).any():
        raise DataError(f"KLDiv got the target {target.min():g}. If these are logarithms, pass log_target=True.")


def _check_probabilities(loss: Loss, name: str, values: Array, fix: str) -> None:
    def check(values: Array) -> None:
        outside = (values < 0) | (values > 1)
        if outside.any():
            raise DataError(f"{type(loss).__name__} needs {name} from 0 to 1, but got {values[outside][0]:g}. {fix}")

    check_values(values, check)  # not on a GPU, where an output out of range gives a loss of NaN


def _weighted(loss: Loss, values: Array, weights: Array | None) -> Array:
    if weights is None:
        return values
    sizes = zip(reversed(weights.shape), reversed(values.shape), strict=False)
    if weights.ndim > values.ndim or any(size not in (1, wanted) for size, wanted in sizes):
        raise ShapeError(
            f"{type(loss).__name__} cannot broadcast weights of shape {weights.shape} to the output, {values.shape}."
        )
    return values * as_features(weights, values)
