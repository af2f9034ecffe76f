"""Metrics of how far predicted numbers lie from the true ones."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from minigrad.backend.arrays import Array
from minigrad.errors import ShapeError
from minigrad.metrics.base import MergeableMetric


class _Regression(MergeableMetric):
    higher_is_better = False

    def _errors(self, output: Array, target: Array) -> Array:
        if output.shape != target.shape:
            raise ShapeError(
                f"{type(self).__name__} needs an output and a target of one shape, but got {output.shape} and "
                f"{target.shape}. Reshape the target."
            )
        return output.astype(np.float64) - target


class MAE(_Regression):
    """The mean absolute error: mean |output − target|."""

    name = "mae"

    def _measure(self, output: Array, target: Array) -> dict[str, Any]:
        return {"total": abs(self._errors(output, target)).sum(), "count": output.size}

    def _finish(self, total: Array, count: Array) -> float:
        return float(total / count)


class RMSE(_Regression):
    """The root mean squared error: √mean (output − target)²."""

    name = "rmse"

    def _measure(self, output: Array, target: Array) -> dict[str, Any]:
        return {"total": (self._errors(output, target) ** 2).sum(), "count": output.size}

    def _finish(self, total: Array, count: Array) -> float:
        return float(np.sqrt(total / count))


class R2(_Regression):
    """The share of the target's variance that is explained: 1 − Σ (output − target)² / Σ (target − mean)².

    With several outputs (the last axis) it is the mean of theirs. A constant target gives 1 if it is met exactly,
    and otherwise 0.
    """

    name = "r2"
    higher_is_better = True

    def _measure(self, output: Array, target: Array) -> dict[str, Any]:
        columns = output.shape[-1] if output.ndim > 1 else 1
        errors = self._errors(output, target).reshape(-1, columns)
        if not len(errors):
            return {}
        values = target.reshape(-1, columns).astype(np.float64)
        mean = values[0] + (values - values[0]).mean(axis=0)  # exact for a constant
        spread = ((values - mean) ** 2).sum(axis=0)
        return {"missed": (errors**2).sum(axis=0), "mean": mean, "spread": spread, "count": len(values)}

    def _merge(self, sums: Mapping[str, Any]) -> None:
        """Chan's rule for pooling variances. Σt² − (Σt)²/n would cancel to noise for targets far from zero."""
        if self._sums and sums:
            old, new = int(self._sums["count"]), int(sums["count"])
            gap = self._add(-self._sums["mean"], sums["mean"])
            spread = self._add(sums["spread"], gap**2 * (old * new / (old + new)))
            sums = {**sums, "mean": gap * (new / (old + new)), "spread": spread}
        super()._merge(sums)

    def _finish(self, missed: Array, mean: Array, spread: Array, count: Array) -> float:
        varies = spread > 0
        return float(np.where(varies, 1 - missed / np.where(varies, spread, 1), missed == 0).mean())
