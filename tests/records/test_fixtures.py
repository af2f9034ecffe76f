"""A file of each version of the format is kept in fixtures/, and must load for ever. Never write one again."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim, schedule
from minigrad.records import files, hdf5
from tests.optim.models import Weights, frozen, snapshot

FIXTURES = Path(__file__).parent / "fixtures"
RULES = {
    "sgd": optim.SGDRule(momentum=0.9),
    "adam": optim.AdamRule(amsgrad=True),
    "adamw": optim.AdamWRule(),
    "adagrad": optim.AdagradRule(),
    "rmsprop": optim.RMSpropRule(momentum=0.5, centered=True),
    "adan": optim.AdanRule(),
    "muon": optim.MuonRule(),
}


def build():
    """One parameter for each rule, a buffer, and a part for L-BFGS."""
    rules = Weights(**dict.fromkeys(RULES, np.float32([[1, 2], [3, -4]])))
    rules.seen = mg.Buffer(np.array(0))
    model = nn.Sequential(rules=rules, vector=Weights(w=[1.0, -2.0]))
    lr = schedule.warmup(schedule.Cosine(0.1, 10), 2)
    groups = [optim.Group(name, rule=rule) for name, rule in RULES.items()]
    average = optim.MovingAverage(rules, 0.5)
    return model, {"rules": optim.SGD(lr, groups=groups, average=average), "vector": optim.LBFGS(0.5, max_iter=1)}


def advance(model, optimizers, steps):
    def quartic():
        w = model.vector.w.data
        return (w**4).sum(), {"w": 4 * w**3}

    for _ in range(steps):
        grads = {name: p.data + mg.random.uniform(p.shape, like=p.data) for name, p in model.rules.parameters().items()}
        optimizers["rules"].step(model.rules, grads)
        optimizers["vector"].step(model.vector, quartic)
        model.rules.seen.data += 1


@pytest.mark.parametrize("version", hdf5.READERS)
def test_the_file_of_each_version_loads_and_goes_on(backend, version):
    """It was saved after `mg.seed(0)`, `build()` and three steps."""
    mg.seed(0)
    expected = build()
    advance(*expected, 5)
    mg.seed(1)
    resumed = build()
    mg.load(FIXTURES / f"version-{version}.h5", *resumed)
    advance(*resumed, 2)

    def leaves(model, optimizers):
        return mg.flatten({"model": model.state_dict()} | {name: one.to_record() for name, one in optimizers.items()})

    assert leaves(*resumed) == {
        path: leaf if isinstance(leaf, str) else pytest.approx(leaf, rel=1e-4, abs=1e-5)
        for path, leaf in leaves(*expected).items()
    }


def test_the_writer_keeps_to_the_layout_of_its_version(tmp_path):
    def layout(path):
        leaves = frozen(files.read(path).sections).items()
        return {name: leaf[:2] if isinstance(leaf, tuple) else type(leaf) for name, leaf in leaves}

    run = build()
    advance(*run, 3)
    mg.save(tmp_path / "now.h5", *run)
    assert layout(tmp_path / "now.h5") == layout(FIXTURES / f"version-{hdf5.VERSION}.h5")


def test_a_new_version_of_the_format_adds_a_reader_and_removes_none(tmp_path, monkeypatch):
    newer = shutil.copy(FIXTURES / "version-1.h5", tmp_path / "newer.h5")
    with h5py.File(newer, "r+") as file:
        file.attrs["version"] = 99
        file.move("model", "weights")
    with pytest.raises(mg.MinigradError, match="version 99"):
        mg.load(newer, build()[0])

    def read_version_99(root, size):
        sections = hdf5.READERS[1](root, size)
        return sections | {"model": sections["weights"]}

    monkeypatch.setitem(hdf5.READERS, 99, read_version_99)
    old, new = build()[0], build()[0]
    mg.load(FIXTURES / "version-1.h5", old)
    mg.load(newer, new)
    assert snapshot(new) == snapshot(old) != snapshot(build()[0])
