"""Programs that use several features at once: transforms, wrappers, the cache, loading and resuming."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import data, losses, nn, optim, train
from minigrad.autodiff import functional as F
from minigrad.errors import UnsupportedError


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)


class ScaledRotary(nn.Taped):
    def __init__(self):
        self.turn, self.scale = nn.RotaryPositions(4), mg.Parameter([1.0, 2.0, 0.5, 1.5])

    def call(self, x, positions):
        return self.turn((x * self.scale, positions))


class Stores(nn.Taped):
    def __init__(self):
        self.layer = nn.Linear(3, 3)

    def call(self, x):
        h = self.layer(x)
        self.aux = (h**2).sum()
        return h


class Reads(nn.Taped):
    def __init__(self, through=lambda aux: aux):
        self.inner, self.through = nn.Sequential(Stores(), nn.Tanh()), through

    def call(self, x):
        return self.inner(x) + self.through(self.inner[0].aux)


def test_rotary_can_be_wrapped():
    layer, x, seen = nn.MultiheadAttention(8, 2, rotary=True, num_kv_heads=1), normal(2, 3, 8), []
    before = layer(x)
    nn.wrap(layer, "rotary", lambda rotary: nn.Hook(rotary, lambda module, x, y: seen.append(y.shape)))
    np.testing.assert_array_equal(layer(x), before)
    assert seen == [(2, 2, 3, 4), (2, 1, 3, 4)]


def test_a_rotary_of_your_own_learns_and_is_cached():
    layer, x = nn.MultiheadAttention(8, 2, causal=True, rotary=ScaledRotary()), normal(2, 3, 8)
    assert "rotary.scale" in layer.parameters()
    assert mg.gradcheck(layer, x, samples=4)
    _, cache = nn.KVCache().extend(layer, x[:, :2])
    np.testing.assert_allclose(mg.to_numpy(cache.extend(layer, x[:, 2:])[0]), mg.to_numpy(layer(x))[:, 2:], atol=1e-5)


@pytest.mark.parametrize("build", [lambda: nn.Sequential(nn.Linear(3, 3), nn.Tanh()), lambda: Reads(lambda aux: 0)])
def test_what_stands_for_a_frozen_parameter_gets_its_gradient(build):
    model, x = build(), normal(2, 3)
    gradient = mg.grad(lambda weights: (mg.call_with(model, weights, x) ** 2).sum())
    expected = gradient(model.state_dict())
    nn.freeze(model)
    for path, found in gradient(model.state_dict()).items():
        assert found.any()
        np.testing.assert_allclose(mg.to_numpy(found), mg.to_numpy(expected[path]), atol=1e-6)
    assert all(parameter.frozen for parameter in model.parameters().values())


def test_a_loss_on_what_a_hook_saw():
    x, seen = normal(2, 3), {}
    hook = nn.Hook(nn.Tanh(), lambda module, x, y: seen.update(y=y))
    model = nn.Sequential(nn.Linear(3, 4), hook, nn.Linear(4, 1))
    found = mg.flatten(mg.grad(lambda model: model(x).sum() + (seen["y"] ** 2).sum())(model))
    expected = mg.flatten(mg.grad(lambda model: model(x).sum() + (np.tanh(model[0](x)) ** 2).sum())(model))
    for path, gradient in expected.items():
        assert not isinstance(found[path], mg.Tensor)
        np.testing.assert_allclose(mg.to_numpy(found[path]), mg.to_numpy(gradient), atol=1e-5)


def test_a_stored_tensor_does_not_lose_its_gradient_in_silence():
    x = normal(2, 3)
    with pytest.raises(UnsupportedError, match="stored and did not return"):
        mg.grad(lambda model: model(x).sum() + model.aux)(Stores())
    with pytest.raises(UnsupportedError, match="stored and did not return"):
        mg.Learner(Reads(), losses.MSE(), optim.SGD()).step(x, x)
    model = Stores()
    with pytest.raises(UnsupportedError, match="stored and did not return"):
        (model(mg.Tensor(x, requires_grad=True)).sum() + model.aux).backward()
    assert mg.grad(lambda model: model(x).sum())(Reads(F.stop_gradient))


@pytest.mark.parametrize(
    "backward",
    [
        lambda dy, a, b: dy[0] * b - dy[1] * a,
        lambda dy, y, x: dy[0] * y[1] - dy[1] * y[0],
        lambda da, db, a, b: da * b - db * a,
    ],
)
def test_each_form_of_a_backward_with_two_outputs(backward):
    both = mg.op(returns="a b")(lambda x: (np.sin(x), np.cos(x)))
    both.backward(backward)
    assert mg.gradcheck(lambda x: both(x)[0] * both(x)[1] ** 2, normal(3, 3))


@pytest.mark.parametrize(
    "write",
    [
        lambda h, x: np.fill_diagonal(h, 0),
        lambda h, x: np.fill_diagonal(h, x[0, :2] ** 2),
        lambda h, x: np.put_along_axis(h, np.array([[2], [0], [1]]), x[:, :1] ** 2, axis=1),
        lambda h, x: np.putmask(h, h > 0, x[0] ** 2),
    ],
)
def test_numpy_functions_that_write(write):
    def f(x):
        h = x * 2
        write(h, x)
        return h**2

    x = normal(3, 3)
    np.testing.assert_allclose(mg.vjp(f, x)[0], f(x))
    assert mg.gradcheck(f, x, order=2)


def test_no_gradient_passes_through_a_cache():
    x = normal(1, 4, 8)

    def loss(layer):
        return nn.KVCache().extend(layer, x[:, :2])[1].extend(layer, x[:, 2:])[0].sum()

    with pytest.raises(UnsupportedError, match="for inference"):
        mg.grad(loss)(nn.MultiheadAttention(8, 2, causal=True))


def test_weight_norm_of_an_undrawn_layer_starts_alive():
    with mg.undrawn():
        layer = nn.WeightNorm(nn.Linear(3, 2))
    layer.load_state_dict({}, strict=False)
    np.testing.assert_allclose(mg.to_numpy(layer.merge().weight.data), mg.to_numpy(layer.weight.data), atol=1e-6)
    assert layer.weight.data.any()


def test_resuming_keeps_what_a_callback_unfroze(tmp_path):
    class Thaw(train.Callback):
        def on_step(self, progress):
            if progress.step == 2:
                nn.unfreeze(progress.model)

    def fit(name, epochs):
        mg.seed(0)
        model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
        nn.freeze(model, "0")
        learner = mg.Learner(model, losses.MSE(), optim.Adam(0.1), directory=tmp_path / name)
        batches = data.Loader((normal(4, 3), normal(4, 3)), 2)
        learner.fit(batches, epochs=epochs, resume=True, callbacks=[Thaw()], progress=False)
        return model.state_dict()

    fit("broken", 2)
    np.testing.assert_equal(fit("broken", 3), fit("whole", 3))
