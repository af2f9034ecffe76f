"""Writes in place, arrays that change behind a trace, and what a loop over slices costs."""

import copy

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.autodiff import functional as F
from minigrad.errors import ShapeError, StateError, UnsupportedError
from minigrad.ops import indexing


def taped(call):
    return type("Net", (nn.Taped,), {"call": lambda self, x: call(x)})()


def through_an_alias(x):
    h = skip = x * 1
    h += 1
    return h * skip


def through_the_input(x):
    x += 1
    return x * x


def through_a_view(x):
    h = x * 1
    column = h.T[0]
    column += 1
    return h * h


def into_zeros(x):
    y = np.zeros_like(x)
    y[x > 0] = (x[x > 0] + 1) ** 2
    return y


@pytest.mark.parametrize("call", [through_an_alias, through_the_input, through_a_view, into_zeros])
def test_a_taped_module_trains_what_it_infers(backend, call):
    net, x = taped(call), mg.asarray(np.full((2, 1), 2, np.float32))
    y, trace = net.traced_forward(x)
    assert y.tolist() == net(x).tolist() == [[9], [9]]
    assert net.backprop(trace, np.ones_like(y))[0].tolist() == [[6], [6]]
    assert x.tolist() == [[2], [2]]


def test_writes_are_exported(tmp_path):
    onnx, runtime = pytest.importorskip("minigrad.onnx"), pytest.importorskip("onnxruntime")

    def call(x):
        x[x < 0] = 0
        x[:, 0] *= 2
        return through_an_alias(x)

    x, other = np.random.default_rng(0).normal(size=(2, 4, 3)).astype(np.float32)
    onnx.export(taped(call), x, tmp_path / "net.onnx")
    session = runtime.InferenceSession(tmp_path / "net.onnx")
    np.testing.assert_allclose(session.run(None, {session.get_inputs()[0].name: other})[0], call(other.copy()), 1e-5)


def test_a_layers_input_may_be_written_to_afterwards():
    def f(x):
        h = x * 1
        y = nn.Softplus()(h)
        h *= 0
        return y.sum()

    assert mg.grad(mg.grad(lambda x: f(x[None])))(0.0) == pytest.approx(0.25)


def test_what_the_tape_cannot_follow_is_refused():
    def through_flatten(x):
        h = x * 1
        flat = nn.Flatten()(h)
        flat += 1
        return h.sum()

    def into_a_parameter(layer):
        row = layer.weight[0]
        row += 1
        return row.sum()

    with pytest.raises(UnsupportedError, match="returned its input"):
        mg.grad(through_flatten)(np.ones((1, 2, 2)))
    with pytest.raises(UnsupportedError, match="Parameter"):
        mg.grad(into_a_parameter)(nn.Linear(2, 2))
    h = mg.Tensor([1.0], requires_grad=True) * 1
    with pytest.raises(ShapeError, match="a = a"):
        h += np.ones(3)


@pytest.mark.parametrize("start", [1.0, [1.0, 1.0]])
def test_a_micrograd_loop_descends(start):
    weights = [mg.Tensor(start, requires_grad=True)]
    for _ in range(3):
        (weights[0] ** 2).sum().backward()
        for w in weights:
            w -= 0.25 * w.grad
            w.grad = None
    assert np.all(weights[0].data == 0.125)
    (w * w).sum().backward()
    with pytest.raises(UnsupportedError, match=r"w\.data -="):
        w -= 0.1 * (w.grad + w)
    assert np.all(copy.deepcopy(w).data == 0.125)


def test_a_graph_from_before_a_step_keeps_the_old_weight():
    w = mg.Tensor([3.0], requires_grad=True)
    y = (w * w).sum()
    w -= 1
    y.backward()
    assert w.grad.tolist() == [6]
    y = (w * w).sum()
    w.data -= 1
    with pytest.raises(StateError, match="changed in place"):
        y.backward()


def refilled(w):
    b, total = np.zeros(w.shape, like=w), 0
    for i in range(3):
        b[:] = i
        total = total + (w * b).sum()
    return total


def test_a_refilled_constant(backend):
    assert mg.grad(refilled)(mg.asarray(np.ones(2))).tolist() == [3, 3]


def test_a_large_refilled_constant_is_refused():
    with pytest.raises(StateError, match="multiply"):
        mg.grad(refilled)(np.ones(100_000))


def test_a_refilled_index():
    def f(x):
        ids, total = np.zeros(1, int), 0
        for i in range(3):
            ids[:] = i
            total = total + x[ids].sum()
        return total

    assert mg.grad(f)(np.ones(3)).tolist() == [1, 1, 1]


@pytest.mark.parametrize("rows", [2, 3000])
@pytest.mark.parametrize("changed", ["x", "y"])
def test_a_stale_trace_is_right_or_refused(backend, rng, rows, changed):
    linear = nn.Linear(3, 2)
    net = taped(lambda x: np.tanh(x * x))
    for model in (nn.Sequential(linear, nn.Sigmoid()), linear, nn.Sigmoid(), net, nn.Sequential(net, linear)):
        x = mg.asarray(rng.normal(size=(rows, 3)).astype(np.float32))
        y, trace = model.traced_forward(x)
        dy = np.ones_like(y)
        expected = mg.flatten(model.backprop(trace, dy))
        (x if changed == "x" else y)[...] = 0.25
        try:
            got = mg.flatten(model.backprop(trace, dy))
        except StateError:
            assert (model, changed) != (linear, "y")  # it keeps no y, so `y -= t` is harmless
            continue
        for path, grad in expected.items():
            np.testing.assert_array_equal(mg.to_numpy(got[path]), mg.to_numpy(grad))


def test_vjp_keeps_its_own_output_and_watches_its_input():
    x = np.zeros(2)
    y, pull_back = mg.vjp(lambda x: np.exp(x) + np.sin(x), x)
    y -= 5
    assert pull_back(np.ones(2))[0].tolist() == [2, 2]
    x[:] = 1
    with pytest.raises(StateError, match="sin"):
        pull_back(np.ones(2))


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn"])
def test_a_gradient_passes_through_narrow_floats(name):
    dtype = getattr(pytest.importorskip("ml_dtypes"), name)
    gradient = mg.grad(lambda x: (x.astype(dtype).astype(np.float32) * 2).sum() + x.sum())(np.ones(2, np.float32))
    assert (gradient.tolist(), gradient.dtype) == ([3, 3], np.float32)


def test_a_buffer_holds_an_array(tmp_path):
    class Centre(nn.Taped):
        def __init__(self):
            self.mean, self.total = mg.Buffer(np.zeros(2, np.float32)), mg.Buffer(np.zeros(2, np.float32))

        def call(self, h):
            self.mean.data = 0.5 * self.mean.data + 0.5 * F.stop_gradient(h).mean(0)
            self.total.data += F.stop_gradient(h).sum(0)
            return h - self.mean

    net = Centre()
    net.traced_forward(np.ones((3, 2), np.float32))
    assert type(net.mean.data) is type(net.total.data) is np.ndarray
    assert (net.mean.data.tolist(), net.total.data.tolist()) == ([0.5, 0.5], [3, 3])
    with pytest.raises(UnsupportedError):
        mg.vmap(net)(np.ones((2, 3, 2), np.float32))


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("rows", [list, lambda x: [x[[i]] for i in range(len(x))], lambda x: np.split(x, len(x))])
def test_the_gradient_of_a_loop_over_rows_makes_its_zeros_once(monkeypatch, rows, order):
    def f(x):
        return sum((row**3).sum() for row in rows(x))

    def entries_made(count):
        made = []
        with monkeypatch.context() as patch, mg.use_backend("numpy"):
            for op in (indexing.getitem_backward, indexing.add_slices):
                patch.setattr(op, "reference", lambda *args, run=op.reference: made.append(run(*args)) or made[-1])
            gradient = mg.grad(f if order == 1 else lambda x: mg.grad(f)(x).sum())(np.ones((count, 4)))
        assert (gradient == 3 * order).all()
        return sum(array.size for array in made)

    assert entries_made(64) <= 4 * entries_made(16) <= 4 * order * 16 * 4


def test_a_tensor_forgets_the_graphs_that_are_gone_and_keeps_the_one_that_lives():
    w = mg.Tensor([1.0, 2.0], requires_grad=True)
    x = w * 1
    square = (x * x).sum()
    for _ in range(1000):
        (x * 2)[:1], x[:1]
    assert len(x.users) <= 32
    x *= 0
    square.backward()
    assert w.grad.tolist() == [2, 4]
