"""The training loop."""

from minigrad.train.learner import Learner
from minigrad.train.steps import Step, TrainOutput

__all__ = ["Learner", "Step", "TrainOutput"]
