"""An MLP, a CNN and a transformer, each with a batch and its labels."""

import numpy as np

import minigrad as mg
from minigrad import data, losses, metrics, nn, optim

HOSTILE = '</script><img src=x onerror="name=1"> $\\frac{$ & 猫\x1b[31m'


def mlp(rng):
    model = nn.Sequential(nn.LR(nn.Linear(12, 7), 0.1), nn.ReLU(), nn.Dropout(0.2), nn.Linear(7, 3))
    return model, rng.standard_normal((16, 12)).astype(np.float32), rng.integers(0, 3, 16)


def cnn(rng):
    block = nn.Residual(nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, groups=2), nn.ReLU()))
    head = nn.MaxPool2d(2), nn.Flatten(), nn.Linear(24, 3)
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), block, *head)
    return model, rng.standard_normal((16, 1, 8, 6)).astype(np.float32), rng.integers(0, 3, 16)


def transformer(rng):
    block = nn.TransformerEncoderLayer(8, 2, 12, norm_first=True, causal=True)
    model = nn.Sequential(nn.Embedding(11, 8), nn.LearnedPositions(5, 8), block, nn.LastStep(), nn.Linear(8, 3))
    return model, rng.integers(0, 11, (16, 5)), rng.integers(0, 3, 16)


MODELS = [mlp, cnn, transformer]


def fit(model, x, target, directory=None, lr=0.01, epochs=2, **options):
    """Four steps an epoch, validated on the same samples."""
    learner = mg.Learner(model, losses.CrossEntropy(), optim.Adam(lr=lr), [metrics.Accuracy()], directory)
    return learner.fit(data.Loader((x, target), 4), data.Loader((x, target), 16), epochs, progress=False, **options)
