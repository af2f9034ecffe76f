"""Tensors, the walk, and the functions built on them."""

import gc
import math
import weakref

import numpy as np
import pytest

import minigrad as mg
from minigrad import autodiff, errors, losses, nn
from minigrad.autodiff import functional as F
from minigrad.autodiff.overrides import OVERRIDES


def variable(values):
    return mg.Tensor(values, requires_grad=True)


def test_broadcast_gradient(backend):
    a, b = variable(mg.asarray([[1], [2]])), variable(mg.asarray([[10, 20, 30]]))
    (a * b).sum().backward()
    assert a.grad.tolist() == [[60], [60]]
    assert b.grad.tolist() == [[3, 3, 3]]
    assert a.grad.dtype == np.float32


def test_deep_graph_is_walked_and_dropped_without_recursion():
    x = y = variable(1.0)
    for _ in range(100_000):
        y = y + x
    y.backward(retain_graph=True)
    assert x.grad == 100_001
    del y


def test_a_value_used_twice_is_walked_once():
    x = y = variable(1.0)
    for _ in range(100):  # 2¹⁰⁰ paths
        y = (y + y) / 2
    y.backward()
    assert x.grad == 1


def test_repeated_ids_add_up(backend):
    table = variable(mg.asarray(np.zeros((3, 1), np.float32)))
    table[[1, 1, 1, 2]].backward([[1], [2], [3], [4]])
    assert table.grad.ravel().tolist() == [0, 6, 4]
    table.grad = None
    table[np.full(10_000, -1)].sum().backward()
    assert table.grad.ravel().tolist() == [0, 0, 10_000]


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: x.max(), [2, 1, 2], [0.5, 0, 0.5]),
        (lambda x: np.maximum(x, 0).sum(), [-1, 0, 1], [0, 0.5, 1]),
        (lambda x: np.clip(x, 0, 1).sum(), [-1, 0, 1, 2], [0, 1, 1, 0]),
        (lambda x: x.prod(), [2, 0, 3], [0, 6, 0]),
        (lambda x: x.prod(), [2, 0, 0], [0, 0, 0]),
        (lambda x: x.cumprod().sum(), [2, 0, 3, 0], [1, 8, 0, 0]),
        (lambda x: (x**0 + x**1 + x**2).sum(), [0], [1]),
        (lambda x: (0.0**x).sum(), [2], [0]),
        (np.linalg.norm, [0, 0], [0, 0]),
        (np.std, [3, 3], [0, 0]),
        (lambda x: np.linalg.det(x.reshape(2, 2)), [1, 2, 2, 4], [4, -2, -2, 1]),
        (lambda x: F.put(np.zeros(2), [0, 0], x).sum(), [5, 7], [0, 1]),
        (lambda x: F.put(np.full(1, 2.0), [0, 0], x, "multiply").sum(), [0, 7], [14, 0]),
        (lambda x: F.sigmoid(x).sum(), [-1000, 0, 1000], [0, 0.25, 0]),
        (F.logsumexp, [1000, 1000, -np.inf], [0.5, 0.5, 0]),
        (lambda x: (x + F.stop_gradient(np.round(x) - x)).sum() + (x * x.detach()).sum(), [0.25], [1.25]),
        (lambda x: np.floor(x).sum(), [0.5], [0]),
        (lambda x: x[:0].sum() + x[[]].sum(), [1], [0]),
        (lambda x: np.sum(np.concatenate([x, [x[0], 2.0]])), [1], [2]),
        (lambda x: x * x if x > 0 else -x, 3, 6),
        (lambda x: 5.0, [1], [0]),
    ],
)
def test_corners_have_finite_gradients(f, x, expected):
    np.testing.assert_allclose(mg.grad(f)(x), expected, atol=1e-12)


def test_gradients_accumulate_into_arrays_of_their_own():
    a, b = variable([1.0, 2.0]), variable([3.0, 4.0])
    (a + b).sum().backward()
    a.grad *= 2
    (a * 3).sum().backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([5, 5], [1, 1])


def test_backward_frees_the_graph():
    x = variable(np.ones(3))
    hidden = np.exp(x)
    array, y = weakref.ref(hidden.data), (hidden * hidden).sum()
    del hidden
    gc.disable()
    try:
        assert array() is not None
        y.backward()
        assert array() is None
    finally:
        gc.enable()
    with pytest.raises(errors.StateError, match="retain_graph"):
        y.backward()


def test_the_graph_can_be_read_with_its_gradients():
    a, b = variable(2.0), variable(3.0)
    product = a * b
    y = np.square(product)
    y.backward(retain_grads=True)
    assert (y.op, product.op, a.op) == ("square", "multiply", None)
    assert [id(parent) for parent in (*y.parents, *product.parents)] == [id(product), id(a), id(b)]
    assert (y.grad, product.grad, a.grad) == (1, 12, 36)
    assert (repr(y), f"{y:.1f}", float(y)) == ("Tensor(36.0, op='square')", "36.0", 36)


def test_results_without_a_gradient_are_plain_arrays():
    x = variable([1.5, -2.0])
    for result in (x > 0, x.argmax(), x.astype(int), np.argsort(x), np.zeros_like(x), np.isnan(x), x == x):
        assert isinstance(result, np.ndarray | np.generic)


def write_into_array(x):
    total = np.zeros(2)
    total += x
    return total


def assign_to_entry(x):
    total = np.zeros(2)
    total[:] = x
    return total


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (np.histogram, "numpy.histogram"),
        (lambda x: np.nextafter(x, 0), "nextafter"),
        (lambda x: np.subtract.reduceat(x, [0]), "numpy.subtract.reduceat"),
        (lambda x: np.sort(x, order="a"), "numpy.sort.*order"),
        (lambda x: np.exp(x, casting="no"), "exp.*casting"),
        (lambda x: np.pad(x, 1, "median"), "median"),
        (lambda x: np.linalg.qr(np.outer(x, x), "raw"), "raw"),
        (lambda x: np.outer(x, x).T.ravel("K"), "order='K'"),
        (lambda x: np.ones(2).dot(x), "a @ x"),
        (np.asarray, "gradient would be lost"),
        (lambda x: np.array([x[0], x[1]]), "gradient would be lost"),
        (lambda x: math.exp(x[0]), "np.exp"),
        (write_into_array, r"a = a \+ b"),
        (assign_to_entry, "gradient would be lost"),
        (lambda x: x.sum().backward(), "gradient of a gradient"),
    ],
)
def test_what_would_lose_a_gradient_is_refused_by_name(f, message):
    with pytest.raises(errors.UnsupportedError, match=message):
        mg.grad(f)(np.ones(2))


def test_a_gradient_that_depends_on_a_free_tensor_is_a_tensor():
    t = variable([3.0])
    for gradient in (mg.grad(lambda x: (x**3).sum())(t), mg.grad(lambda x: (x * 3 * t * t).sum())([1.0])):
        t.grad = None
        gradient.sum().backward()
        assert (gradient.tolist(), t.grad.tolist()) == ([27], [18])


def test_each_nested_gradient_has_variables_of_its_own():
    assert mg.grad(lambda x: x * mg.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert mg.grad(mg.grad(mg.grad(lambda x: x**4)))(2.0) == 48


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: variable([1.0, 2.0]).backward(), "one number"),
        (lambda: variable([1.0, 2.0]).backward([1.0]), r"\(2,\).*\(1,\)"),
        (lambda: mg.Tensor(1.0).backward(), "requires_grad"),
        (lambda: mg.Tensor("a"), "real numbers"),
        (lambda: mg.grad(np.sin)([1.0, 2.0]), "one number"),
        (lambda: mg.grad(np.sin)(1j), "complex"),
        (lambda: mg.grad(np.sum, 1)([1.0]), "argnums"),
        (lambda: mg.grad(np.sum, has_aux=True)([1.0]), "has_aux"),
        (lambda: variable(np.ones((2, 3))) @ np.ones((2, 3)), r"\(2, 3\) by shape \(2, 3\)"),
        (lambda: variable(np.ones(2)) + np.ones(3), r"add.*\(2,\).*\(3,\)"),
        (lambda: variable(np.ones(2)).reshape(3), "reshape"),
        (lambda: variable(np.ones(2)).sum(1), "axis 1"),
        (lambda: variable(np.ones(2))[2], "index 2"),
        (lambda: np.einsum("ij,j", variable(np.ones(2)), np.ones(2)), "do not fit"),
        (lambda: np.einsum("i,i", variable(np.ones(2)), np.ones(3)), "both 2 and 3"),
        (lambda: F.linear(np.ones((2, 3)), np.ones((4, 2))), "linear needs"),
        (lambda: F.conv(np.ones((1, 2, 3)), np.ones((4, 2, 5))), "as large as its kernel"),
        (lambda: F.conv(np.ones((1, 2, 3)), np.ones((4, 3, 1))), "conv needs"),
        (lambda: F.max_pool(np.ones((1, 2, 3)), (2, 2)), "kernel_size"),
        (lambda: F.layer_norm(np.ones((2, 3)), np.ones(2)), "layer_norm needs"),
        (lambda: F.embedding([-1], np.ones((3, 2))), "out of range"),
        (lambda: F.attention(*np.ones((3, 1, 1, 2, 2)), np.ones((3, 3))), "mask"),
        (lambda: F.gru(np.ones((1, 2, 3)), None, np.ones((3, 3)), np.ones((3, 1)), lengths=[3]), "out of range"),
    ],
)
def test_bad_input_names_its_cause(attempt, message):
    with pytest.raises(mg.MinigradError, match=message):
        attempt()


def test_grad_of_trees_and_of_several_arguments():
    def f(params, scale, *, shift):
        return (params["w"][params["ids"]] * scale).sum() + params["b"][0] * shift, {"w": params["w"] + 1}

    params = {"w": np.array([1, 2], np.float32), "ids": np.array([1, 1]), "b": (2.0, np.ones(2))}
    (y, aux), (dparams, dscale) = mg.value_and_grad(f, (0, 1), has_aux=True)(params, 3, shift=5)
    assert (y, dscale, aux["w"].tolist()) == (22, 4, [2, 3])
    assert (dparams["w"].tolist(), dparams["w"].dtype, dparams["ids"]) == ([0, 6], np.float32, None)
    assert (dparams["b"][0], dparams["b"][1].tolist()) == (5, [0, 0])


def test_vjp_of_a_tuple_can_be_pulled_twice():
    (a, b), pull_back = mg.vjp(lambda x, z: (x * z, x + 1), 2.0, 3.0)
    assert (a, b) == (6, 3)
    assert pull_back((1.0, 10.0)) == (13, 2)
    assert pull_back((None, 1.0)) == (1, 0)


def test_jacobian(rng):
    x, w = rng.standard_normal((2, 3)), rng.standard_normal((3, 4))
    dx, dw = mg.jacobian(np.matmul, (0, 1))(x, w)
    np.testing.assert_allclose(dx, np.einsum("ik,lj->ijkl", np.eye(2), w))
    np.testing.assert_allclose(dw, np.einsum("ik,lj->ijkl", x, np.eye(4)))
    assert mg.jacobian(lambda x: x[:0])(x).shape == (0, 3, 2, 3)


def test_grad_of_a_module_is_its_backprop(rng, backend):
    model, loss = (
        nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 2)),
        losses.CrossEntropy(),
    )
    x, labels = mg.asarray(rng.standard_normal((5, 3)), np.float32), mg.asarray([0, 1, 1, 0, 1])

    def objective(model):
        return loss.forward(model(x), labels) + (model[0].weight ** 2).sum() / 2

    def by_hand():
        y, trace = model.traced_forward(x)
        grads = mg.flatten(model.backprop(trace, loss(y, labels)[1])[1])
        return {**grads, "0.weight": grads["0.weight"] + model[0].weight.data}

    inferring = mg.grad(objective)(model)
    assert not model[1].running_mean.data.any()
    with mg.inference(model):
        comparisons = [(inferring, by_hand())]
    mg.seed(1)
    training = mg.grad(objective, training=True)(model)
    mg.seed(1)
    for grads, expected in [*comparisons, (training, by_hand())]:
        assert mg.flatten(grads).keys() == expected.keys()
        for path, grad in mg.flatten(grads).items():
            np.testing.assert_allclose(mg.to_numpy(grad), mg.to_numpy(expected[path]), atol=1e-5)


def test_a_modules_own_methods_go_on_the_tape():
    layer, x = nn.Linear(1, 1, bias=False), np.ones((1, 1), np.float32)
    layer.weight.data[...] = 3

    def penalized(layer):
        y, trace = layer.traced_forward(x)
        return layer(x).sum() + (layer.backprop(trace, np.ones_like(y))[0] ** 2).sum()

    assert mg.grad(penalized)(layer)["weight"] == 7
    assert mg.grad(lambda layer: layer.traced_forward(x)[0].sum())(layer)["weight"] == 1
    assert mg.grad(lambda x: nn.ReLU().traced_forward(x)[0].sum())([-1.0, 1.0]).tolist() == [0, 1]


def test_a_function_that_goes_round_the_tape_is_refused():
    with pytest.raises(errors.UnsupportedError, match=r"never used the model.*model\(x\)"):
        mg.grad(lambda model: model.weight.data.sum())(nn.Linear(2, 1))
    assert mg.grad(lambda model: model(np.ones(2)).sum())(nn.Frozen(nn.Linear(2, 1))) == {}


def test_a_model_that_is_not_the_argument_is_a_constant():
    student, teacher, x = nn.Linear(2, 1), nn.Linear(2, 1), np.ones((1, 2), np.float32)
    grads = mg.grad(lambda model: losses.MSE().forward(model(x), teacher(x)))(student)
    np.testing.assert_allclose(grads["bias"], 2 * (student(x) - teacher(x))[0])


def test_a_module_takes_a_free_tensor_in_inference():
    model, x = nn.Sequential(nn.Dropout(), nn.Linear(3, 1)), variable(np.ones((1, 3), np.float32))
    model(x).sum().backward()
    np.testing.assert_allclose(x.grad, model[1].weight.data)


def test_a_registered_pair_works_on_arrays_and_tensors():
    cube = autodiff.pair(lambda x: x**3, lambda dy, y, x: dy * 3 * x**2, name="cube")
    assert (cube(2.0), mg.grad(cube)(2.0), cube(variable(1.0)).op) == (8, 12, "cube")

    def never(*_):
        raise AssertionError("nobody needs this gradient")

    scale = autodiff.pair(np.multiply, never, lambda dy, y, a, b: dy * a)
    assert mg.grad(lambda b: scale(np.arange(4.0), b).sum())(1.0) == 6

    saving = autodiff.pair(lambda x: (np.sin(x), np.cos(x)), lambda dy, y, x: dy * y[1], outputs=1)
    assert mg.grad(saving)(0.0) == 1


def test_a_pair_can_stand_in_for_a_numpy_function(monkeypatch):
    monkeypatch.setitem(OVERRIDES, np.i0, None)
    autodiff.pair(np.i0, lambda dy, y, x: dy * 7, overrides=np.i0)
    assert mg.grad(np.i0)(1.0) == 7


def test_a_faulty_pair_is_named():
    partial = autodiff.pair(np.add, lambda dy, y, a, b: dy, name="partial")
    with pytest.raises(errors.UnsupportedError, match=r"partial .* argument number 2"):
        mg.grad(lambda x: partial(1.0, x))(1.0)
    clipped = autodiff.pair(np.sum, lambda dy, y, x: np.ones(2), name="clipped")
    with pytest.raises(errors.ShapeError, match="clipped"):
        mg.grad(clipped)(np.ones(3))
