"""What only a GPU shows, on the stand-in for CuPy: waits, moves between devices, and steps after a fault."""

import copy

import numpy as np
import pytest

import minigrad as mg
from minigrad import optim
from minigrad.backend import faults
from tests.optim.models import Weights, snapshot
from tests.optim.test_rules import every_rule

GRADS = {"w": np.float32([[1, -2, 3], [4, 0, -6]]), "s": np.array(2, np.float32)}


def weights():
    return Weights(**{name: np.ones_like(grad) for name, grad in GRADS.items()})


@every_rule
def test_a_step_never_waits_for_the_device(emulated, rule):
    model, grads = weights(), {name: mg.asarray(grad) for name, grad in GRADS.items()}
    limits = {"clip_value": 5, "clip_norm": 4, "clip_global_norm": 3}
    optimizer = optim.Optimizer(rule, 0.1, l1=0.1, average=optim.MovingAverage(model), **limits)
    emulated.reset()
    for _ in range(2):
        optimizer.step(model, optim.blend_grads(grads, optim.scale_grads(grads, optim.grad_cosine(grads, grads)), 0.5))
    assert emulated.launches and not emulated.waits


@every_rule
def test_state_follows_the_model_to_the_device_and_through_a_file(emulated, rule, tmp_path):
    with mg.use_backend("numpy"):
        host, optimizer = weights(), optim.Optimizer(rule, 0.1)
        optimizer.step(host, GRADS)
        moved, follower = copy.deepcopy((host, optimizer))
        for _ in range(3):
            optimizer.step(host, GRADS)

    follower.step(moved.to("cuda"), GRADS)
    mg.save(tmp_path / "run.h5", moved, follower)
    loaded, resumed = weights(), optim.Optimizer(rule, 0.1)
    mg.load(tmp_path / "run.h5", loaded, resumed)
    resumed.step(loaded, GRADS)
    with mg.use_backend("numpy"):
        resumed.step(loaded.to("numpy"), GRADS)
    for path, array in host.state_dict().items():
        np.testing.assert_allclose(loaded.state_dict()[path], array, atol=1e-5)


@every_rule
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_no_weight_changes_after_a_fault(emulated, rule, dtype):
    model = weights().astype(dtype)
    before = snapshot(model)
    with faults.deferred(7):
        faults.watch_loss(mg.asarray(np.float32("nan")))
        optim.Optimizer(rule, 0.1).step(model, GRADS)
    assert faults.read().step == 7
    assert snapshot(model) == before
