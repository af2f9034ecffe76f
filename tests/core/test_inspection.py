"""Watching a model work, layer by layer."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.core.inspection import watch
from tests.nn.arrays import assert_same


@pytest.fixture
def model(backend):
    return nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.LR(nn.Linear(4, 2), 0.5))


def test_every_layer_is_seen_by_itself_and_children_come_first(model):
    calls, x = [], mg.asarray(np.ones((5, 3), np.float32))
    with watch(model, calls.append):
        y = model(x)
    seen = [(call.path, type(call.module).__name__, call.depth) for call in calls]
    assert seen == [("0", "Linear", 1), ("1", "ReLU", 1), ("2", "Linear", 2), ("2", "LR", 1), ("", "Sequential", 0)]
    assert calls[0].args[0] is x
    assert calls[-1].result is y
    assert_same(y, model(x), 1e-6)


def test_the_first_layer_computes_its_dx_when_watched(model):
    calls = []
    with watch(model, calls.append):
        y, trace = model.traced_forward(np.ones((5, 3)))
        grads = model.backprop_params(trace, y)
    (first,) = (call for call in calls if (call.path, call.method) == ("0", "backprop"))
    assert first.result[0].shape == (5, 3)
    assert_same(grads, model.backprop(model.traced_forward(np.ones((5, 3)))[1], y)[1], 1e-6)


def test_watches_nest_and_leave_nothing_behind_even_on_an_error(model):
    outer, inner, attributes = [], [], set(vars(model[0]))
    with pytest.raises(mg.MinigradError, match="Layer '0'"), watch(model, outer.append):
        with watch(model[0], inner.append):
            model(np.ones((5, 3)))
        model(np.ones((5, 3)))
        model(np.ones((5, 7)))
    assert (len(outer), len(inner)) == (10, 1)
    assert set(vars(model[0])) == attributes
