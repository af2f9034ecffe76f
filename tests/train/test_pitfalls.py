"""Faults that other engines shipped, met through the Learner. Those of resuming and batching have their own files."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import data, losses, nn, optim
from tests.train.problems import assert_same_weights, blobs, learner, mlp

ONE = np.ones((1, 1), np.float32)


def single_weight(value):
    layer = nn.Linear(1, 1, bias=False)
    layer.weight.data[...] = value
    return layer


def output_itself(y, _):
    return y.sum(), mg.xp(y).ones_like(y)


@pytest.fixture(params=["step", "fit"])
def train_on(request):
    if request.param == "step":
        return lambda run, x, target: run.step(x, target)
    return lambda run, x, target: run.fit([(x, target)], progress=False)


def test_a_tied_weight_is_stepped_once(backend, train_on):
    layer = single_weight(2)
    train_on(mg.Learner(nn.Sequential(layer, layer), output_itself, optim.SGD(lr=0.1)), 3 * ONE, ONE)
    assert float(layer.weight.data[0, 0]) == pytest.approx(0.8)


@pytest.mark.parametrize(("multiplier", "expected"), [(0.1, pytest.approx(0.989, abs=1e-6)), (0, 1)])
def test_a_multiplier_scales_the_rate_under_adam(backend, train_on, multiplier, expected):
    layer, optimizer = single_weight(1), optim.AdamW(lr=0.1, weight_decay=0.1)
    train_on(mg.Learner(nn.LR(layer, multiplier), output_itself, optimizer), 2 * ONE, ONE)
    assert float(layer.weight.data[0, 0]) == expected


def test_adams_step_count_outlives_a_resume(backend, tmp_path):
    weights = []
    for epochs in 1, 2:
        run = mg.Learner(single_weight(0), output_itself, optim.Adam(lr=1e-3), directory=tmp_path)
        run.fit([(ONE, ONE)] * 10, epochs=epochs, resume=True, progress=False)
        weights.append(float(run.model.weight.data[0, 0]))
    assert weights == pytest.approx([-0.01, -0.02], rel=1e-4)


def test_a_short_last_batch_has_its_due_weight_in_training(backend):
    x, y = np.eye(2, dtype=np.float32)[[0] * 9], np.array([0] * 8 + [1])
    run = learner(nn.Sequential(nn.Diag(2)), optimizer=optim.SGD(lr=0))
    assert run.fit(data.Loader((x, y), 4), progress=False).history[0]["accuracy"] == 8 / 9


def test_a_target_is_never_broadcast(backend, train_on):
    run = mg.Learner(single_weight(1), losses.MSE(), optim.SGD(lr=0.1))
    with pytest.raises(mg.MinigradError, match=r"\(3, 1\).*\(3,\)"):
        train_on(run, np.ones((3, 1), np.float32), np.zeros(3, np.float32))
    assert float(run.model.weight.data[0, 0]) == 1


@pytest.mark.parametrize(("ids", "labels", "bad"), [([0, 1], [9, 10], "10"), ([0, -1], [0, 1], "-1")])
def test_a_label_or_id_out_of_range_changes_nothing(backend, train_on, ids, labels, bad):
    run = learner(nn.Embedding(2, 10))
    before = run.model.state_dict()
    with pytest.raises(mg.MinigradError, match=bad):
        train_on(run, np.array(ids), np.array(labels))
    assert_same_weights(run.model, before)


def test_bytes_and_views_train_as_their_copies_do(backend, train_on):
    x, y = np.arange(200, 240, dtype=np.uint8).reshape(5, 8).T[::-1], (np.arange(16, dtype=np.uint8) % 3)[::2]
    x.flags.writeable = y.flags.writeable = False
    runs = []
    for batch in (x, y), (np.ascontiguousarray(x, np.float32), y.astype(np.int64)):
        mg.seed(0)
        runs.append(learner(nn.Linear(5, 3), optimizer=optim.SGD(lr=1e-3)))
        train_on(runs[-1], *batch)
    assert_same_weights(runs[0].model, runs[1].model, 1e-6)


def test_training_follows_a_model_to_the_gpu_and_takes_batches_from_the_host(emulated, train_on):
    runs = []
    for second in "numpy", "cuda":
        with mg.use_backend("numpy"):
            mg.seed(0)
            runs.append(learner(nn.Sequential(nn.BatchNorm1d(5), mlp())))
            train_on(runs[-1], *blobs(8))
            runs[-1].model.to(second)
            train_on(runs[-1], *blobs(8, seed=2))
    moved = runs[1].model
    assert all(mg.xp(each.data) is not np for each in (moved.parameters() | moved.buffers()).values())
    assert_same_weights(moved, runs[0].model, 1e-5)
