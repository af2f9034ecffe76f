"""The cost of loading grows in step with the file."""

import sys

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from tests.train.problems import finish, start_python

LOAD = """
import sys, h5py
import minigrad as mg
from minigrad.train.run.sampling import peak_memory_mb
from tests.records.test_many_layers import build

run = build(int(sys.argv[2]))
before = peak_memory_mb()
mg.load(sys.argv[1], *run)
print(peak_memory_mb() - before)
"""


def build(layers):
    return nn.Sequential(*[nn.Linear(64, 64) for _ in range(layers)]), optim.Adam()


def save(path, layers):
    with mg.use_backend("numpy"):
        model, optimizer = build(layers)
        optimizer.step(model, mg.unflatten({name: np.ones_like(p.data) for name, p in model.parameters().items()}))
    mg.save(path, model, optimizer)
    return path


def test_each_layer_takes_the_same_few_calls(tmp_path):
    def calls(layers):
        path, run, events = save(tmp_path / "run.h5", layers), build(layers), []
        sys.setprofile(lambda frame, event, _: event == "call" and events.append(None))
        try:
            mg.load(path, *run)
        finally:
            sys.setprofile(None)
        return len(events)

    calls(1)
    few, many = calls(5), calls(20)
    assert many < 4 * few and (many - few) / 15 < 1_200


@pytest.mark.skipif(sys.platform != "linux", reason="needs a peak that starts afresh in each process")
def test_each_layer_takes_under_three_times_its_size_in_memory(tmp_path):
    def measure(layers):
        path = save(tmp_path / "run.h5", layers)
        status, out, errors = finish(start_python("-c", LOAD, path, layers))
        assert status == 0, errors
        return np.array([float(out), path.stat().st_size / 1e6])

    memory, size = measure(150) - measure(30)
    assert memory < 3 * size
