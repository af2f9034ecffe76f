"""Known values of the feed-forward layers, with the faults that other engines shipped. No peer is needed."""

import math

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.nn.batch_norm import BatchTooSmallError
from minigrad.ops.gaussian import erf, erf_backward
from tests.nn.arrays import assert_same, scramble
from tests.nn.feed_forward_cases import ACTIVATIONS

pytestmark = pytest.mark.usefixtures("backend")

NINE = np.arange(1, 10).reshape(1, 1, 3, 3)


def array(values):
    return mg.asarray(values, np.float32)


def run(layer, x):
    """y, and dx for a dy of ones, on the host."""
    y, trace = layer.traced_forward(array(x))
    return mg.to_numpy(y), mg.to_numpy(layer.backprop(trace, array(np.ones(y.shape)))[0])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.mark.parametrize(
    ("build", "formula"),
    [
        (lambda: nn.Bias(4), lambda x, p: x + p["bias"]),
        (lambda: nn.Diag(4), lambda x, p: x * p["weight"]),
        (nn.ScalarScale, lambda x, p: x * p["weight"].item()),
        (lambda: nn.Swish(4), lambda x, p: x * sigmoid(p["beta"] * x)),
        (lambda: nn.RMSDiv(0.1), lambda x, p: x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.1)),
        (lambda: nn.DyT(4), lambda x, p: p["weight"] * np.tanh(p["alpha"] * x) + p["bias"]),
        (lambda: nn.Softmax(0, temperature=2.5), lambda x, p: np.exp(x / 2.5) / np.exp(x / 2.5).sum(0)),
        (nn.Sine, lambda x, p: np.sin(x)),
        (nn.Cosine, lambda x, p: np.cos(x)),
        (
            lambda: nn.Gated(4, 5),
            lambda x, p: (
                sigmoid(x @ p["gate.weight"].T + p["gate.bias"]) * (x @ p["signal.weight"].T + p["signal.bias"])
            ),
        ),
        (
            lambda: nn.SwiGLU(4, 5, bias=False),
            lambda x, p: (z := x @ p["gate.weight"].T) * sigmoid(p["activation.beta"] * z) * (x @ p["signal.weight"].T),
        ),
    ],
)
def test_layers_that_torch_lacks_follow_their_formulas(build, formula, rng):
    layer, x = scramble(build(), rng), rng.standard_normal((2, 3, 4))
    assert_same(layer(array(x)), formula(x, layer.state_dict()), 1e-5)


def test_constant_starts_return_and_are_never_scaled(rng):
    model = scramble(nn.Sequential(nn.Bias(2), nn.Diag(2), nn.ScalarScale(), nn.Swish(2), nn.DyT(2), nn.PReLU()), rng)
    model.rand_params(rng, scale=7)
    starts = [[0, 0], [1, 1], [0.5], [1, 1], [0.5], [1, 1], [0, 0], [0.25]]
    assert [values.tolist() for values in model.state_dict().values()] == starts


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 5e-15), (np.float32, 1e-6)])
def test_erf_is_as_precise_as_its_dtype(dtype, tolerance):
    x = np.concatenate([np.linspace(-7, 7, 5001), np.logspace(-30, 30, 61), [np.inf, -np.inf, np.nan]]).astype(dtype)
    y = mg.to_numpy(erf(mg.asarray(x)))
    assert y.dtype == dtype
    np.testing.assert_allclose(y, [math.erf(value) for value in x], rtol=tolerance)


def test_the_slope_of_erf():
    x = mg.asarray(np.linspace(-3, 3, 13))
    assert_same(erf_backward(x * 0 + 2, x), (erf(x + 1e-6) - erf(x - 1e-6)) / 1e-6, 1e-8)


def test_sigmoid_does_not_overflow():
    y, dx = run(nn.Sigmoid(), [-90, -1000, 0, 1000])
    np.testing.assert_allclose([y, dx], [[0, 0, 0.5, 1], [0, 0, 0.25, 0]], atol=1e-30)


@pytest.mark.parametrize("name", ["GELU", "SiLU", "Mish", "Softplus", "Hardswish", "ReLU"])
def test_smooth_relus_become_relu_far_from_zero(name):
    y, dx = run(getattr(nn, name)(), [-1e30, -1000, 1000, 1e30])
    np.testing.assert_allclose([y, dx], [[0, 0, 1000, 1e30], [0, 0, 1, 1]], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", [*ACTIVATIONS.split(), "PReLU"])
def test_nan_comes_through_an_activation(name):
    assert np.isnan(run(getattr(nn, name)(), [np.nan, 1])[0]).tolist() == [True, False]


@pytest.mark.parametrize("x", [[np.nan, 1], [1, np.nan]])
def test_nan_wins_a_max_pool(x):
    y, dx = run(nn.MaxPool1d(2), [[x]])
    assert np.isnan(y).all()
    assert dx.ravel().tolist() == np.isnan(x).tolist()


def test_softmax_of_extreme_scores():
    assert run(nn.Softmax(), [[0, -np.inf], [1000, 0], [-1000, -1000]])[0].tolist() == [[1, 0], [1, 0], [0.5, 0.5]]
    assert run(nn.LogSoftmax(), [[1000, 0]])[0].tolist() == [[0, -1000]]


def test_the_first_of_tied_maxima_gets_the_gradient():
    assert run(nn.MaxPool2d(2), [[[[1, 2], [2, 2]]]])[1].tolist() == [[[[0, 1], [0, 0]]]]


def test_padding_never_wins_a_max_pool():
    assert run(nn.MaxPool2d(2, 2, 1), -NINE)[0].tolist() == [[[[-1, -2], [-4, -5]]]]
    assert run(nn.MaxPool1d(2, 2, 1), [[[-np.inf] * 3]])[1].tolist() == [[[1, 1, 0]]]


def test_average_pooling_with_dilation_and_uneven_padding():
    layer = nn.AvgPool1d(2, 1, [(1, 0)], count_include_pad=False, dilation=2)
    assert run(layer, [[[1, 2, 4, 8]]])[0].tolist() == [[[2, 2.5, 5]]]


@pytest.mark.parametrize(
    ("padding", "expected"),
    [
        (((0, 1), (1, 0)), [[5, 12, 16], [11, 24, 28], [7, 15, 17]]),
        (((1, 0), (1, 0)), [[1, 3, 5], [5, 12, 16], [11, 24, 28]]),
        ("same", [[12, 16, 9], [24, 28, 15], [15, 17, 9]]),
    ],
)
def test_convolution_with_uneven_padding(padding, expected):
    layer = nn.Conv2d(1, 1, 2, padding=padding, bias=False)
    layer.load_state_dict({"weight": np.ones((1, 1, 2, 2))})
    assert run(layer, NINE)[0].tolist() == [[expected]]


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (nn.ZeroPad1d((2, -1)), [0, 0, 1, 2]),
        (nn.ConstantPad1d((1, 0), -np.inf), [-np.inf, 1, 2, 3]),
        (nn.ReflectionPad1d(2), [3, 2, 1, 2, 3, 2, 1]),
        (nn.ReplicationPad1d((0, 2)), [1, 2, 3, 3, 3]),
        (nn.CircularPad1d((2, 1)), [2, 3, 1, 2, 3, 1]),
        (nn.Upsample(scale_factor=2), [1, 1, 2, 2, 3, 3]),
        (nn.Upsample(scale_factor=2, mode="linear"), [1, 1.25, 1.75, 2.25, 2.75, 3]),
        (nn.Upsample(5, mode="linear", align_corners=True), [1, 1.5, 2, 2.5, 3]),
        (nn.AdaptiveAvgPool1d(2), [1.5, 2.5]),
    ],
    ids=repr,
)
def test_padding_and_resizing(layer, expected):
    assert run(layer, [[[1, 2, 3]]])[0].tolist() == [[expected]]


@pytest.mark.parametrize(
    ("build", "shape"),
    [(lambda: nn.BatchNorm1d(1), (4, 1)), (lambda: nn.LayerNorm(4), (1, 4)), (lambda: nn.GroupNorm(1, 2), (1, 2, 2))],
)
def test_variance_far_from_zero(build, shape):
    y, _ = run(build(), np.arange(10000, 10004).reshape(shape))
    np.testing.assert_allclose(y.ravel(), [-1.3416, -0.4472, 0.4472, 1.3416], atol=1e-3)


def test_batch_norm_tracks_the_sample_variance_and_infers_with_it():
    layer = nn.BatchNorm1d(1, eps=0)
    layer.traced_forward(array([[8], [12]]))
    assert_same(
        layer.state_dict(),
        {"weight": np.ones(1), "bias": np.zeros(1), "running_mean": np.ones(1), "running_var": np.array([1.7])},
        1e-6,
    )
    assert_same(layer(array([[3]])), np.array([[2 / 1.7**0.5]]), 1e-6)


def test_one_value_a_channel_is_refused_and_harms_no_statistic():
    model = nn.Sequential(nn.Identity(), nn.BatchNorm1d(3))
    before = model.state_dict()
    with pytest.raises(BatchTooSmallError, match=r"Layer '1'.*more than one value a channel.*\(1, 3\)"):
        model.traced_forward(array([[1, 2, 3]]))
    assert_same(model.state_dict(), before)
    assert model(array([[1, 2, 3]])).shape == (1, 3)


def test_bytes_are_converted_before_they_can_wrap_around():
    pixels = np.array([[200, 100]], np.uint8)
    for layer, x in [(nn.Linear(2, 1, bias=False), pixels), (nn.Conv1d(1, 1, 2, bias=False), pixels[None])]:
        layer.load_state_dict({"weight": np.ones(layer.weight.shape)})
        assert layer(x).item() == 300
    assert nn.AvgPool1d(2)(pixels[None]).item() == 150


def test_ids_pass_through_reshaping_unconverted():
    model = nn.Sequential(nn.Flatten(), nn.Identity(), nn.Unflatten(1, (9, 1)))
    assert model(NINE).dtype == model(NINE.tolist()).dtype == np.int64


def test_dropout_keeps_the_mean_and_backprop_uses_the_same_mask():
    layer = nn.Dropout(0.25)
    y, dx = run(layer, np.ones((200, 100)))
    np.testing.assert_allclose(np.unique(y), [0, 4 / 3], rtol=1e-6)
    assert y.mean() == pytest.approx(1, abs=0.02)
    assert np.array_equal(y, dx)
    assert not np.array_equal(y, run(layer, np.ones((200, 100)))[0])


def test_dropout_of_nothing_and_of_everything():
    stream = mg.random.get_state()
    assert run(nn.Dropout(0), [1, 2])[0].tolist() == [1, 2]
    assert mg.random.get_state() == stream
    assert run(nn.Dropout(1), [1, 2])[0].tolist() == [0, 0]


def test_dropout2d_drops_whole_channels():
    y, _ = run(nn.Dropout2d(), np.ones((6, 7, 3, 2)))
    assert np.array_equal(y.min((2, 3)), y.max((2, 3)))
    assert np.unique(y).tolist() == [0, 2]
