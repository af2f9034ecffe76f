"""What each transform returns, how they nest, and what they refuse."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import losses, nn
from minigrad.autodiff import functional as F
from minigrad.autodiff import jacobians
from minigrad.autodiff.following import Follower, source
from minigrad.autodiff.graph import value
from minigrad.core.trees import leaves, map_leaves
from minigrad.errors import ConfigError, LabelError, ShapeError, StateError, UnsupportedError
from minigrad.ops.op import Op


def close(got, expected, tolerance=2e-5):
    assert len(leaves(got)) == len(leaves(expected))
    for a, b in zip(leaves(got), leaves(expected), strict=True):
        assert not isinstance(a, mg.Tensor)
        assert np.shape(a) == np.shape(b)
        np.testing.assert_allclose(mg.to_numpy(a), mg.to_numpy(b), rtol=tolerance, atol=tolerance)


def looped(f, *arrays):
    results = [leaves(f(*example)) for example in zip(*arrays, strict=True)]
    return [np.stack([mg.to_numpy(item) for item in column]) for column in zip(*results, strict=True)]


@pytest.fixture
def draw(backend, rng):
    return lambda *shape: mg.asarray(rng.standard_normal(shape), np.float32)


def network():
    return nn.Sequential(nn.Conv1d(2, 3, 3), nn.Tanh(), nn.BatchNorm1d(3), nn.Flatten(), nn.Dropout(), nn.Linear(9, 4))


def test_each_grad_has_variables_of_its_own():
    assert mg.grad(lambda x: x * mg.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert mg.grad(lambda x: x * mg.jvp(lambda y: x * y, (x,), (1.0,))[1])(3.0) == 6
    assert mg.grad(mg.grad(mg.grad(np.sin)))(0.5) == pytest.approx(-np.cos(0.5))


def test_backward_can_create_a_graph():
    x = mg.Tensor([1.0, 2.0], requires_grad=True)
    (x**3).sum().backward(create_graph=True)
    first, x.grad = x.grad, None
    (first**2).sum().backward()
    close([first.data, x.grad], [np.array([3, 12]), np.array([36, 288])])


def test_backward_creates_a_graph_through_a_module(draw):
    model, x = network(), draw(2, 2, 5)
    t = mg.Tensor(x, requires_grad=True)
    (model(t) ** 2).sum().backward(create_graph=True)
    first, t.grad = t.grad, None
    (first**2).sum().backward()
    close(t.grad, mg.grad(lambda x: (mg.grad(lambda x: (model(x) ** 2).sum())(x) ** 2).sum())(x))


def test_jvp_of_trees(draw):
    a, b, v = draw(3), draw(3), draw(3)
    y, tangent = mg.jvp(lambda p, s: {"y": p["a"] * p["b"] * s, "one": a}, ({"a": a, "b": b}, 2.0), ({"a": v}, None))
    close([y, tangent], [2 * a * b, a, 2 * v * b, 0 * a])
    with pytest.raises(ShapeError, match="tangent needs the shape"):
        mg.jvp(np.sin, (a,), (draw(2),))


@pytest.mark.parametrize("at_once", [2**24, 700])
def test_both_directions_give_one_jacobian_of_a_model(draw, monkeypatch, at_once):
    monkeypatch.setattr(jacobians, "NUMBERS_AT_ONCE", at_once)
    model, x = network(), draw(2, 2, 5)
    results = []
    for mode in jacobians.MODES:
        mg.seed(0)
        results.append(mg.jacobian(lambda model, x: model(x), (0, 1), mode=mode, training=True)(model, x))
    mg.seed(0)
    row = mg.grad(lambda model, x: model(x)[1, 2], (0, 1), training=True)(model, x)
    close(results[1], results[2])
    close(map_leaves(lambda block: block[1, 2], results[0]), row)
    assert {leaf.dtype.name for leaf in leaves(results)} == {"float32"}


def test_hessian_and_hvp_of_a_model(draw):
    model, x = nn.Linear(3, 2), draw(4, 3)
    v = {"weight": draw(2, 3), "bias": draw(2)}

    def loss(model):
        return np.tanh(model(x)).sum() ** 2

    h = mg.hessian(loss)(model)
    assert h["weight"]["bias"].shape == (2, 3, 2)
    product = {a: sum((h[a][b] * v[b]).reshape(*v[a].shape, -1).sum(-1) for b in v) for a in v}
    close(mg.hvp(loss, model, v), product, 1e-4)
    close(mg.jvp(mg.grad(loss), (model,), (v,))[1], product, 1e-4)


def test_jacobians_of_constants_and_of_nothing():
    for mode in jacobians.MODES:
        close(mg.jacobian(lambda x: np.ones(2), mode=mode)(np.ones(3)), np.zeros((2, 3)))
        close(mg.jacobian(lambda x: x[:0], mode=mode)(np.ones(3)), np.zeros((0, 3)))
        close(mg.jacobian(np.sin, mode=mode)(0.0), 1.0)
    close(mg.hessian(lambda x: x.sum())(np.ones(2)), np.zeros((2, 2)))
    with pytest.raises(ConfigError, match="mode"):
        mg.jacobian(np.sin, mode="fwd")


def test_call_with_changes_nothing(draw):
    model, x, w = network(), draw(2, 2, 5), draw(4, 9)
    other, before = network(), model.state_dict()
    other.load_state_dict({**before, "5.weight": w})
    close(mg.call_with(model, {"5.weight": w}, x), other(x))
    mg.seed(0)
    got = mg.grad(lambda model, w: mg.call_with(model, {"5": {"weight": w}}, x).var(), (0, 1), training=True)(model, w)
    mg.seed(0)
    expected = mg.grad(lambda model: model(x).var(), training=True)(other)
    close(got[1], expected["5"].pop("weight"))
    close(got[0], expected)
    close(model.state_dict(), before, 0)
    with pytest.raises(StateError, match=r"Is it '5\.weight'"):
        mg.call_with(model, {"5.weigth": w}, x)
    with pytest.raises(ShapeError, match="has shape"):
        mg.call_with(model, {"5.weight": w.T}, x)


def test_call_with_tensors_and_with_an_ensemble(draw):
    model, x, ws = network(), draw(2, 2, 5), draw(3, 3)

    def run(w, x=x):
        return mg.call_with(model, {"2.weight": w}, x)

    close(mg.vmap(run)(ws), looped(run, ws))
    t = mg.Tensor(x, requires_grad=True)
    run(ws[0], t).sum().backward()
    close(t.grad, mg.grad(lambda x: run(ws[0], x).sum())(x))


def test_vmap_axes(draw):
    a, b = draw(3, 4), draw(4, 5)
    close(mg.vmap(np.dot, (None, 1), 1)(a, b), a @ b)
    close(mg.vmap(mg.vmap(np.dot, (None, -1)), (0, None))(a, b), a @ b)
    close(
        mg.vmap(lambda p, s: (p["a"] * s, p["b"]), ({"a": 0, "b": None},), (0, None))({"a": a, "b": b}, s=a), (a * a, b)
    )
    close(mg.vmap(lambda row: 1.0)(a), np.ones(3))
    assert mg.vmap(lambda row: row @ b)(a[:0]).shape == (0, 5)
    with pytest.raises(ShapeError, match=r"lengths \[3, 4\]"):
        mg.vmap(np.add)(a, b)
    with pytest.raises(ConfigError, match="in_axes"):
        mg.vmap(np.add, (0, 0, 0))(a, a)
    with pytest.raises(ConfigError, match="differs"):
        mg.vmap(np.sin, 0, None)(a)


@pytest.mark.parametrize(
    "index",
    [
        lambda i: i,
        lambda i: np.s_[:, i[0]],
        lambda i: np.s_[..., i],
        lambda i: np.s_[i, :, 1],
        lambda i: np.s_[:, i, i[:, None]],
        lambda i: np.s_[None, 1, ..., i],
        lambda i: np.s_[[0, 1], :, [2, 0]],
        lambda i: np.s_[:, np.array([True, False, True]), i],
        lambda i: np.s_[1, ::-1, None],
    ],
)
@pytest.mark.parametrize("x_axis", [0, None])
def test_vmap_of_indexing(rng, index, x_axis):
    xs, ids = rng.standard_normal((5, 4, 3, 6)), rng.integers(0, 3, (5, 2))
    xs = xs if x_axis == 0 else xs[[0] * 5]

    def f(x, i):
        picked = mg.value_and_grad(lambda x: ((y := x[index(i)]).sum() ** 2, y), has_aux=True)(x)
        return picked, F.put(x, index(i), picked[0][1], "add")

    close(mg.vmap(f, (x_axis, 0))(xs if x_axis == 0 else xs[0], ids), looped(f, xs, ids))


def test_vmap_is_right_or_an_error_where_the_examples_differ(draw):
    x = mg.asarray([[1, -1, 2], [3, 4, 5]], np.float32)
    with pytest.raises(UnsupportedError, match=r"np\.where"):
        mg.vmap(lambda row: row if row.sum() > 3 else -row)(x)
    with pytest.raises(ShapeError, match="same shapes"):
        mg.vmap(lambda row: row[row > 0].mean())(x)
    with pytest.raises(LabelError):
        mg.vmap(nn.Embedding(3, 2))(mg.asarray([[0], [-1]]))


def test_per_sample_gradients(draw):
    model, x, labels = network(), draw(6, 2, 5), mg.asarray([0, 1, 2, 3, 0, 1])
    gradient = mg.grad(lambda model, x, label: losses.CrossEntropy().forward(model(x[None]), label[None]))
    close(mg.vmap(gradient)(model, x, labels), looped(lambda *example: gradient(model, *example), x, labels))


def test_vmap_shares_dropout_masks_and_refuses_to_move_running_statistics(draw):
    x, dropout, norm = draw(3, 4, 8), nn.Dropout(), nn.BatchNorm1d(8)
    kept = mg.to_numpy(mg.grad(lambda x: mg.vmap(dropout)(x).sum(), training=True)(x))
    assert set(kept.flat) == {0, 2} and (kept == kept[0]).all()
    close(mg.vmap(norm)(x), looped(norm, x))
    before = norm.state_dict()
    with pytest.raises(UnsupportedError, match="cannot change its buffers"):
        mg.vmap(mg.grad(lambda x: norm(x).sum(), training=True))(x)
    close(norm.state_dict(), before, 0)


def test_a_gradient_inside_a_taped_call(draw):
    class Force(nn.Taped):
        def __init__(self):
            self.energy = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1, bias=False))

        def call(self, x):
            return -mg.vmap(mg.grad(lambda x: self.energy(x)[0]))(x)

    mg.gradcheck(Force(), draw(4, 2))


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: f,
        mg.grad,
        mg.hessian,
        lambda f: lambda x: mg.jvp(f, (x,), (x * x,)),
        lambda f: lambda x: mg.hvp(f, x, x * x),
        lambda f: lambda x: mg.vmap(mg.grad(f))(np.stack([x, 2 * x])),
        lambda f: mg.grad(lambda x: mg.vmap(f)(np.stack([x, 2 * x])).sum()),
    ],
)
def test_a_followed_transform_is_a_program_for_other_inputs(draw, transform):
    model, first, second = network(), draw(1, 2, 5), draw(1, 2, 5)
    f = transform(lambda x: losses.Huber().forward(mg.call_with(model, {"2.bias": x[0, 0, :3]}, x), x[:, 0, :4]))
    follower = Follower()
    x = follower.input(first)
    results, computed = follower.follow(f, x), {x.node: (second,)}

    def replayed(arg):
        arg = source(arg)
        return computed[arg.node][arg.slot] if getattr(arg, "node", None) in computed else value(arg)

    for node in follower.nodes:
        y = Op.__call__(node.maker, *map(replayed, node.args))
        computed[node] = y if isinstance(y, tuple) else (y,)
    close(map_leaves(replayed, results), f(second), 1e-4)


def test_float_masks_get_a_gradient_through_a_stack_of_blocks(draw):
    class Biased(nn.Taped):
        def __init__(self):
            self.bias = mg.Parameter(init=mg.init.normal(), shape=(3, 3))
            self.blocks = nn.Sequential(*[nn.TransformerEncoderLayer(4, 2, 5, activation="gelu") for _ in range(2)])

        def call(self, x):
            return self.blocks((x, nn.Mask(x.mean(-1), self.bias)))[0]

    model, x = Biased(), draw(2, 3, 4)
    y, trace = model.traced_forward(x)
    assert abs(model.backprop_params(trace, draw(*y.shape))["bias"]).max() > 1e-3
    mg.gradcheck(model, x)
