import os

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, train
from tests.viz.models import HOSTILE, MODELS, fit, mlp


@pytest.fixture(autouse=True)
def on_the_reference():
    """Pictures are the same on every backend, and this one compiles nothing. `backend` overrides it."""
    with mg.use_backend("numpy"):
        yield


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    """Finished runs by name, to be read and not changed. In `hostile`, every name tries to be markup."""
    folder = tmp_path_factory.mktemp("runs")
    hostile = "$a^$&amp;" if os.name == "nt" else "<b>$a^$&amp;"  # Windows allows no angle brackets in a name
    found = {build.__name__: folder / build.__name__ for build in MODELS} | {"hostile": folder / hostile}
    with mg.use_backend("numpy"):
        mg.seed(0)
        for build in MODELS:
            fit(*build(np.random.default_rng(0)), found[build.__name__], callbacks=[train.Snapshots()])
        model, x, target = mlp(np.random.default_rng(0))
        about = {"classes": [HOSTILE, "$x$", "_"], HOSTILE: HOSTILE}
        fit(nn.Sequential({HOSTILE: model}), x, target, found["hostile"], about=about)
    return found
