"""The training loop, and what steers and records it."""

from minigrad.train.callbacks import Callback, Progress
from minigrad.train.distributed import rank, ranks
from minigrad.train.learner import Learner
from minigrad.train.lr_finder import RateSearch
from minigrad.train.run.checkpoints import Checkpoints
from minigrad.train.run.reader import Run, read_run
from minigrad.train.run.writers import Snapshots, TensorBoard
from minigrad.train.step.divergence import DivergenceError
from minigrad.train.step.functions import Step, TrainOutput
from minigrad.train.stopping import EarlyStopping, Interrupter
from minigrad.train.summary import Summary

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
