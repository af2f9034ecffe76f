"""`nn.Taped` and parameters in expressions. The contract test covers what it shares with every other module."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minigrad as mg
from minigrad import errors, losses, nn, optim
from minigrad.autodiff import functional as F
from tests.nn.taped_cases import Mixer

ONES = np.ones((2, 3), np.float32)


class Net(nn.Taped):
    """A Taped module out of a function and its members."""

    def __init__(self, function, **members):
        self.function = function
        vars(self).update(members)

    def call(self, x):
        return self.function(self, x)


def gradients(model, x):
    y, trace = model.traced_forward(x)
    return model.backprop(trace, np.ones_like(y))


def test_it_equals_the_same_layers_in_a_row(rng, backend):
    layers = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2))
    taped = Net(lambda net, x: np.tanh(net.layers[0](x)) @ net.layers[2].weight.T + net.layers[2].bias, layers=layers)
    x = rng.standard_normal((4, 3))
    (dx, grads), (expected_dx, expected) = gradients(taped, x), gradients(layers, x)
    np.testing.assert_allclose(mg.to_numpy(dx), mg.to_numpy(expected_dx), atol=1e-6, strict=True)
    for path, grad in mg.flatten(expected).items():
        np.testing.assert_allclose(mg.to_numpy(mg.flatten(grads)[f"layers.{path}"]), mg.to_numpy(grad), atol=1e-6)


def test_forward_sees_plain_arrays_and_infers():
    seen = []

    def call(net, x):
        seen.append((type(x), type(net.weight * 2), net.training))
        return F.dropout(net.dropout(x), 1.0)

    net = Net(call, weight=mg.Parameter(ONES), dropout=nn.Dropout(1.0))
    assert net(ONES).all()
    assert not net.traced_forward(ONES)[0].any()
    with mg.inference(net):
        assert net.traced_forward(ONES)[0].all()
    assert nn.Frozen(net).traced_forward(ONES)[0].all()
    assert seen == [(np.ndarray, np.ndarray, False), *[(mg.Tensor, mg.Tensor, flag) for flag in (True, False, False)]]


def test_a_module_made_inside_call_follows_the_tape():
    net = Net(lambda net, x: nn.Dropout(1.0)(net.row[:1](x)), row=nn.Sequential(nn.Linear(3, 2), nn.Linear(2, 1)))
    assert not net.traced_forward(ONES)[0].any()
    with mg.inference(net):
        assert mg.flatten(gradients(net, ONES)[1]).keys() == {"row.0.weight", "row.0.bias"}


def test_ids_reach_a_module_and_a_bare_table():
    net = Net(lambda net, ids: net.words(ids) + net.table[ids], words=nn.Embedding(3, 1), table=mg.Parameter(ONES.T))
    dx, grads = gradients(net, np.array([1, 1, 2]))
    assert dx is None
    assert grads["words"]["weight"].ravel().tolist() == [0, 4, 2]
    assert grads["table"][:, 0].tolist() == [0, 2, 1]


@pytest.mark.parametrize("child", [lambda: nn.Embedding(4, 2), lambda: nn.Sequential(nn.Linear(3, 2), nn.Tanh())])
def test_a_childs_forward_goes_on_the_tape_as_a_call_does(child):
    child, ids = child(), np.array([1, 1, 2])
    expected = mg.flatten(gradients(Net(lambda net, x: net.child(x), child=child), ids)[1])
    net = Net(lambda net, x: net.child.forward(x), child=child)
    assert expected.keys() == net.parameters().keys()
    for grads in gradients(net, ids)[1], mg.grad(lambda net: net.forward(x=ids).sum())(net):
        for path, grad in expected.items():
            np.testing.assert_array_equal(mg.to_numpy(mg.flatten(grads)[path]), mg.to_numpy(grad))


def test_a_childs_forward_is_exported_as_a_call_is(tmp_path):
    pytest.importorskip("onnx")
    inner = Net(lambda net, x: net.layer.forward(x), layer=nn.Linear(3, 2))
    net = Net(lambda net, x: net.inner.forward(x) * 2, inner=inner)
    mg.onnx.export(net, ONES, tmp_path / "net.onnx")
    np.testing.assert_allclose(mg.to_numpy(mg.onnx.load(tmp_path / "net.onnx")(ONES)), mg.to_numpy(net(ONES)), 1e-5)


def test_a_parameter_can_be_an_input_or_an_output():
    net = Net(lambda net, x: (net.layer(net.query), net.query), layer=nn.Linear(3, 1), query=mg.Parameter(ONES))
    y, trace = net.traced_forward(None)
    assert [type(item) for item in (*y, *net(None))] == [np.ndarray] * 4
    grads = net.backprop_params(trace, (np.ones((2, 1)), ONES))
    np.testing.assert_allclose(grads["query"], ONES + net.layer.weight.data)


def test_masks_pass_through_blocks(rng):
    def call(net, x):
        y, mask = net.block((x, nn.Mask(key_padding_mask=x[..., 0] > 1, attn_mask=np.eye(3))))
        assert isinstance(mask, nn.Mask)
        assert isinstance(mask.attn_mask, np.ndarray)
        return net.block((y, mask))[0]

    net = Net(call, block=nn.TransformerEncoderLayer(4, 2, 5, dropout=0.0, activation="gelu"))
    mg.gradcheck(net, rng.standard_normal((2, 3, 4)))


def test_a_tied_weight_is_stepped_once():
    layer = nn.Linear(1, 1, bias=False)
    layer.weight.data[...] = 2
    net = Net(lambda net, x: net.a(x) @ net.again, a=layer, again=layer.weight)
    optim.SGD(lr=0.1).step(net, gradients(net, np.array([[3.0]]))[1])
    assert layer.weight.data.item() == pytest.approx(0.8)


def test_wrappers_keep_their_meaning_inside():
    net = Net(lambda net, x: net.b(net.a(x)), a=nn.LR(nn.Bias(3), 0.1), b=nn.Frozen(nn.Bias(3)))
    grads = gradients(net, ONES)[1]
    assert grads.keys() == {"a"}
    optim.SGD(lr=1.0).step(net, grads)
    np.testing.assert_allclose(net.a.bias.data, -0.2)


def test_backprop_params_skips_what_only_the_input_needs():
    calls = []

    class Spy(nn.Linear):
        def backprop(self, trace, dy):
            calls.append((self.in_features, "dx"))
            return super().backprop(trace, dy)

        def backprop_params(self, trace, dy):
            calls.append((self.in_features, "params"))
            return super().backprop_params(trace, dy)

    net = Net(lambda net, x: net.b(net.a(np.sin(x))), a=Spy(3, 4), b=Spy(4, 1))
    y, trace = net.traced_forward(ONES)
    assert mg.flatten(net.backprop_params(trace, y)).keys() == net.parameters().keys()
    assert calls == [(4, "dx"), (3, "params")]


def test_nested_taped_modules_and_recompute(rng):
    net = Net(lambda net, x: net.inner(x * 2).sum(1) + net.inner.module.weight.sum(), inner=nn.Recompute(Mixer()))
    mg.gradcheck(net, rng.standard_normal((5, 4)))


def test_inputs_take_the_dtype_of_the_parameters_unless_told_not_to():
    net = Net(lambda net, x: x * net.weight, weight=mg.Parameter(ONES))
    assert net(np.ones(3)).dtype == net.traced_forward(np.ones(3))[0].dtype == np.float32
    net.convert_inputs = False
    assert net(np.ones(3)).dtype == np.float64
    assert gradients(net, np.ones(3))[1]["weight"].dtype == np.float32


def test_threads_have_their_own_tapes():
    def call(net, x):
        with ThreadPoolExecutor(1) as pool:
            assert isinstance(pool.submit(lambda: net.weight * 2).result(), np.ndarray)
        return x * net.weight

    assert gradients(Net(call, weight=mg.Parameter(ONES)), ONES)[1]["weight"].all()


def test_an_error_in_call_leaves_no_tape_behind():
    net = Net(lambda net, x: net.layer(x), layer=nn.Linear(4, 1))
    with pytest.raises(errors.ShapeError, match="Layer 'layer'"):
        net.traced_forward(ONES)
    assert isinstance(net.layer.weight * 2, np.ndarray)
    with pytest.raises(errors.UnsupportedError, match="`call"):
        nn.Taped()(ONES)


def test_it_learns(rng, backend):
    x = rng.standard_normal((64, 3))
    target = np.sin(x[:, :1]) * 2
    net = Net(
        lambda net, x: np.sin(x @ net.w) * net.scale,
        w=mg.Parameter(np.full((3, 1), 0.3, np.float32)),
        scale=mg.Parameter(1.0),
    )
    learner = mg.Learner(net, losses.MSE(), optim.Adam(lr=0.05))
    assert [float(learner.step(x, target)) for _ in range(200)][-1] < 1e-4


def test_off_the_tape_a_parameter_acts_as_its_array():
    weight, other = mg.Parameter([[1.0, 2.0]]), mg.Parameter([[1.0, 2.0]])
    assert (weight.T @ weight)[1].tolist() == [2, 4]
    assert np.concatenate([weight, 1 - weight], 1).tolist() == [[1, 2, 0, -1]]
    assert (weight.sum(), weight[0, 1], weight.ndim, (weight == 1).tolist()) == (3, 2, 2, [[True, False]])
    assert np.zeros(2, like=weight).tolist() == [0, 0]
    assert weight in [None, other, weight]
    assert weight not in [other]
    assert len({weight, other, weight, copy.deepcopy(weight)}) == 3
    with pytest.raises(errors.InputTypeError, match=r"\.data"):
        weight += 1
