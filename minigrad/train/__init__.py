"""The training loop, and what steers and records it."""

from minigrad.train.callbacks import Callback, Progress
from minigrad.train.checkpoints import Checkpoints
from minigrad.train.divergence import DivergenceError
from minigrad.train.learner import Learner
from minigrad.train.lr_finder import RateSearch
from minigrad.train.runs import Run, read_run
from minigrad.train.steps import Step, TrainOutput
from minigrad.train.stopping import EarlyStopping, Interrupter
from minigrad.train.summary import Summary
from minigrad.train.world import rank, ranks
from minigrad.train.writers import Snapshots, TensorBoard

__all__ = [
    "Callback",
    "Checkpoints",
    "DivergenceError",
    "EarlyStopping",
    "Interrupter",
    "Learner",
    "Progress",
    "RateSearch",
    "Run",
    "Snapshots",
    "Step",
    "Summary",
    "TensorBoard",
    "TrainOutput",
    "rank",
    "ranks",
    "read_run",
]
