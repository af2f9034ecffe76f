"""Attention, masks, positions and transformer blocks."""

import copy
import tracemalloc

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.errors import ConfigError, InputTypeError, ShapeError
from minigrad.ops import attention as ops
from minigrad.ops.random import dropout
from tests.nn.arrays import assert_same, snapshot

X, MEMORY = np.split(np.random.default_rng(1).standard_normal((2, 12, 8)).astype(np.float32), [5], 1)


def assert_close(got, expected):
    np.testing.assert_allclose(mg.to_numpy(got), mg.to_numpy(expected), atol=2e-5, equal_nan=False)


@pytest.mark.parametrize("blocked", [True, -np.inf])
def test_a_query_that_sees_no_key_gives_zero(backend, blocked):
    layer = nn.MultiheadAttention(1, 1, bias=False)
    layer.load_state_dict({"in_proj_weight": [[0], [0], [1]], "out_proj.weight": [[1]]})
    x, mask = np.float32([[[1], [3]]]), np.array([[False, False], [blocked, blocked]])
    y, trace = layer.traced_forward((x, nn.Mask(attn_mask=mask)))
    (dx, _), grads = layer.backprop(trace, np.ones((1, 2, 1)))
    assert_close(y, [[[2], [0]]])
    assert_close(dx, [[[0.5], [0.5]]])
    assert_close(grads["in_proj_weight"], [[0], [0], [2]])


@pytest.mark.parametrize("at_once", [1, 20, 100, 250, 10_000])
def test_blocks_of_any_size_give_plain_attention_with_its_dropout(monkeypatch, rng, at_once):
    q, dy, k, v = *rng.standard_normal((2, 3, 2, 7, 4)), *rng.standard_normal((2, 3, 2, 6, 4))
    settings = mask, _, scale, p, key = rng.standard_normal((3, 1, 1, 6)), True, 0.5, 0.3, 2**64 - 30
    seen = np.exp(q @ k.swapaxes(2, 3) * scale + mask) * np.tri(7, 6, -1)
    weights = dropout(seen / np.maximum(seen.sum(-1, keepdims=True), 1e-300), p, key)
    whole = ops.attention_backward(dy, q, k, v, *ops.attention(q, k, v, *settings), *settings)

    monkeypatch.setattr(ops, "SCORES_AT_ONCE", at_once)
    y, logsumexp = ops.attention(q, k, v, *settings)
    assert_close(y, weights @ v)
    assert np.isposinf(logsumexp[..., 0]).all()
    for got, expected in zip(ops.attention_backward(dy, q, k, v, y, logsumexp, *settings), whole, strict=True):
        assert_close(got, expected)


def test_the_reference_never_holds_all_scores():
    with mg.use_backend("numpy"):
        layer, x = nn.MultiheadAttention(4, 1, causal=True), np.ones((1, 4000, 4), np.float32)
        tracemalloc.start()
        layer.backprop(layer.traced_forward(x)[1], x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 4000 * 4000 * 4 / 8


def test_large_scores_do_not_overflow(backend):
    layer = nn.MultiheadAttention(8, 2)
    y, trace = layer.traced_forward(100 * X)
    got = y, layer.backprop(trace, X)
    with mg.use_backend("numpy"):
        layer = copy.deepcopy(layer).astype(np.float64)
        y, trace = layer.traced_forward(100 * X.astype(np.float64))
        expected = y, layer.backprop(trace, X.astype(np.float64))
    assert all(np.isfinite(array).all() for array in snapshot(expected).values())
    assert_same(got, expected, tolerance=1e-2)  # float32 holds scores of 10⁴ to only three decimals


@pytest.mark.parametrize("rotary", [False, True])
def test_causal_queries_stand_at_the_end_and_see_nothing_later(backend, rotary):
    layer = nn.MultiheadAttention(8, 2, causal=True, rotary=rotary)
    y = layer(X)
    assert_close(layer(X[:, :3]), y[:, :3])
    assert_close(layer((X[:, 3:], X, X)), y[:, 3:])


@pytest.mark.parametrize(("query", "memory"), [(X[:0], MEMORY[:0]), (X[:, :0], MEMORY), (X, MEMORY[:, :0])])
def test_empty_inputs(backend, query, memory):
    layer = nn.MultiheadAttention(8, 2)
    y, trace = layer.traced_forward((query, memory, memory))
    dinputs, _ = layer.backprop(trace, query)
    assert [array.shape for array in (y, *dinputs)] == [query.shape, query.shape, memory.shape, memory.shape]
    assert not any(mg.to_numpy(array).any() for array in (y, *dinputs))


def test_masks_pass_through_a_stack_and_hide_padding(backend):
    model = nn.Sequential(*[nn.TransformerEncoderLayer(8, 2, 12) for _ in range(2)])
    mask = nn.Mask(key_padding_mask=np.arange(5) >= np.array([[5], [3]]))
    y, same = model((X, mask))
    assert same is mask
    assert_close(y[1, :3], model(X[1:, :3])[0])


def test_stacked_decoders_sum_the_gradient_of_their_memory():
    mg.gradcheck(
        nn.Sequential(*[nn.TransformerDecoderLayer(4, 2, 3, 0.0, "gelu") for _ in range(2)]),
        (X[:1, :2, :4], MEMORY[:1, :3, :4]),
    )


def test_dropout_draws_only_in_training(backend):
    dropping, plain = nn.TransformerEncoderLayer(8, 2, 12, 0.5), nn.TransformerEncoderLayer(8, 2, 12, 0.0)
    before = mg.random.get_state()
    assert_close(plain.traced_forward(X)[0], plain(X))
    assert_close(nn.Frozen(dropping).traced_forward(X)[0], dropping(X))
    assert mg.random.get_state() == before
    dropping.traced_forward(X)
    assert mg.random.get_state().draws == before.draws + 4


def test_a_frozen_child_gets_no_gradients(backend):
    block = nn.TransformerEncoderLayer(8, 2, 12, 0.0)
    expected = block.backprop(block.traced_forward(X)[1], X)[0]
    block.self_attn, block.linear1 = nn.Frozen(block.self_attn), nn.Frozen(block.linear1)
    dx, grads = block.backprop(block.traced_forward(X)[1], X)
    assert grads.keys() == {"linear2", "norm1", "norm2"}
    assert_close(dx, expected)


def test_sinusoidal_positions_are_the_papers():
    y = nn.SinusoidalPositions(5)(np.zeros((1, 3, 5), np.float32))
    slow, slowest = 2 / 10000 ** (2 / 5), 2 / 10000 ** (4 / 5)
    assert_close(y[0, 2], [np.sin(2), np.cos(2), np.sin(slow), np.cos(slow), np.sin(slowest)])


def test_rotary_positions_multiply_pairs_by_a_complex_turn():
    turn = np.exp(1j * np.arange(5)[:, None] / 100 ** (np.arange(4) / 4))
    halves = (X[..., :4] + 1j * X[..., 4:]) * turn
    assert_close(nn.RotaryPositions(8, base=100)(X), np.concatenate([halves.real, halves.imag], -1))
    neighbours = (X[..., ::2] + 1j * X[..., 1::2]) * turn
    assert_close(nn.RotaryPositions(8, base=100, interleaved=True)(X), neighbours.view(np.float64))


def test_rotary_attention_knows_distance_but_not_place(backend):
    layer = nn.MultiheadAttention(8, 2, rotary=True)
    shifted, padding = np.concatenate([MEMORY, X], 1), np.tile(np.arange(12) < 7, (2, 1))
    assert_close(layer((shifted, nn.Mask(padding)))[:, 7:], layer(X))
    assert not np.allclose(mg.to_numpy(layer(X[:, ::-1]))[:, ::-1], mg.to_numpy(layer(X)), atol=1e-3)


def attend(*x):
    return nn.MultiheadAttention(8, 2)(x)


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: nn.MultiheadAttention(8, 3), ConfigError, "num_heads, 3, to divide embed_dim, 8"),
        (lambda: nn.TransformerEncoderLayer(8, 3), ConfigError, "divide"),
        (lambda: nn.MultiheadAttention(6, 2, rotary=True), ConfigError, "even"),
        (lambda: nn.MultiheadAttention(8, 2, rotary=nn.RotaryPositions(8)), ConfigError, r"RotaryPositions\(4\)"),
        (lambda: nn.TransformerEncoderLayer(8, 2, activation="swish"), ConfigError, "activation"),
        (lambda: attend(X, X, X, np.zeros((5, 5), bool)), InputTypeError, r"nn.Mask\(attn_mask"),
        (lambda: attend(X, MEMORY), InputTypeError, "query, key, value"),
        (lambda: attend(X, nn.Mask(np.ones((2, 5), int))), InputTypeError, "mask == 0"),
        (lambda: attend(X, nn.Mask(np.zeros((5, 2), bool))), ShapeError, r"key_padding_mask.*\(2, 5\)"),
        (lambda: attend(X, nn.Mask(attn_mask=np.zeros((2, 5, 5), bool))), ShapeError, r"\(2, 2, 5, 5\)"),
        (lambda: attend(X, MEMORY, X), ShapeError, "a value for each key"),
        (lambda: attend(X[..., :6]), ShapeError, "8 features"),
        (lambda: nn.MultiheadAttention(8, 2, kdim=3)(X), InputTypeError, "query, key, value"),
        (lambda: nn.TransformerDecoderLayer(8, 2, 4)(X), InputTypeError, "memory"),
        (lambda: nn.LearnedPositions(4, 8)(X), ShapeError, "at most 4 positions"),
    ],
)
def test_bad_input_is_refused_by_name(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()


def test_a_mask_without_positions_unpacks_as_a_pair():
    padding, blocked = mask = nn.Mask("padding", "blocked")
    assert (padding, blocked, mask.positions) == ("padding", "blocked", None)
    placed = mask._replace(positions=[3, 4])
    assert placed == nn.Mask("padding", "blocked", [3, 4]) == ("padding", "blocked", [3, 4])
    assert placed._replace(attn_mask=None).positions == [3, 4]
    assert repr(nn.Mask(positions=1)) == "Mask(key_padding_mask=None, attn_mask=None, positions=1)"
