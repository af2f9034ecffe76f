"""Everything that the tape knows gives NumPy's result, and the gradient that finite differences give."""

import numpy as np
import pytest

import minigrad as mg
from tests.autodiff.expressions import EXPORTABLE, UNEXPORTABLE, build

pytestmark = pytest.mark.parametrize("source", EXPORTABLE + UNEXPORTABLE)


def test_value_and_gradient_in_float64(source, rng):
    f, draw = build(source)
    args = draw(rng, 2, np.float64)
    for arg in args:
        arg.flags.writeable = False
    y, pull_back = mg.vjp(f, *args)
    np.testing.assert_allclose(y, f(*args), rtol=1e-11, atol=1e-12, strict=True)

    dy, h = rng.standard_normal(y.shape), 1e-6
    for i, gradient in enumerate(pull_back(dy)):
        direction = rng.standard_normal(args[i].shape)
        ahead, behind = (f(*args[:i], args[i] + step * direction, *args[i + 1 :]) for step in (h, -h))
        assert gradient.shape == args[i].shape
        assert (gradient * direction).sum() == pytest.approx(((ahead - behind) * dy).sum() / (2 * h), 1e-6, 1e-7)


def test_float32_follows_float64(source, rng, backend):
    f, draw = build(source)
    args = draw(rng, 2, np.float32)
    y, pull_back = mg.vjp(f, *map(mg.asarray, args))
    exact, pull_back_exact = mg.vjp(f, *(arg.astype(np.float64) for arg in args))
    assert y.dtype == f(*args).dtype
    np.testing.assert_allclose(mg.to_numpy(y), exact, rtol=1e-3, atol=1e-4)
    dy = rng.standard_normal(y.shape)
    for gradient, expected in zip(pull_back(dy), pull_back_exact(dy), strict=True):
        assert gradient.dtype == np.float32
        np.testing.assert_allclose(mg.to_numpy(gradient), expected, rtol=1e-3, atol=1e-3)
