"""Losses that pull related vectors together and push others apart. Their `y` is a tuple, and so is their `dy`."""

from math import prod
from typing import Any

from minigrad.backend.arrays import Array, as_features, xp
from minigrad.core.arguments import real_number
from minigrad.errors import InputTypeError, LabelError, ShapeError
from minigrad.losses.base import Loss, check_values, required
from minigrad.ops.losses import cosine_similarity, p_norm


class _VectorLoss(Loss):
    """One loss for each vector of several arrays of shape (..., C)."""

    def denominator(self, y: tuple[Array, ...], target: Any = None) -> int:
        return prod(y[0].shape[:-1])

    def _vectors(self, y: Any, *names: str) -> list[Array]:
        name = type(self).__name__
        if not isinstance(y, tuple) or len(y) != len(names):
            raise InputTypeError(f"{name} needs its output to be a tuple of arrays: ({', '.join(names)}).")
        if len({part.shape for part in y}) > 1 or y[0].ndim == 0:
            raise ShapeError(f"{name} needs arrays of one shape (..., C), but got {[part.shape for part in y]}.")
        return [as_features(part, y[0]) for part in y]


class CosineEmbedding(_VectorLoss):
    """Turn the vectors of a pair the same way where its target is 1, and apart where it is −1.

    With y = (a, b), each (..., C), and a target of shape (...):

        loss = 1 − cos(a, b) where the target is 1, else max(0, cos(a, b) − margin)
    """

    def __init__(self, margin: float = 0.0, *, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.margin = real_number(self, "margin", margin, -1, 1)

    def unreduced(self, y: tuple[Array, Array], target: Any) -> tuple[Array, tuple[Array, Array]]:
        a, b = self._vectors(y, "a", "b")
        target = as_features(required(self, target), a)
        if target.shape != a.shape[:-1]:
            raise ShapeError(f"CosineEmbedding needs a target of shape {a.shape[:-1]}, but got shape {target.shape}.")
        check_values(target, _check_signs)
        cos, da, db = cosine_similarity(a, b)
        library, alike = xp(a), target == 1
        losses = library.where(alike, 1 - cos, library.maximum(cos - self.margin, 0))
        dcos = (-target * (alike | (cos >= self.margin)))[..., None]
        return losses, (dcos * da, dcos * db)


def _check_signs(target: Array) -> None:
    if (abs(target) != 1).any():
        raise LabelError(f"CosineEmbedding needs targets of 1 or -1, but got {target[abs(target) != 1][0]:g}.")


class TripletMargin(_VectorLoss):
    """Keep an anchor nearer to its positive than to its negative, by a margin. It takes no target.

    With y = (anchor, positive, negative), each (..., C), and d(a, b) the p-norm of a − b + eps:

        loss = max(0, d(anchor, positive) − d(anchor, negative) + margin)

    With `swap`, the negative's distance is to whichever of the other two is nearer.
    """

    def __init__(
        self, margin: float = 1.0, p: float = 2.0, eps: float = 1e-6, swap: bool = False, *, reduction: str = "mean"
    ) -> None:
        super().__init__(reduction)
        self.margin = real_number(self, "margin", margin, least=0)
        self.p = real_number(self, "p", p, least=1)
        self.eps = real_number(self, "eps", eps, least=0)
        self.swap = swap

    def unreduced(self, y: tuple[Array, Array, Array], target: Any) -> tuple[Array, tuple[Array, Array, Array]]:
        anchor, positive, negative = self._vectors(y, "anchor", "positive", "negative")
        library = xp(anchor)
        near, dnear = p_norm(anchor - positive + self.eps, self.p)
        far, dfar = p_norm(anchor - negative + self.eps, self.p)
        dswapped = library.zeros_like(dfar)
        if self.swap:
            other, dother = p_norm(positive - negative + self.eps, self.p)
            swapped = (other < far)[..., None]
            far, dfar, dswapped = library.minimum(far, other), dfar * ~swapped, dother * swapped
        excess = near - far + self.margin
        active = (excess >= 0)[..., None]
        gradients = (dnear - dfar) * active, (-dnear - dswapped) * active, (dfar + dswapped) * active
        return library.maximum(excess, 0), gradients
