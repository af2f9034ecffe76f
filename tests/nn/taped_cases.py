"""The contract test's cases for `nn.Taped`."""

import numpy as np

import minigrad as mg
from minigrad import nn
from minigrad.autodiff import functional as F
from tests.nn.case import Case, floats


class Mixer(nn.Taped):
    """Children, a bare parameter, a buffer, and a child that is called twice."""

    def __init__(self):
        self.blocks = [nn.Linear(4, 5), nn.Linear(5, 4)]
        self.norm = nn.BatchNorm1d(4)
        self.weight = mg.Parameter(init=mg.init.normal(), shape=(4, 4))
        self.offset = mg.Buffer(np.arange(4, dtype=np.float32))

    def call(self, x):
        h = self.blocks[1](np.tanh(self.blocks[0](x))) + self.offset
        return self.blocks[0](self.norm(F.dropout(h, 0.2) @ self.weight.T) * x)


class Tagger(nn.Taped):
    """Ids and features in, and a tuple out."""

    def __init__(self):
        self.words = nn.Embedding(7, 3)
        self.table = mg.Parameter(init=mg.init.normal(), shape=(7, 3))
        self.lstm = nn.LSTM(3, 5)

    def call(self, x):
        ids, features = x
        outputs, (_, c) = self.lstm((self.words(ids) * self.table[ids] + features, None))
        return outputs.mean(1), np.exp(c[0])


CASES = [
    Case(Mixer, floats(6, 4), "mixer"),
    Case(Tagger, lambda rng: (rng.integers(0, 7, (2, 4)), floats(2, 4, 3)(rng)), "tagger"),
]
