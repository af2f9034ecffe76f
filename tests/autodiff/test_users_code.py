"""A user's layers, ops and losses under the transforms: their word counts, and nothing is ever a silent zero."""

from dataclasses import dataclass

import numpy as np
import pytest

import minigrad as mg
from minigrad import autodiff, losses, nn
from minigrad.errors import UnsupportedError

X = np.array([[0.3, -1.2, 0.8], [1.1, 0.4, -0.6]])


def through_item(x):
    return np.array([each.item() for each in x.ravel()]).reshape(x.shape)


def through_a_write(x):
    out = np.empty(x.shape)
    out[...] = x
    return out


def compiled(x):
    return pytest.importorskip("numba").njit(lambda x: x)(x) if isinstance(x, mg.Tensor) else x


WAYS = [np.asarray, through_item, through_a_write, compiled]


@dataclass
class Kept:
    x: object


class Cube(nn.Module):
    """y = weight · x³, with `first` applied in the forward pass, and `second` in the backward pass."""

    def __init__(self, first=lambda x: x, second=lambda x: x, keep=lambda x: (x,)):
        self.weight, self.first, self.second, self.keep = mg.Parameter(np.ones(3)), first, second, keep

    def traced_forward(self, x):
        x = self.first(x)
        return self.weight.data * x**3, self.keep(x)

    def backprop(self, trace, dy):
        x = self.second(trace.x if isinstance(trace, Kept) else trace[0])
        return self.second(dy) * self.weight.data * 3 * x**2, {"weight": (dy * x**3).reshape(-1, 3).sum(0)}


def cube_loss(way):
    class Cube(losses.Loss):
        def unreduced(self, y, target):
            return way(y) ** 3, 3 * way(y) ** 2

    return Cube("none").forward


KINDS = {
    "forward": lambda way: Cube(first=way),
    "backward": lambda way: Cube(second=way),
    "dataclass": lambda way: Cube(second=way, keep=Kept),
    "inside": lambda way: nn.Sequential(nn.Recompute(nn.Sequential(Cube(way, way), nn.Identity()))),
    "pair": lambda way: autodiff.pair(lambda x: way(x) ** 3, lambda dy, y, x: way(dy) * 3 * way(x) ** 2, name="Cube"),
    "loss": cube_loss,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", KINDS)
def test_code_that_needs_arrays_keeps_its_first_derivative_and_refuses_a_second(kind, way):
    cube = KINDS[kind](way)
    first = mg.grad(lambda x: cube(x).sum())
    np.testing.assert_allclose(first(X), 3 * X**2)
    np.testing.assert_allclose(mg.vmap(cube)(X), X**3)
    np.testing.assert_allclose(mg.vmap(first)(X), 3 * X**2)
    np.testing.assert_allclose(mg.vmap(mg.vmap(first))(np.stack([X, 2 * X]))[1], 12 * X**2)
    np.testing.assert_allclose(mg.grad(lambda x: mg.vmap(cube)(x).sum())(X), 3 * X**2)
    np.testing.assert_allclose(mg.jacobian(lambda s: cube(s * X))(1.0), 3 * X**3)
    np.testing.assert_allclose(mg.grad(lambda s: s * first(X).sum())(1.0), (3 * X**2).sum())
    with pytest.raises(UnsupportedError, match="Cube"):
        mg.grad(lambda x: first(x).sum())(X)
    with pytest.raises(UnsupportedError, match="Cube"):
        mg.hessian(lambda x: cube(x).sum())(X)
    t = mg.Tensor(X, requires_grad=True)
    cube(t).sum().backward(create_graph=True)
    with pytest.raises(UnsupportedError, match="Cube"):
        t.grad.sum().backward()


@pytest.mark.parametrize("kind", KINDS)
def test_plain_array_code_has_every_order(kind):
    cube = KINDS[kind](lambda x: x)
    first = mg.grad(lambda x: cube(x).sum())
    np.testing.assert_allclose(mg.vmap(mg.grad(lambda x: first(x).sum()))(X), 6 * X)
    np.testing.assert_allclose(mg.jvp(cube, (X,), (X,))[1], 3 * X**3)
    np.testing.assert_allclose(mg.grad(mg.grad(mg.grad(lambda s: cube(s * X).sum())))(2.0), 6 * (X**3).sum())


def test_an_op_without_a_backward_cannot_lose_a_gradient_through_item():
    scaled = mg.op(lambda x: x * x.sum().item(), name="scaled")
    with pytest.raises(UnsupportedError, match="scaled"):
        mg.grad(lambda x: scaled(x).sum())(X)


class Reversal(nn.Module):
    def traced_forward(self, x):
        return x, None

    def backprop(self, trace, dy):
        return -2 * dy, {}


@pytest.mark.parametrize(
    "layer",
    [Reversal(), nn.Sequential(nn.Sequential(Reversal())), autodiff.pair(np.positive, lambda dy, y, x: -2 * dy)],
)
def test_backprop_is_the_authority_at_every_order(layer):
    def f(x):
        return (layer(x) ** 3).sum()

    np.testing.assert_allclose(mg.jvp(layer, (X,), (X,))[1], -2 * X)
    np.testing.assert_allclose(mg.vmap(mg.grad(f))(X), -6 * X**2)
    np.testing.assert_allclose(mg.grad(lambda x: mg.vmap(f)(x).sum())(X), -6 * X**2)
    np.testing.assert_allclose(mg.hvp(f, X, np.ones_like(X)), 24 * X)
    np.testing.assert_allclose(mg.hvp(lambda x: mg.vmap(f)(x).sum(), X, np.ones_like(X)), 24 * X)


def test_a_layer_that_branches_on_its_input_is_looped_over():
    class Flip(nn.Taped):
        def call(self, x):
            return x * x if x.sum() > 0 else -x

    np.testing.assert_allclose(mg.vmap(Flip())(X), [-X[0], X[1] ** 2])
    np.testing.assert_allclose(mg.vmap(mg.grad(lambda x: Flip()(x).sum()))(X), [-np.ones(3), 2 * X[1]])


def test_a_layer_with_random_numbers_of_its_own_is_not_run_again_in_silence(rng):
    class Noise(nn.Module):
        def traced_forward(self, x):
            noise = rng.standard_normal(x.shape)
            return x * noise, noise

        def backprop(self, noise, dy):
            return dy * noise, {}

    t = mg.Tensor(X, requires_grad=True)
    y = Noise()(t)
    y.sum().backward(create_graph=True)
    np.testing.assert_allclose(t.grad.data * X, y.data)


def test_a_buffer_advances_once_and_keeps_no_tensor():
    class Tracked(Cube):
        def traced_forward(self, x):
            self.total.data = self.total.data + x.sum()
            return super().traced_forward(x)

    for first in (lambda x: x), np.asarray:
        layer = Tracked(first)
        layer.total = mg.Buffer(np.zeros(()))
        inner = mg.grad(lambda x, layer=layer: layer(x).sum(), training=True)
        mg.grad(lambda s, inner=inner: s * inner(X).sum())(1.0)
        assert not isinstance(layer.total.data, mg.Tensor)
        assert layer.total.data == pytest.approx(X.sum())
