"""Generating behind a key-value cache gives what one pass over the whole sequence gives."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.autodiff import functional as F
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


class Own(nn.Taped):
    """Attention of a user's own: `mix(q, k, v)` with four heads of queries and two of keys."""

    def __init__(self, mix):
        self.mix, self.qkv, self.rotary = mix, nn.Linear(8, 16), nn.RotaryPositions(2)

    def call(self, x):
        heads = self.qkv(x).reshape(*x.shape[:2], 8, 2).swapaxes(1, 2)
        y = self.mix(self.rotary(heads[:, :4]), self.rotary(heads[:, 4:6]), heads[:, 6:])
        return y.swapaxes(1, 2).reshape(x.shape)


def by_hand(q, k, v):
    k, v = (np.repeat(x, 2, 1) for x in F.with_past(k, v))
    later = mg.xp(q).arange(k.shape[2]) > F.positions(q, 2)[:, None]
    return F.softmax(np.where(later, -np.inf, q @ k.swapaxes(2, 3))) @ v


def masked(q, k, v):
    places = F.positions(q, 2)
    return F.attention(q, k, v, mg.xp(q).arange(int(places[-1]) + 1) > places[:, None])


MIXES = {
    "causal": lambda q, k, v: F.attention(q, k, v, causal=True),
    "masked": masked,
    "by hand": by_hand,
    "both": lambda q, k, v: F.attention(q, *F.with_past(k, v), causal=True),
}


@pytest.mark.parametrize("mix", MIXES.values(), ids=MIXES)
def test_attention_of_ones_own_sees_the_past(backend, mix):
    model, cache = gpt(Own(mix), block(num_kv_heads=1, rotary=True), Own(mix)), nn.KVCache()
    for piece in PIECES:
        y, cache = cache.extend(model, IDS[:, piece])
        assert_close(y, model(IDS)[:, piece])


class Formula(nn.Taped):
    def __init__(self, function):
        self.function = function

    def call(self, x):
        return self.function(x)


def along_time(*layers):
    return nn.Sequential(Formula(lambda x: x.swapaxes(1, 2)), *layers, Formula(lambda x: x.swapaxes(1, 2)))


ACROSS_TIME = {
    "convolution": lambda: along_time(nn.ZeroPad1d((2, 0)), nn.Conv1d(8, 8, 3)),
    "far convolution": lambda: along_time(nn.ZeroPad1d((9, 0)), nn.Conv1d(8, 8, 2, dilation=9)),
    "running sum": lambda: Formula(lambda x: np.cumsum(x, 1)),
    "own positions": lambda: Formula(lambda x: x * np.cos(np.arange(x.shape[1]))[:, None]),
    "softmax": lambda: nn.Softmax(1),
    "not causal": lambda: Own(F.attention),
}


@pytest.mark.parametrize("build", ACROSS_TIME.values(), ids=ACROSS_TIME)
@pytest.mark.parametrize("padded", [False, True])
def test_what_else_works_across_time_is_refused(build, padded):
    inner, cache, ids = gpt(build()), nn.KVCache(), np.tile(IDS, 3)
    model = Formula(lambda pair: inner(pair[0])) if padded else inner
    with pytest.raises(ConfigError, match="across time"):
        for t in range(16):
            x = (ids[:, t : t + 1], nn.Mask(ids[:, : t + 1] == 0)) if padded else ids[:, t : t + 1]
            cache = cache.extend(model, x)[1]


def test_a_token_copies_no_past_and_changes_no_other_cache(backend):
    model = MODELS["rotary"]()
    prompt = nn.KVCache().extend(model, IDS[:, :4])[1]
    first = prompt.extend(model, IDS[:, 4:5])[1]
    second = prompt.extend(model, IDS[:, :1])[1]
    assert first._entries[0].buffer is prompt._entries[0].buffer is not second._entries[0].buffer
    assert_close(first.extend(model, IDS[:, 5:])[0], model(IDS)[:, 5:])

    buffers, ids = set(), np.tile(IDS, 20)
    for t in range(4, 140):
        y, prompt = prompt.extend(model, ids[:, t : t + 1])
        buffers.add(prompt._entries[0].buffer)
    assert len(buffers) <= 6
    assert_close(y, model(ids)[:, -1:])


@pytest.mark.parametrize("name", ["learned", "taped"])
def test_cropping_and_reordering(backend, name):
    model = MODELS[name]()
    cache = nn.KVCache().extend(model, IDS[:, :5])[1]
    other = np.hstack([IDS[:, :2], IDS[:, 4:]])
    assert_close(cache.crop(2).extend(model, other[:, 2:])[0], model(other)[:, 2:])
    assert_close(cache.crop(0).extend(model, IDS[:1])[0], model(IDS[:1]))
    rows = [1, 1, 0]
    assert_close(cache.reorder(rows).extend(model, IDS[rows, 5:])[0], model(IDS[rows])[:, 5:])
    assert_close(cache.extend(model, IDS[:, 5:])[0], model(IDS)[:, 5:])
    for wrong in (
        lambda: cache.crop(6),
        lambda: cache.crop(-1),
        lambda: cache.reorder([2]),
        lambda: cache.reorder(0.5),
    ):
        with pytest.raises(ConfigError):
            wrong()


@pytest.mark.parametrize("positions", [lambda: nn.LearnedPositions(7, 8), lambda: nn.SinusoidalPositions(8)])
def test_padded_rows_with_their_positions_equal_the_rows_alone(backend, positions):
    class Padded(nn.Taped):
        def __init__(self):
            self.positions, self.block = positions(), block(rotary=True)

        def call(self, inputs):
            x, mask = inputs
            return self.block((self.positions((x, mask.positions)), mask))[0]

    real = np.array([[1, 1, 1, 1, 1, 1, 1], [0, 0, 1, 0, 1, 1, 1]], bool)
    model, cache, places = Padded(), nn.KVCache(), np.maximum(real.cumsum(1) - 1, 0)
    pieces = []
    for piece in PIECES:
        y, cache = cache.extend(model, (X[:, piece], nn.Mask(~real[:, : piece.stop], positions=places[:, piece])))
        pieces.append(mg.to_numpy(y))
    assert_close(np.hstack(pieces)[1:, real[1]], model((X[1:, real[1]], nn.Mask())))
