"""The initializers that are more than one draw."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.errors import ConfigError


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (4, 2, 3)])
def test_orthogonal_has_every_singular_value_at_its_gain_and_favours_no_sign(rng, shape):
    draws = np.stack([mg.init.orthogonal(2)(rng, shape).reshape(shape[0], -1) for _ in range(400)])
    np.testing.assert_allclose(np.linalg.svd(draws, compute_uv=False), 2)
    assert abs(draws.mean(0)).max() < 0.2


@pytest.mark.peers
def test_truncated_normal_has_pytorchs_distribution(rng):
    torch = pytest.importorskip("torch")
    ours = mg.init.truncated_normal(1, 2, -1, 2)(rng, (100, 400))
    theirs = torch.nn.init.trunc_normal_(torch.empty(40_000), 1, 2, -1, 2, torch.Generator().manual_seed(0)).numpy()
    assert ours.dtype == np.float32 and ours.min() >= -1 and ours.max() <= 2
    np.testing.assert_allclose(*(np.quantile(each, np.linspace(0, 1, 9)) for each in (ours, theirs)), atol=0.04)


@pytest.mark.parametrize("settings", [{"std": 0}, {"a": 2, "b": 1}, {"a": 9, "b": 10}])
def test_a_truncation_that_leaves_nothing_is_refused(settings):
    with pytest.raises(ConfigError, match="truncated_normal needs"):
        mg.init.truncated_normal(**settings)
