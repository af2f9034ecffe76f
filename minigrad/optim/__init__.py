"""Optimizers. A rule steps one parameter; `Optimizer` adds clipping, groups, the schedule and the record."""

from minigrad.optim.adagrad import Adagrad, AdagradRule
from minigrad.optim.adam import Adam, AdamRule, AdamW, AdamWRule
from minigrad.optim.adan import Adan, AdanRule
from minigrad.optim.average import MovingAverage
from minigrad.optim.gradients import add_grads, blend_grads, grad_cosine, grad_norm, scale_grads, zero_grads
from minigrad.optim.groups import Group
from minigrad.optim.lbfgs import LBFGS
from minigrad.optim.muon import Muon, MuonRule
from minigrad.optim.optimizer import Optimizer
from minigrad.optim.rmsprop import RMSprop, RMSpropRule
from minigrad.optim.rule import Rule
from minigrad.optim.sgd import SGD, SGDRule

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
