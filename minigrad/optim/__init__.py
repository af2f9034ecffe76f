"""Optimizers. A rule steps one parameter; `Optimizer` adds clipping, groups, the schedule and the record."""

from minigrad.optim.adam import Adam, AdamRule, AdamW, AdamWRule
from minigrad.optim.groups import Group
from minigrad.optim.optimizer import Optimizer
from minigrad.optim.rule import Rule
from minigrad.optim.sgd import SGD, SGDRule

__all__ = ["SGD", "Adam", "AdamRule", "AdamW", "AdamWRule", "Group", "Optimizer", "Rule", "SGDRule"]
