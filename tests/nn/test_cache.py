"""Generating behind a key-value cache gives what one pass over the whole sequence gives."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.errors import ConfigError, ShapeError, StateError

IDS = np.random.default_rng(1).integers(0, 11, (2, 7))
X, MEMORY = np.random.default_rng(2).standard_normal((2, 2, 7, 8))
PIECES = [slice(0, 3), slice(3, 4), slice(4, 6), slice(6, 7)]


def block(**settings):
    return nn.TransformerEncoderLayer(8, 2, 12, causal=True, **settings)


def gpt(*middle):
    return nn.Sequential(nn.Embedding(11, 8), *middle, nn.LayerNorm(8), nn.Linear(8, 11))


def taped():
    class Taped(nn.Taped):
        def __init__(self):
            self.positions, self.block = nn.LearnedPositions(7, 8), block()

        def call(self, x):
            return np.tanh(self.block(self.positions(x))) + x

    return Taped()


def assert_close(got, expected):
    np.testing.assert_allclose(mg.to_numpy(got), mg.to_numpy(expected), atol=1e-5)


MODELS = {
    "learned": lambda: gpt(nn.LearnedPositions(7, 8), block(), block(norm_first=True)),
    "sinusoidal": lambda: gpt(nn.SinusoidalPositions(8), nn.Residual(nn.MultiheadAttention(8, 2, causal=True))),
    "rotary": lambda: gpt(block(rotary=True), nn.Frozen(block(rotary=True))),
    "one block twice": lambda: gpt(*[block()] * 2),
    "taped": lambda: gpt(taped()),
}


@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
def test_pieces_equal_the_whole(backend, build):
    model, cache = build(), nn.KVCache()
    whole = model(IDS)
    for piece in PIECES:
        y, cache = cache.extend(model, IDS[:, piece])
        assert_close(y, whole[:, piece])
    assert cache.length == 7


def test_decoders_with_a_memory_and_padding_on_the_left(backend):
    model = nn.Sequential(*[nn.TransformerDecoderLayer(8, 2, 12, causal=True, rotary=True) for _ in range(2)])
    padding, memory, cache = np.arange(7) < np.array([[0], [2]]), mg.asarray(MEMORY, np.float32), nn.KVCache()
    whole = model((X, memory, nn.Mask(padding)))[0]
    for piece in PIECES:
        (y, _, _), cache = cache.extend(model, (X[:, piece], memory, nn.Mask(padding[:, : piece.stop])))
        assert_close(y, whole[:, piece])


def test_cross_attention_projects_a_memory_once_and_a_new_one_afresh(backend):
    layer, memory = nn.MultiheadAttention(8, 2, rotary=True), mg.asarray(MEMORY, np.float32)
    _, first = nn.KVCache().extend(layer, (X[:, :3], memory, memory))
    y, second = first.extend(layer, (X[:, 3:], memory, memory))
    assert second._entries[0].keys is first._entries[0].keys
    assert_close(y, layer((X, memory, memory))[:, 3:])
    assert_close(first.extend(layer, (X[:, 3:], -memory, memory))[0], layer((X, -memory, memory))[:, 3:])


def test_causal_attention_with_separate_keys_and_values(backend):
    layer, cache = nn.MultiheadAttention(8, 2, vdim=3, causal=True, rotary=True), nn.KVCache()
    inputs = X, MEMORY, X[..., :3]
    for piece in PIECES:
        y, cache = cache.extend(layer, tuple(x[:, piece] for x in inputs))
        assert_close(y, layer(inputs)[:, piece])


def test_one_prompt_can_be_continued_in_several_ways(backend):
    model = MODELS["learned"]()
    before, (_, prompt) = model(IDS), nn.KVCache().extend(model, IDS[:, :4])
    for ending in (IDS[:, 4:], IDS[:, :2]):
        assert_close(prompt.extend(model, ending)[0], model(np.hstack([IDS[:, :4], ending]))[:, 4:])
    assert prompt.length == 4
    assert_close(model(IDS), before)


def test_misuse_is_refused_and_leaves_nothing_behind():
    model = MODELS["learned"]()
    before, (_, cache) = model(IDS), nn.KVCache().extend(model, IDS[:, :4])
    with pytest.raises(ConfigError, match="causal=True"):
        nn.KVCache().extend(gpt(nn.TransformerEncoderLayer(8, 2, 4)), IDS)
    with pytest.raises(ConfigError, match=r"LSTM.*state"):
        nn.KVCache().extend(gpt(nn.LSTM(8, 8)), IDS)
    for other in (MODELS["learned"](), model[:3], gpt(model[1:4], block())):
        with pytest.raises(StateError, match="another model"):
            cache.extend(other, IDS[:, :1])
    with pytest.raises(ShapeError, match="cached 2 sequences, but got 1"):
        cache.extend(model, IDS[:1, :1])
    with pytest.raises(ShapeError, match="cache holds 4"):
        cache.extend(model, IDS[:, :4])
    with pytest.raises(ShapeError, match=r"x\[:, None\]"):
        cache.extend(model, IDS[:, 0])
    assert_close(model(IDS), before)
