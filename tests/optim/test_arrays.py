"""An optimizer steps a dict of arrays as it steps a model."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from minigrad.errors import InputTypeError, StateError
from tests.nn.arrays import assert_same


def test_arrays_are_stepped_in_place_as_a_models_are_and_resume(backend):
    model, theirs, ours = nn.Linear(3, 2), optim.AdamW(0.1), optim.AdamW(0.1)
    weight, bias = model.weight.data.T.copy().T, mg.xp(model.bias.data).repeat(model.bias.data, 2)[::2]
    for step in range(4):
        if step == 2:
            record, ours = ours.to_bytes(), optim.AdamW(0.1)
            ours.load_bytes(record)
        theirs.step(model, {"weight": np.cos(model.weight.data), "bias": np.cos(model.bias.data)})
        arrays = {"update": [weight], "a.b": bias}
        ours.step(arrays, {"update": [np.cos(weight)], "a.b": np.cos(bias)})
    assert_same((weight, bias), (model.weight.data, model.bias.data), 1e-6)
    assert list(ours.to_record()["parameters"]) == ["update.0", "a.b"]


@pytest.mark.parametrize(
    ("arrays", "error", "message"),
    [
        ({"w": 1.0}, InputTypeError, "'w' is a float"),
        ({"w": np.arange(2)}, InputTypeError, "'w' holds int"),
        ({"w": np.broadcast_to(1.0, 2)}, InputTypeError, "cannot be written"),
        (dict.fromkeys("wv", np.ones(2)), InputTypeError, "one array"),
        ({"w": np.ones(2), "v": np.ones(2)}, StateError, "differ in 'v'"),
        ([np.ones(2)], InputTypeError, "dict of arrays"),
    ],
)
def test_what_cannot_be_stepped_is_refused(arrays, error, message):
    optimizer = optim.SGD(0.1)
    optimizer.step({"w": np.ones(2)}, {"w": np.ones(2)})
    with pytest.raises(error, match=message):
        optimizer.step(arrays, {"w": np.ones(2)})
