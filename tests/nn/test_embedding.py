import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.errors import ConfigError, InputTypeError, LabelError


def weight_gradient(layer, ids, dy):
    dx, grads = layer.backprop(layer.traced_forward(ids)[1], dy)
    assert dx is None
    return mg.to_numpy(grads["weight"]).ravel().tolist()


def test_repeated_ids_add_up(backend):
    layer = nn.Embedding(3, 1)
    assert weight_gradient(layer, [1, 1, 1, 2], [[1], [2], [3], [4]]) == [0, 6, 4]
    for _ in range(5):
        assert weight_gradient(layer, np.ones(10_000, int), np.ones((10_000, 1))) == [0, 10_000, 0]


def test_the_padding_row_starts_at_zero_and_stays(backend, rng):
    layer = nn.Embedding(3, 1, padding_idx=-1)
    layer.rand_params(rng)
    assert (mg.to_numpy(layer([0, 1, 2])).ravel() == 0).tolist() == [False, False, True]
    assert weight_gradient(layer, [2, 0, 2], np.ones((3, 1))) == [1, 0, 0]


@pytest.mark.parametrize("ids", [np.uint8([[4, 0]]), np.arange(5)[::-2], np.int64(3), np.zeros((0, 2), int)])
def test_ids_of_any_shape_and_integer_kind(backend, ids):
    layer = nn.Embedding(5, 3)
    y, trace = layer.traced_forward(ids)
    np.testing.assert_array_equal(mg.to_numpy(y), layer.state_dict()["weight"][ids])
    assert float(layer.backprop(trace, np.ones(y.shape))[1]["weight"].sum()) == 3 * ids.size


@pytest.mark.parametrize("bad", [-1, 5, -100])
def test_an_id_out_of_range_names_itself_and_the_layer(backend, bad):
    with pytest.raises(LabelError, match=f"'tokens'.* {bad} is out of range.* 0 to 4"):
        nn.Sequential(tokens=nn.Embedding(5, 3))(np.array([[0, bad]]))


def test_floats_and_impossible_settings_are_refused():
    with pytest.raises(InputTypeError, match="integer ids"):
        nn.Embedding(5, 3)(np.ones(2))
    for padding_idx in (5, -6):
        with pytest.raises(ConfigError, match="padding_idx"):
            nn.Embedding(5, 3, padding_idx)
