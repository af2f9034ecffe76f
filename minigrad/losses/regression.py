"""Losses on the error e = y − target, one for each number. The two must have the same shape."""

from typing import Any

from minigrad.backend.arrays import Array, xp
from minigrad.core.arguments import real_number
from minigrad.errors import ConfigError
from minigrad.losses.base import Loss, paired
from minigrad.ops.losses import huber


class ErrorLoss(Loss):
    """A loss that depends on y − target alone."""

    def unreduced(self, y: Array, target: Any) -> tuple[Array, Array]:
        return self._of_error(y - paired(self, y, target))

    def _of_error(self, error: Array) -> tuple[Array, Array]:
        raise NotImplementedError


class MSE(ErrorLoss):
    """Mean squared error:  loss = e²,  dy = 2e."""

    def _of_error(self, error: Array) -> tuple[Array, Array]:
        return error * error, 2 * error


class L1(ErrorLoss):
    """Mean absolute error:  loss = |e|,  dy = sign(e)."""

    def _of_error(self, error: Array) -> tuple[Array, Array]:
        return abs(error), xp(error).sign(error)


class Huber(ErrorLoss):
    """Squared near the target and linear far from it, so that an outlier pulls no harder than δ.

    loss = e² / 2 where |e| ≤ δ, else δ · (|e| − δ / 2)         dy = clip(e, −δ, δ)
    """

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction)
        self.delta = real_number(self, "delta", delta)
        if self.delta <= 0:
            raise ConfigError(f"Huber needs delta to be above 0, not {delta!r}.")

    def _of_error(self, error: Array) -> tuple[Array, Array]:
        return huber(error, self.delta)


class SmoothL1(L1):
    """`L1` with its corner rounded within ±β: Huber's loss divided by β. At β = 0 it is `L1`."""

    def __init__(self, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(reduction)
        self.beta = real_number(self, "beta", beta, least=0)

    def _of_error(self, error: Array) -> tuple[Array, Array]:
        if self.beta == 0:
            return super()._of_error(error)
        losses, slope = huber(error, self.beta)
        return losses / self.beta, slope / self.beta
