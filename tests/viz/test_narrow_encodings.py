"""Printing into a pipe that is not UTF-8, as on Windows."""

import io
import sys

import numpy as np
import pytest

import minigrad as mg
from minigrad import losses, metrics, nn
from minigrad.cli import COMMANDS, main
from tests.train.problems import blobs, learner, loader


@pytest.mark.parametrize("encoding", ["cp1252", "cp932", "ascii"])
def test_all_that_the_library_shows_can_be_printed(monkeypatch, encoding):
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), encoding))
    model, (x, y) = nn.Sequential(nn.Linear(5, 3), nn.BatchNorm1d(3), nn.GELU()), blobs()
    print(mg.explain(model, x, y, losses.CrossEntropy()), model, mg.summary(model, x), mg.profile(model, x, repeat=1))
    print(mg.timeit(lambda: np.ones(3), seconds=0), learner().find_lr(loader(), steps=20))
    print(learner(metrics=[metrics.Accuracy(name="точность 🎯")]).fit(loader()))
    pipe.flush()
    text = pipe.buffer.getvalue().decode(encoding)
    assert "^T" in text and "\\u" not in text.partition("epoch 1/1")[0]
    assert all(main([command, "--help"]) == 0 for command in COMMANDS)
