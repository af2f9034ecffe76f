"""The contract test's cases for wrappers that change what a layer computes, and for calls with several arguments."""

import numpy as np

import minigrad as mg
from minigrad import nn
from tests.nn.case import Case, floats

ROWS, SEQUENCES = floats(6, 5), floats(2, 3, 4)


class Scaled(nn.Taped):
    def __init__(self):
        self.weight = mg.Parameter(init=mg.init.orthogonal(), shape=(5, 3))

    def call(self, x):
        return np.tanh(x @ self.weight)


class Pair(nn.Taped):
    def __init__(self):
        self.linear = nn.Linear(5, 5)

    def call(self, a, b, scale=1, how="tanh"):
        return getattr(np, how)(self.linear(a)) * b * scale


class CallsPair(nn.Taped):
    def __init__(self):
        self.pair = nn.LR(Pair(), 0.5)

    def call(self, x):
        return self.pair(x, x * x, scale=2, how="sin") + self.pair(b=x, a=-x, scale=np.cos(x))


CASES = [
    Case(lambda: nn.LoRA(nn.Linear(5, 3), rank=2, alpha=3), ROWS),
    Case(lambda: nn.LoRA(nn.Linear(4, 5, bias=False), rank=2, dropout=0.3), SEQUENCES, "dropout"),
    Case(lambda: nn.LoRA(nn.MultiheadAttention(4, 2, rotary=True, num_kv_heads=1), 2, 3), SEQUENCES, "attention"),
    Case(
        lambda: nn.LoRA(nn.MultiheadAttention(4, 2, kdim=3, vdim=5), 2, projections="qv"),
        lambda rng: (SEQUENCES(rng), floats(2, 5, 3)(rng), floats(2, 5, 5)(rng)),
        "cross-attention",
    ),
    Case(lambda: nn.WeightNorm(nn.Linear(5, 3)), ROWS),
    Case(lambda: nn.WeightNorm(nn.Conv1d(3, 2, 2), dim=None), SEQUENCES, "whole"),
    Case(lambda: nn.WeightNorm(nn.WeightNorm(nn.GRU(4, 2), "weight_hh_l0", 1), "weight_ih_l0"), SEQUENCES, "two"),
    Case(lambda: nn.WeightNorm(Scaled()), ROWS, "taped"),
    Case(lambda: nn.SpectralNorm(nn.Linear(5, 3)), ROWS),
    Case(lambda: nn.SpectralNorm(nn.ConvTranspose1d(3, 2, 2), n_power_iterations=2), SEQUENCES, "transposed"),
    Case(lambda: nn.Hook(nn.Linear(5, 3), lambda *_: None, lambda module, dx, dy: dx), ROWS),
    Case(Pair, lambda rng: (ROWS(rng), ROWS(rng)), "two arguments"),
    Case(CallsPair, ROWS, "keywords"),
]
