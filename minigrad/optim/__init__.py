"""Optimizers. A rule steps one parameter; `Optimizer` adds clipping, groups, the schedule and the record."""

from minigrad.optim.aliases import SGD, Adagrad, Adam, AdamW, Adan, Muon, RMSprop
from minigrad.optim.average import MovingAverage
from minigrad.optim.bookkeeping.groups import Group
from minigrad.optim.gradients import add_grads, blend_grads, grad_cosine, grad_norm, scale_grads, zero_grads
from minigrad.optim.lbfgs.optimizer import LBFGS
from minigrad.optim.optimizer import Optimizer
from minigrad.optim.rules.adagrad import AdagradRule
from minigrad.optim.rules.adam import AdamRule, AdamWRule
from minigrad.optim.rules.adan import AdanRule
from minigrad.optim.rules.base import Rule
from minigrad.optim.rules.muon import MuonRule
from minigrad.optim.rules.rmsprop import RMSpropRule
from minigrad.optim.rules.sgd import SGDRule

__all__ = [
    "LBFGS",
    "SGD",
    "Adagrad",
    "AdagradRule",
    "Adam",
    "AdamRule",
    "AdamW",
    "AdamWRule",
    "Adan",
    "AdanRule",
    "Group",
    "MovingAverage",
    "Muon",
    "MuonRule",
    "Optimizer",
    "RMSprop",
    "RMSpropRule",
    "Rule",
    "SGDRule",
    "add_grads",
    "blend_grads",
    "grad_cosine",
    "grad_norm",
    "scale_grads",
    "zero_grads",
]
