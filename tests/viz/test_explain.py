from itertools import pairwise

import numpy as np
import pytest

import minigrad as mg
from minigrad import losses, nn
from tests.viz.models import MODELS, mlp


def flags(model, x):
    return {(flag.path, flag.kind) for flag in mg.explain(model, x, model(x) + 1, losses.MSE()).flags}


@pytest.fixture
def x(rng):
    return rng.standard_normal((32, 8)).astype(np.float32)


def test_one_neuron_shows_its_numbers(backend):
    model = nn.Sequential(nn.Linear(2, 1), nn.ReLU())
    model.load_state_dict({"0.weight": np.array([[3.0, -1.0]]), "0.bias": np.array([0.5])})
    explanation = mg.explain(model, [[2.0, 4.0]], [[1.0]], losses.MSE())
    text = " ".join(str(explanation).split())
    assert explanation.loss == 2.25
    for line in ["dweight = dyᵀ · x", "y (1, 1) [[2.5]]", "trace x (1, 2)", "dx (1, 2) [[9, -3]]", "[[6, 12]]"]:
        assert line in text


@pytest.mark.parametrize("build", MODELS)
def test_it_is_the_step_that_training_takes_and_a_healthy_one_has_no_flags(build, backend, rng):
    model, x, target = build(rng)
    explanation = mg.explain(model, x, target, losses.CrossEntropy())
    y, trace = model.traced_forward(x)
    value, dy = losses.CrossEntropy()(y, target)
    assert explanation.loss == pytest.approx(float(value), rel=1e-5)
    found = mg.flatten(explanation.grads)
    for path, grad in mg.flatten(model.backprop(trace, dy)[1]).items():
        np.testing.assert_allclose(mg.to_numpy(found[path]), mg.to_numpy(grad), atol=1e-5)
    assert explanation.flags == []


@pytest.mark.parametrize("wrap", [lambda module: module, nn.Recompute])
def test_each_use_of_a_shared_layer_gets_its_own_gradient(wrap, x):
    act = nn.Tanh()
    model = wrap(nn.Sequential(nn.Linear(8, 5), act, nn.Linear(5, 3), act))
    layers = mg.explain(model, x, np.zeros((32, 3)), losses.MSE()).layers[1:]
    assert len(layers) == 4
    for before, after in pairwise(layers):
        assert before.y is after.x and before.dy is after.dx


def test_dead_units(x):
    model = nn.Sequential(nn.Linear(8, 10), nn.ReLU(), nn.Linear(10, 2))
    model[0].bias.data[:7] = -50
    assert flags(model, x) == {("1", "dead")}
    assert "7 of 10" in str(mg.explain(model, x, model(x), losses.MSE()))
    assert flags(model, x[:1]) <= {("0", "vanishing"), ("1", "dead")}


def test_the_units_of_a_convolution_are_its_channels(x):
    model = nn.Sequential(nn.Conv1d(1, 4, 3), nn.ReLU())
    model[0].bias.data[:] = [-50, -50, -50, 5]
    assert flags(model, x[:, None]) == {("1", "dead")}


@pytest.mark.parametrize("activation", [nn.Tanh, nn.Sigmoid, nn.Hardsigmoid])
def test_saturation(activation, x):
    model = nn.Sequential(nn.Linear(8, 10), activation())
    assert flags(model, x) == set()
    assert ("1", "saturated") in flags(model, x * 100)


def test_activations_on_the_tape_are_seen(x):
    class Net(nn.Taped):
        def call(self, x):
            return np.tanh(100 * x) + np.maximum(x - 50, 0)

    assert flags(Net(), x) == {("", "saturated"), ("", "dead")}
    assert "On the tape: multiply, tanh" in str(mg.explain(Net(), x, x, losses.MSE()))


def test_vanishing_and_exploding(x, rng):
    deep = nn.Sequential(*(layer for _ in range(9) for layer in (nn.Linear(8, 8), nn.Sigmoid())))
    assert ("0", "vanishing") in flags(deep, x) and ("16", "vanishing") not in flags(deep, x)
    loud = nn.Sequential(*(nn.Linear(8, 8) for _ in range(6)))
    loud.rand_params(rng, scale=12)
    assert ("0", "exploding") in flags(loud, x / 1e6) and ("5", "exploding") not in flags(loud, x / 1e6)


def test_the_first_nan_is_named_even_below_the_depth_shown(x):
    model = nn.Sequential(nn.Linear(8, 8), nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)))
    model[1][0].weight.data[0, 0] = np.nan
    explanation = mg.explain(model, x, x, losses.MSE(), depth=1)
    assert [(flag.path, flag.kind) for flag in explanation.flags] == [("1.0", "not finite")]
    assert "not finite in '1.0'" in str(explanation)


def test_equations_come_from_the_docstring_of_the_class_that_computes(x):
    class Double(nn.ReLU):
        """Twice as much.

            y = 2x        dx = 2 dy

        That is all.
        """

    class Other(nn.ReLU):
        def traced_forward(self, x):
            return super().traced_forward(-x)

    model = nn.Sequential(Double(), Other(), nn.BatchNorm1d(8))
    found = [layer.equations for layer in mg.explain(model, x, x, losses.MSE()).layers]
    assert found[1:3] == ["y = 2x        dx = 2 dy", ""] and "n = (x − mean) · r" in found[3]


@pytest.mark.parametrize("loss", [losses.MSE, None, lambda y, target: 1.0])
def test_a_bad_loss(loss, rng):
    with pytest.raises(mg.MinigradError, match="loss"):
        mg.explain(*mlp(rng), loss)
