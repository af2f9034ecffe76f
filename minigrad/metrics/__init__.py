"""Measures of a model's quality, gathered batch by batch: `update(output, target)`, `compute()`, `reset()`."""

from minigrad.metrics.base import Metric
from minigrad.metrics.classification import (
    Accuracy,
    ConfusionMatrix,
    FBeta,
    HammingScore,
    Precision,
    Recall,
    TopKAccuracy,
)
from minigrad.metrics.probabilities import AUROC, Perplexity
from minigrad.metrics.regression import MAE, R2, RMSE

__all__ = [
    "AUROC",
    "MAE",
    "R2",
    "RMSE",
    "Accuracy",
    "ConfusionMatrix",
    "FBeta",
    "HammingScore",
    "Metric",
    "Perplexity",
    "Precision",
    "Recall",
    "TopKAccuracy",
]
