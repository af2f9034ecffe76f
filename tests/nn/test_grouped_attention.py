"""Heads of queries that share their keys give what they would with a copy each."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.autodiff import functional as F
from minigrad.errors import ConfigError, LabelError, ShapeError


@pytest.mark.parametrize("queries", [1, 4])
@pytest.mark.parametrize("mask_shape", [None, (2, 1, 1, 5), (6, 1, 5), (5,)])
def test_it_equals_repeated_keys(backend, rng, queries, mask_shape):
    q, k, v = (mg.asarray(rng.standard_normal((2, *shape, 3), np.float32)) for shape in [(6, queries), (2, 5), (2, 5)])
    mask = mask_shape and mg.asarray(rng.standard_normal(mask_shape, np.float32))

    def grouped(q, k, v):
        return F.attention(q, k, v, mask, causal=True)

    def repeated(q, k, v):
        return grouped(q, np.repeat(k, 3, 1), np.repeat(v, 3, 1))

    ours, theirs = (
        (f(q, k, v), *mg.grad(lambda *x, f=f: np.sin(f(*x)).sum(), (0, 1, 2))(q, k, v)) for f in (grouped, repeated)
    )
    for got, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mg.to_numpy(got), mg.to_numpy(expected), atol=1e-5)


@pytest.mark.peers
def test_the_layer_equals_pytorch(rng):
    torch = pytest.importorskip("torch")
    layer, x = nn.MultiheadAttention(12, 6, bias=False, causal=True, num_kv_heads=2), rng.standard_normal((2, 5, 12))
    heads = torch.tensor(x @ layer.in_proj_weight.data.T).unflatten(2, (10, 2)).transpose(1, 2).split([6, 2, 2], 1)
    y = torch.nn.functional.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)
    np.testing.assert_allclose(layer(x), layer.out_proj(y.transpose(1, 2).flatten(2).numpy()), atol=1e-5)


def test_impossible_heads_and_positions_are_refused():
    x = np.ones((2, 3, 4))
    with pytest.raises(ConfigError, match="num_kv_heads, 3, to divide"):
        nn.MultiheadAttention(8, 4, num_kv_heads=3)
    with pytest.raises(ShapeError, match="divisor"):
        F.attention(np.ones((1, 3, 2, 2)), np.ones((1, 2, 2, 2)), np.ones((1, 2, 2, 2)))
    with pytest.raises(ShapeError, match="one position for each token"):
        nn.RotaryPositions(4)((x, np.arange(2)))
    with pytest.raises(LabelError, match="no such position"):
        nn.LearnedPositions(5, 4)((x, np.array([-1, 0, 1])))
