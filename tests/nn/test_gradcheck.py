"""The gradient checker is itself checked: it must pass what is right, and name what is slightly wrong."""

from contextlib import nullcontext

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from tests.nn.arrays import assert_same


class Tampered(nn.Wrapper):
    """A right module, whose `(dx, grads)` goes through `change`."""

    def __init__(self, module, change):
        super().__init__(module)
        self.change = change

    def backprop(self, trace, dy):
        return self.change(*self.module.backprop(trace, dy))


def off(name, factor=1.001, where=...):
    def change(dx, grads):
        arrays = {path: array.copy() for path, array in {"x": dx, **mg.flatten(grads)}.items()}
        arrays[name][where] *= factor
        return arrays.pop("x"), mg.unflatten(arrays)

    return change


class MaskedProduct(nn.Module):
    """(a, b, ids, mask) -> (a · b[ids] + mask, ids)."""

    def __init__(self, error=1.0):
        self.error = error

    def traced_forward(self, x):
        a, b, ids, mask = x
        return (a * b[ids] + mask, ids), x

    def backprop(self, trace, dy):
        (a, b, ids, _), (dproduct, dids) = trace, dy
        assert dids is None
        return (dproduct * b[ids], self.error * (dproduct * a)[np.argsort(ids)], None, None), {}


def network():
    return nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Dropout(0.3), nn.Linear(4, 3))


@pytest.fixture
def x(rng):
    return rng.standard_normal((6, 5)).astype(np.float32)


@pytest.mark.parametrize("name", ["x", "0.weight", "1.weight", "1.bias", "4.weight", "4.bias"])
@pytest.mark.parametrize("factor", [1.001, 0.999, np.nan])
def test_a_gradient_that_is_slightly_off_is_named_and_no_other(name, factor, x):
    with pytest.raises(mg.GradientError, match=f"The gradient of {name} is") as caught:
        mg.gradcheck(Tampered(network(), off(name, factor)), x, samples=8)
    assert str(caught.value).count("The gradient of") == 1


def test_a_single_wrong_entry_is_found(x):
    with pytest.raises(mg.GradientError, match=r"weight is .* at \[2, 3\]"):
        mg.gradcheck(Tampered(nn.Linear(5, 4), off("weight", where=(2, 3))), x)


def test_entries_that_are_not_sampled_are_still_covered(x):
    with pytest.raises(mg.GradientError, match="along a random direction"):
        mg.gradcheck(Tampered(nn.Linear(5, 300), off("weight", -1, where=(200, 3))), x, samples=2)


@pytest.mark.parametrize("scale", [1e-6, 1e4])
def test_the_size_of_the_output_does_not_matter(scale, x):
    layer = nn.Linear(5, 4)
    layer.rand_params(np.random.default_rng(0), scale)
    assert mg.gradcheck(layer, x)
    with pytest.raises(mg.GradientError):
        mg.gradcheck(Tampered(layer, off("x")), x)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda dx, grads: (dx, {"weight": grads["weight"]}), "gradient of bias is None"),
        (lambda dx, grads: (None, grads), "gradient of x is None"),
        (lambda dx, grads: (dx, {**grads, "weight": grads["weight"].T}), r"weight has shape \(5, 4\)"),
        (lambda dx, grads: (dx[0], grads), r"x has shape \(5,\)"),
        (lambda dx, grads: (dx, {**grads, "wieght": dx}), "gradient for 'wieght'"),
        (lambda dx, grads: (dx, None), "a dict of gradients"),
        (lambda dx, grads: dx, r"must return \(dx, "),
    ],
)
def test_missing_and_misshapen_gradients(change, message, x):
    with pytest.raises(mg.GradientError, match=message):
        mg.gradcheck(Tampered(nn.Linear(5, 4), change), x)


@pytest.mark.parametrize("factor", [1, 2])
def test_nothing_changes_whether_it_passes_or_fails(factor, x, backend):
    model = Tampered(network(), off("x", factor))
    arrays = {path: owned.data for path, owned in (model.parameters() | model.buffers()).items()}
    state, stream, given = model.state_dict(), mg.random.get_state(), x.copy()
    with pytest.raises(mg.GradientError) if factor != 1 else nullcontext():
        mg.gradcheck(model, x, samples=4)
    assert all(owned.data is arrays[path] for path, owned in (model.parameters() | model.buffers()).items())
    assert_same((model.state_dict(), x), (state, given))
    assert mg.random.get_state() == stream


def test_tuples_with_ids_and_masks(rng):
    x = (rng.standard_normal(3), rng.standard_normal(3), np.array([2, 0, 1]), np.array([0, -np.inf, 0]))
    assert mg.gradcheck(MaskedProduct(), x)
    with pytest.raises(mg.GradientError, match=r"gradient of x\[1\] is"):
        mg.gradcheck(MaskedProduct(1.001), x)


def test_integer_features_and_lists():
    assert mg.gradcheck(nn.Linear(2, 3), np.array([[200, 100]], np.uint8))
    assert mg.gradcheck(nn.Linear(2, 3), [[0.5, -1.0]])


def test_tied_gradients_are_summed_and_frozen_ones_are_not_missed(x):
    shared = nn.Linear(5, 5)
    model = nn.Sequential(shared, nn.Frozen(nn.Linear(5, 5)), nn.LR(shared, 1.0))
    assert mg.gradcheck(model, x)
    with pytest.raises(mg.GradientError, match=r"gradient of 0\.weight"):
        mg.gradcheck(Tampered(model, lambda dx, grads: (dx, {"0": grads["0"]})), x)


def test_a_frozen_first_layer_may_return_a_gradient_or_not():
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 2))
    nn.freeze(model, "0")
    assert mg.gradcheck(model, np.array([1, 4]))


def test_a_kink_nearby_is_no_false_alarm_and_one_underfoot_is_explained():
    assert mg.gradcheck(nn.ReLU(), np.array([3e-7, -3e-7]))
    with pytest.raises(mg.GradientError, match="sits on a kink"):
        mg.gradcheck(nn.ReLU(), np.zeros(2))


def test_unseeded_noise_and_float32_arithmetic_are_explained(x, rng):
    class Noisy(nn.Identity):
        def traced_forward(self, x):
            return x + rng.random(), None

    class Narrow(nn.Identity):
        def traced_forward(self, x):
            return x.astype(np.float32), None

    with pytest.raises(mg.GradientError, match=r"mg\.random"):
        mg.gradcheck(Noisy(), x)
    with pytest.raises(mg.GradientError, match="not float64"):
        mg.gradcheck(Narrow(), x)


def test_bad_arguments(x):
    with pytest.raises(mg.MinigradError, match="takes a module"):
        mg.gradcheck(nn.Tanh, x)
    with pytest.raises(mg.MinigradError, match="rtol"):
        mg.gradcheck(nn.Tanh(), x, rtol=np.nan)
    with pytest.raises(mg.MinigradError, match="nothing to check"):
        mg.gradcheck(nn.Tanh(), np.arange(3))
