"""Each kernel against its reference op, at sizes that are no multiple of a warp."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.backend.kernels import kernels
from minigrad.ops.op import OPS
from tests.kernels.cuda.comparing import assert_same, check, family, floats, reference

pytestmark = pytest.mark.usefixtures("gpu")

ACTIVATIONS = ["relu", "sigmoid", "tanh", "gelu", "gelu_tanh", "silu"]
EXTREMES = np.array([-1e30, -1000, -90, -20, -0.0, 20, 90, 1000, 1e30, np.nan], np.float32)
ROWS = [(1, 1), (11, 5), (3, 7, 33), (2, 1027)]  # the last takes a block for each row
KEY = 0xFEDCBA98_FFFFFF80  # the low half wraps within the array


def test_every_kernel_replaces_an_op():
    assert kernels("cuda").keys() <= OPS.keys()


@pytest.mark.parametrize("name", [*ACTIVATIONS, "erf"])
def test_activation(name, rng):
    for x in (3 * floats(rng, 37, 9).T, floats(rng), floats(rng, 1)):
        check(name, x)
    for extreme in EXTREMES:
        check(name, np.array([extreme, 1], np.float32))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_backward(name, rng):
    for x in (3 * floats(rng, 37, 9), EXTREMES):
        kept = reference(name, x) if name in ("relu", "sigmoid", "tanh") else x
        check(f"{name}_backward", floats(rng, *x.shape), kept)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_bias_and_activation(name, rng):
    check("linear_activation", floats(rng, 3, 5, 7), floats(rng, 19, 7), floats(rng, 19), name)
    check("linear_activation", floats(rng, 7), floats(rng, 1, 7), None, name)


@pytest.mark.parametrize("p", [0.0, 0.3, 1.0])
def test_dropout_draws_the_masks_of_the_host(p, rng):
    x = floats(rng, 41, 7).T
    np.testing.assert_array_equal(check("dropout", x, p, KEY), reference("dropout", x, p, KEY))


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize(("shape", "axis"), [*((shape, -1) for shape in ROWS), ((3, 35, 2), 1), ((5, 2, 3), 0)])
def test_softmax(name, shape, axis, rng):
    y = check(name, 4 * floats(rng, *shape), axis)
    check(f"{name}_backward", floats(rng, *shape), y, axis)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_at_the_extremes(name):
    check(name, np.array([[0, -np.inf], [1000, 0], [np.nan, 1], [-np.inf, -np.inf], [-1000, -1000]], np.float32), -1)


@pytest.mark.parametrize("shape", [(1, 1), (11, 10), (3, 1027)])
@pytest.mark.parametrize("scale", [0.25, np.array(0.25, np.float32), np.array(0.25)])
def test_cross_entropy(shape, scale, rng):
    labels = rng.integers(shape[1], size=shape[0])
    labels[1::3] = -100
    check("softmax_cross_entropy", 4 * floats(rng, *shape), labels, -100, scale)


@pytest.mark.parametrize(("rows", "kept"), [(1, 1), (300, 299), (5, 0)])
def test_mean_cross_entropy(rows, kept, rng):
    labels = np.where(np.arange(rows) < kept, rng.integers(7, size=rows), -100)
    check("counted_cross_entropy", floats(rng, rows, 7), labels, -100, np.array(kept))


def test_cross_entropy_at_the_extremes():
    logits = np.array([[1000, 0], [-1000, -1000], [0, -np.inf], [np.nan, 0]], np.float32)
    losses, _ = check("softmax_cross_entropy", logits, np.array([1, 0, 0, 7]), 7, 0.5)
    assert losses[:2].mean() == pytest.approx(500.3466)


def test_labels_and_ids_out_of_range_touch_no_memory(rng, monkeypatch):
    x, bad = mg.asarray(floats(rng, 3, 5)), mg.asarray([5, -1, 2**40])
    assert not any(mg.to_numpy(result).any() for result in kernels("cuda")["softmax_cross_entropy"](x, bad, -100, 1.0))
    for ballots in (2**24, 0):
        monkeypatch.setattr(family("embedding"), "MOST_BALLOTS", ballots)
        assert not mg.to_numpy(kernels("cuda")["embedding_backward"](x, bad, 5)).any()


@pytest.mark.parametrize("shape", [*ROWS, (5,), (1100, 3)])
@pytest.mark.parametrize("affine", [True, False])
def test_row_norms(shape, affine, rng):
    x, dy = 2 + floats(rng, *shape), floats(rng, *shape)
    weight, bias = (floats(rng, shape[-1]), floats(rng, shape[-1])) if affine else (None, None)
    _, mean, inverse_std = check("layer_norm", x, weight, bias, 1e-2)
    check("layer_norm_backward", dy, x, mean, inverse_std, weight)
    _, inverse_rms = check("rms_norm", x, weight, 1.0)
    check("rms_norm_backward", dy, x, inverse_rms, weight)


@pytest.mark.parametrize("shape", [(2, 1), (19, 35), (1030, 3), (5, 3, 7, 3), (3, 2, 11001)])
@pytest.mark.parametrize("affine", [True, False])
def test_batch_norm(shape, affine, rng):
    x, dy = 2 + floats(rng, *shape), floats(rng, *shape)
    weight, bias = (floats(rng, shape[1]), floats(rng, shape[1])) if affine else (None, None)
    check("channel_sum", dy)
    mean, variance = check("channel_moments", x)
    inverse_std = (variance + 1) ** -0.5
    check("batch_norm", x, mean, inverse_std, weight, bias)
    check("batch_norm_relu", x, mean, inverse_std, weight, bias)
    check("batch_norm_backward", dy, x, mean, inverse_std, weight, affine)


def test_statistics_far_from_zero():
    x = np.array([[10000, 10001, 10002, 10003] * 75, [1234.567] * 300], np.float32)
    mean, variance = check("channel_moments", x.T)
    assert (mean.tolist(), variance[1]) == ([10001.5, x[1, 0]], 0)
    assert not check("layer_norm", x, None, None, 1e-5)[0][1].any()


GEOMETRIES = [
    ((11,), (3,), (2,), ((1, 2),), (2,)),
    ((7, 5), (3, 3), (1, 1), ((1, 1), (1, 1)), (1, 1)),
    ((9, 8), (2, 3), (3, 2), ((0, 1), (2, 0)), (2, 1)),
    ((6, 7), (2, 2), (2, 2), ((0, 0), (0, 0)), (1, 1)),
    ((2, 3), (1, 1), (1, 2), ((2, 0), (0, 0)), (1, 1)),  # some windows see only padding
    ((4, 5, 3), (2, 3, 2), (2, 1, 1), ((1, 0), (1, 1), (0, 1)), (1, 2, 1)),
]


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_pooling(geometry, rng):
    plane, *window = geometry
    x = rng.choice(np.array([-np.inf, -2, -1, -1, 3, np.nan], np.float32), (2, 3, *plane))  # ties in most windows
    y, winner = check("max_pool", x, *window)
    dy = floats(rng, *y.shape)
    check("max_pool_backward", dy, winner, x.shape, *window)
    check("sum_pool", floats(rng, *x.shape), *window)
    check("sum_pool_backward", dy, x.shape, *window)


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize(("groups", "in_parts"), [(1, False), (2, False), (1, True)])
def test_convolution(geometry, groups, in_parts, rng, monkeypatch):
    if in_parts:
        monkeypatch.setattr(family("conv"), "COLUMNS_AT_ONCE", 200)
    plane, kernel, *rest = geometry
    x, weight = floats(rng, 3, 4, *plane), floats(rng, 6, 4 // groups, *kernel)
    y = check("conv", x, weight, floats(rng, 6) if groups == 1 else None, *rest, groups)
    dy = floats(rng, *y.shape)
    check("conv_backward_input", dy, weight, x.shape, *rest, groups)
    check("conv_backward_weight", dy, x, weight.shape, *rest, groups)


@pytest.mark.parametrize("ballots", [2**24, 0], ids=["in order", "atomic"])
def test_embedding_backward(ballots, rng, monkeypatch):
    monkeypatch.setattr(family("embedding"), "MOST_BALLOTS", ballots)
    check("embedding_backward", floats(rng, 5, 15, 37), rng.integers(6, size=(15, 5)).T, 7)
    repeated = check("embedding_backward", np.ones((10_000, 1), np.float32), np.ones(10_000, np.int64), 3)
    assert repeated.tolist() == [[0], [10_000], [0]]


@pytest.mark.parametrize(
    ("queries", "keys", "mask_shape", "causal", "p"),
    [
        (5, 5, None, False, 0.0),
        (7, 35, None, True, 0.3),
        (6, 4, None, True, 0.0),  # the first two queries see nothing
        (43, 43, None, True, 0.2),
        (45, 11, None, True, 0.0),  # whole blocks see nothing
        (3, 9, (3, 1, 1, 9), False, 0.0),
        (3, 9, (1, 1, 3, 1), True, 0.5),
        (3, 9, (3, 2, 3, 9), False, 0.0),
        (1, 1027, (1, 2, 1, 1027), False, 0.1),
    ],
)
def test_attention(queries, keys, mask_shape, causal, p, rng):
    q, k, v = (floats(rng, 3, length, 2, size).swapaxes(1, 2) for length, size in [(queries, 5), (keys, 5), (keys, 3)])
    mask = mask_shape and np.where(rng.random(mask_shape) < 0.4, -np.inf, floats(rng, *mask_shape))
    settings = mask, causal, 0.4, p, KEY
    y, logsumexp = check("attention", q, k, v, *settings)
    check("attention_backward", floats(rng, *y.shape), q, k, v, y, logsumexp, *settings)


def test_attention_with_wide_heads_in_any_order(rng):
    q, k, v = floats(rng, 70, 9, 2, 1).T, floats(rng, 1, 2, 34, 70), floats(rng, 2, 33, 1, 34).transpose(2, 0, 3, 1)
    mask = np.where(np.arange(34) < 32, -np.inf, floats(rng, 1, 1, 9, 34))  # the first tile of keys is hidden
    settings = mask, False, 0.1, 0.0, 0
    y, logsumexp = check("attention", q, k, v, *settings)
    check("attention_backward", floats(rng, *y.shape[::-1]).T, q, k, v, y, logsumexp, *settings)


def test_attention_under_a_huge_mask_weighs_the_keys_alike(rng):
    q, k, v, dy = (floats(rng, 1, 1, 4, 3) for _ in range(4))
    settings = np.full((1, 1, 1, 4), -1e9, np.float32), False, 0.5, 0.0, 0
    y, logsumexp = reference("attention", q, k, v, *settings)
    wanted = reference("attention_backward", dy, q, k, v, y, logsumexp, *settings)
    dy, q, k, v, mask = map(mg.asarray, (dy, q, k, v, settings[0]))
    got = kernels("cuda")["attention"](q, k, v, mask, *settings[1:])
    assert_same(got, (y, logsumexp), 1e-5)
    assert_same(kernels("cuda")["attention_backward"](dy, q, k, v, *got, mask, *settings[1:]), wanted, 1e-5)


def test_attention_makes_no_array_of_scores(rng, emulated):
    x = mg.asarray(floats(rng, 1, 1, 100, 2))
    emulated.memory, settings = 3 * x.nbytes, (None, True, 1.0, 0.0, 0)
    kernels("cuda")["attention_backward"](x, x, x, x, *kernels("cuda")["attention"](x, x, x, *settings), *settings)
    assert emulated.launches == 3


def test_merge_qkv(rng):
    table, settings = kernels("cuda"), (None, False, 1.0, 0.0, 0)
    dy, *qkv = (mg.asarray(floats(rng, 2, 3, 7, 5)) for _ in range(4))
    dq, dk, dv = table["attention_backward"](dy, *qkv, *table["attention"](*qkv, *settings), *settings)
    assert_same(table["merge_qkv"](dq, dk, dv), reference("merge_qkv", *map(mg.to_numpy, (dq, dk, dv))), 0)
    for others in [(dk, dq, dv), (dq, dk.copy(), dv), (dq, dk, dv[::-1]), (dq[:1], dk[:1], dv[:1]), qkv]:
        assert table["merge_qkv"](*others) is NotImplemented


@pytest.mark.parametrize(
    ("cell", "gates", "settings"), [("lstm", 4, ()), ("gru", 3, ()), ("rnn", 1, ("tanh",)), ("rnn", 1, ("relu",))]
)
@pytest.mark.parametrize(("hidden", "time"), [(1, 1), (5, 4), (35, 3)])
@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("most_weights", [2**18, 0], ids=["one launch", "step by step"])
def test_recurrent(cell, gates, settings, hidden, time, ragged, most_weights, rng, monkeypatch):
    monkeypatch.setattr(family("recurrent"), "MOST_WEIGHTS", most_weights)
    x, states = floats(rng, 3, time, 6), [floats(rng, hidden, 3).T for _ in range(2 if cell == "lstm" else 1)]
    weights = floats(rng, gates * hidden, 6) / 2, floats(rng, gates * hidden, hidden) / 3
    biases = (None, None) if ragged else (floats(rng, gates * hidden), floats(rng, gates * hidden))
    lengths = np.array([time - 1, time, 0]) if ragged else None
    outputs, *rest = check(cell, x, *states, *weights, *biases, lengths, *settings)
    upstream, kept = (floats(rng, *result.shape) for result in (outputs, *states)), rest[len(states) :]
    check(f"{cell}_backward", *upstream, x, *states, outputs, *kept, *weights, lengths, *settings, not ragged)


SHAPES = [(3, 5), (0,), (), (1025,), (33, 65), (1,), (2, 0)]
RATES = [0.1, 0.1, 0.2, 0.0, 0.03, 0.5, 0.1]
STEPS = [1, 1, 2, 7, 1000, 1, 3]


def arrays(rng, wanted=True, positive=False):
    return [np.asarray(floats(rng, *shape) ** (2 if positive else 1)) for shape in SHAPES] if wanted else None


@pytest.mark.parametrize("settings", [(0.0, 0.0, 0.0, False), (0.9, 0.2, 0.1, False), (0.9, 0.0, 0.0, True)])
def test_sgd(settings, rng):
    check("sgd_step", arrays(rng), arrays(rng), arrays(rng, settings[0]), RATES, STEPS, *settings)


@pytest.mark.parametrize("decay", [(0.0, False), (0.1, False), (0.1, True)])
def test_adam(decay, rng):
    grads = [np.asarray(grad, order="F") for grad in arrays(rng)]
    state = arrays(rng), arrays(rng, positive=True)
    check("adam_step", arrays(rng), grads, *state, RATES, STEPS, 0.9, 0.999, 1e-8, *decay)


@pytest.mark.parametrize(("centered", "momentum"), [(False, 0.0), (True, 0.0), (False, 0.9)])
def test_rmsprop(centered, momentum, rng):
    state = arrays(rng, positive=True), arrays(rng, centered), arrays(rng, momentum)
    check("rmsprop_step", arrays(rng), arrays(rng), *state, RATES, 0.99, 0.1, 0.1, momentum, tolerance=1e-4)


def test_squared_norm(rng):
    check("squared_norm", arrays(rng))
    assert check("squared_norm", [np.full(3, 1e30, np.float32)]) == pytest.approx(3e60)


def test_kernels_loop_over_what_lies_beyond_the_grid(rng, monkeypatch):
    monkeypatch.setattr(family("launcher"), "MOST_BLOCKS", 2)
    check("tanh", floats(rng, 1500))
    check("softmax", floats(rng, 37, 3), -1)
    check("layer_norm", floats(rng, 5, 1025), None, None, 1e-5)
    check("channel_sum", floats(rng, 3100, 2))
    check("rms_norm_backward", floats(rng, 50, 3), floats(rng, 50, 3), floats(rng, 50), None)
    check("lstm", *(floats(rng, *shape) for shape in [(5, 2, 3), (5, 2), (5, 2), (8, 3), (8, 2)]), None, None, None)
    check("gru", *(floats(rng, *shape) for shape in [(5, 2, 3), (5, 2), (6, 3), (6, 2)]), None, None, None)
    q, k, v, dy = (floats(rng, 2, 2, 9, 3) for _ in range(4))
    settings = None, True, 0.5, 0.0, 0
    check("attention_backward", dy, q, k, v, *check("attention", q, k, v, *settings), *settings)


def test_float64_empty_arrays_and_four_spatial_axes_go_to_the_reference():
    table = kernels("cuda")
    for x in (mg.asarray(np.ones((2, 3))), mg.asarray(np.ones((0, 3), np.float32))):
        assert table["relu"](x) is table["softmax"](x, -1) is table["channel_moments"](x) is NotImplemented
    x, ones = mg.asarray(np.ones((1, 1, 2, 2, 2, 2), np.float32)), (1,) * 4
    assert table["sum_pool"](x, ones, ones, ((0, 0),) * 4, ones) is NotImplemented
