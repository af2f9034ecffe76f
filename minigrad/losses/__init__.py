"""Losses. Each gives its value and its gradient in one call: `value, dy = loss(y, target)`."""

from typing import TYPE_CHECKING

from minigrad.core.guards import no_such_name
from minigrad.losses.base import Loss
from minigrad.losses.classes import NLL
from minigrad.losses.cross_entropy import CrossEntropy
from minigrad.losses.ctc import CTC
from minigrad.losses.probabilities import BCE, BCEWithLogits, KLDiv
from minigrad.losses.regression import L1, MSE, Huber, SmoothL1
from minigrad.losses.similarity import CosineEmbedding, TripletMargin

__all__ = [
    "BCE",
    "CTC",
    "L1",
    "MSE",
    "NLL",
    "BCEWithLogits",
    "CosineEmbedding",
    "CrossEntropy",
    "Huber",
    "KLDiv",
    "Loss",
    "SmoothL1",
    "TripletMargin",
]

if not TYPE_CHECKING:  # a type checker should still notice a misspelt name

    def __getattr__(name: str) -> None:
        no_such_name(__name__, name)
