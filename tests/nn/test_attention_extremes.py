"""Attention's gradients where the scores are so large that their logsumexp is rounded."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.autodiff import functional as F
from minigrad.backend.arrays import asarray, to_numpy


@pytest.mark.parametrize("blocked", [-1e4, -1e9, np.finfo(np.float32).min, 1e9])
def test_keys_that_are_all_masked_share_the_gradient(backend, blocked):
    q, k, v = (asarray(np.zeros((1, 1, length, 4), np.float32)) for length in (1, 8, 8))
    mask = asarray(np.full((1, 8), blocked, np.float32))
    dv = mg.grad(lambda v: F.attention(q, k, v, mask).sum())(v)
    np.testing.assert_allclose(to_numpy(dv), 1 / 8, rtol=1e-5)


def test_huge_tied_scores_without_a_mask_share_it_too(backend):
    q = asarray(np.full((1, 1, 4, 4), 2.0**15, np.float32))
    dv = mg.grad(lambda v: F.attention(q, q, v, causal=True)[0, 0, 3].sum())(q / 2**15)
    np.testing.assert_allclose(to_numpy(dv), 1 / 4, rtol=1e-5)


def test_a_padded_query_among_ordinary_ones_gets_the_gradients_of_a_plain_softmax(backend, rng):
    q, k, v, dy = (asarray(rng.normal(size=(2, 2, 37, 4)).astype(np.float32)) for _ in range(4))
    mask = np.zeros((37, 37), np.float32)
    mask[:, 30:] = mask[33:] = -1e9
    mask = asarray(mask)
    got = mg.vjp(lambda q, k, v: F.attention(q, k, v, mask), q, k, v)[1](dy)
    expected = mg.vjp(lambda q, k, v: F.softmax(q @ k.mT / 2 + mask) @ v, q, k, v)[1](dy)
    for ours, theirs in zip(got, expected, strict=True):
        np.testing.assert_allclose(to_numpy(ours), to_numpy(theirs), atol=2e-5)


def test_the_layer_passes_back_the_mean_over_masked_keys(backend, rng):
    layer, x = nn.MultiheadAttention(4, 1), asarray(rng.normal(size=(1, 8, 4)).astype(np.float32))
    y, trace = layer.traced_forward((x, nn.Mask(attn_mask=np.full((8, 8), -1e9, np.float32))))
    grads = mg.flatten(layer.backprop(trace, np.ones_like(y))[1])
    # Each query's weights sum to 1, so the values' bias reaches all 8 outputs whole.
    expected = 8 * to_numpy(layer.out_proj.weight.data).sum(0)
    np.testing.assert_allclose(to_numpy(grads["in_proj_bias"])[8:], expected, atol=1e-4)
