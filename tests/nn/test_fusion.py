"""Fused layers against the same layers run one by one on the reference ops."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.core.inspection import watch
from minigrad.nn.fusion import LinearActivation, NormReLU

ACTIVATIONS = [nn.ReLU, nn.Sigmoid, nn.Tanh, nn.GELU, lambda: nn.GELU(approximate="tanh"), nn.SiLU]


def dense_block(rng):
    inputs, outputs, rows = rng.choice([1, 7, 33, 300], 3)
    linear = nn.Linear(inputs, outputs, bias=bool(rng.integers(2)))
    layers = [nn.LR(linear, 0.5) if rng.integers(2) else linear, ACTIVATIONS[rng.integers(len(ACTIVATIONS))]()]
    return layers, (rng.choice([0, 1, 3]), rows, inputs)


def norm_block(rng):
    rank, channels = rng.integers(1, 4), rng.choice([1, 5, 16, 37])
    settings = {"affine": bool(rng.integers(4)), "track_running_stats": bool(rng.integers(4))}
    layers = [getattr(nn, f"BatchNorm{rank}d")(channels, **settings), nn.ReLU()]
    if rng.integers(3):
        window = [(2, 2, 0), (3, 2, 1), (3, 1, 0)][rng.integers(3)]
        layers.append(getattr(nn, f"MaxPool{rank}d")(*window, ceil_mode=bool(rng.integers(2))))
    return layers, (rng.choice([1, 6]), channels, *rng.choice([4, 6, 9], rank))


def everything(model, x, backend):
    """The outputs, the gradients and the buffers of one training pass and one inference."""
    with mg.use_backend(backend), np.errstate(all="ignore"):
        y, trace = model.traced_forward(x)
        dx, grads = model.backprop(trace, np.random.default_rng(1).standard_normal(y.shape, np.float32))
        return {"y": y, "dx": dx, "inference": model(x), "grads": mg.flatten(grads), "state": model.state_dict()}


def kinds(model, x):
    with mg.use_backend("cpu"):
        return [type(stage) for _, stage, _ in model.traced_forward(x)[1].steps]


@pytest.fixture
def threads():
    before = mg.get_num_threads()
    yield mg.set_num_threads
    mg.set_num_threads(before)


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("block", [dense_block, norm_block])
def test_fusion_changes_no_result(block, seed, threads):
    threads(1 + seed % 3)
    rng = np.random.default_rng(seed)
    layers, shape = block(rng)
    model = nn.Sequential(*layers)
    for parameter in model.parameters().values():
        parameter.data += rng.uniform(-0.5, 0.5, parameter.shape).astype(np.float32)
    x = rng.standard_normal(shape[::-1], np.float32).T if seed % 2 else rng.standard_normal(shape, np.float32)
    if seed % 4 == 3 and x.size:
        x[(0,) * x.ndim] = np.nan

    start = model.state_dict()
    fused = mg.flatten(everything(model, x, "cpu"))
    model.load_state_dict(start)
    plain = mg.flatten(everything(model, x, "numpy"))

    assert kinds(model, x) == [LinearActivation if block is dense_block else NormReLU]
    assert fused.keys() == plain.keys()
    for name, expected in plain.items():
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(fused[name], expected, atol=3e-5 * scale, err_msg=name)


def test_a_subclass_runs_by_itself():
    class Doubled(nn.ReLU):
        def traced_forward(self, x):
            return super().traced_forward(2 * x)

    model, x = nn.Sequential(nn.Linear(3, 4), Doubled()), np.ones((2, 3), np.float32)
    assert kinds(model, x) == [nn.Linear, Doubled]
    np.testing.assert_allclose(model.traced_forward(x)[0], 2 * np.maximum(model[0](x), 0))


def test_a_frozen_layer_runs_by_itself_and_gets_no_gradient():
    model, x = nn.Sequential(nn.Frozen(nn.Linear(3, 4)), nn.ReLU()), np.ones((2, 3), np.float32)
    assert kinds(model, x) == [nn.Frozen, nn.ReLU]
    assert everything(model, x, "cpu")["grads"] == {}


def test_watched_layers_are_each_seen_and_fuse_again_afterwards():
    model, x = nn.Sequential(nn.Linear(3, 4), nn.ReLU()), np.ones((2, 3), np.float32)
    calls = []
    with watch(model, calls.append):
        assert kinds(model, x) == [nn.Linear, nn.ReLU]
    assert [call.path for call in calls] == ["0", "1", ""]
    assert kinds(model, x) == [LinearActivation]


def test_the_numpy_backend_fuses_nothing():
    with mg.use_backend("numpy"):
        trace = nn.Sequential(nn.Linear(3, 4), nn.ReLU()).traced_forward(np.ones((2, 3)))[1]
    assert [type(stage) for _, stage, _ in trace.steps] == [nn.Linear, nn.ReLU]


def test_a_norm_of_rows_before_a_pool_of_one_sample(rng):
    x = rng.standard_normal((4, 6), np.float32)
    tuned, plain = (
        mg.flatten(everything(nn.Sequential(nn.BatchNorm1d(6), nn.ReLU(), nn.MaxPool1d(2)), x, backend))
        for backend in ("cpu", "numpy")
    )
    assert tuned["y"].shape == (4, 3)
    for name, expected in plain.items():
        np.testing.assert_allclose(tuned[name], expected, atol=1e-5, err_msg=name)
