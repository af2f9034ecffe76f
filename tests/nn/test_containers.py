"""Sequential, Parallel and the wrappers."""

import copy

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from minigrad.errors import ConfigError, ShapeError
from tests.nn.arrays import Recorder, assert_same, snapshot
from tests.nn.feed_forward_cases import noisy_block

pytestmark = pytest.mark.usefixtures("backend")


@pytest.fixture
def x(rng, backend):
    return mg.asarray(rng.standard_normal((6, 5)), np.float32)


def step(model, x):
    """y, dx and grads, where the loss is Σ y² / 2."""
    y, trace = model.traced_forward(x)
    return y, *model.backprop(trace, y)


def test_sequential_is_numbered_or_named():
    first, second = nn.Linear(5, 4), nn.Linear(4, 3, bias=False)
    assert list(nn.Sequential(first, nn.ReLU(), second).parameters()) == ["0.weight", "0.bias", "2.weight"]
    for model in (nn.Sequential(body=first, head=second), nn.Sequential({"body": first, "head": second})):
        assert list(model.parameters()) == ["body.weight", "body.bias", "head.weight"]
        assert model.head is model["head"] is model[-1] is second
        assert (list(model), len(model)) == ([first, second], 2)


def test_sequential_slices_share_layers_and_items_can_be_replaced(x):
    model = noisy_block()
    assert_same(model[2:](model[:2](x)), model(x), 1e-6)
    assert model[2:].parameters()["4.weight"] is model[4].weight
    model[0] = nn.Frozen(model[0])
    assert list(step(model, x)[2]) == ["1", "4"]
    with pytest.raises(ConfigError, match="no layer 'head'"):
        model["head"] = nn.ReLU()


def test_an_empty_sequential_is_the_identity(x):
    assert_same(step(nn.Sequential(), x), (x, x, {}))


@pytest.mark.parametrize("wrap", [nn.Wrapper, nn.Frozen, nn.Residual, nn.Recompute, lambda inner: nn.LR(inner, 0.1)])
def test_a_wrapper_adds_no_path_and_delegates_attributes(wrap):
    plain, wrapped = nn.Sequential(noisy_block()), nn.Sequential(wrap(noisy_block()))
    wrapped.load_state_dict(plain.state_dict())
    assert_same(wrapped.state_dict(), plain.state_dict())
    assert wrap(nn.Linear(2, 3)).out_features == 3


def test_nested_multipliers_multiply(x):
    model = nn.Sequential(nn.LR(nn.Sequential(nn.Bias(5), nn.LR(nn.Bias(5), 0.25)), 0.5), nn.Bias(5))
    recorder = Recorder()
    model.update(recorder, step(model, x)[2])
    multipliers = {id(parameter): multiplier for parameter, _, multiplier in recorder.calls}
    assert [multipliers[id(parameter)] for parameter in model.parameters().values()] == [0.5, 0.125, 1]


@pytest.mark.parametrize(("multiplier", "expected"), [(0.1, 0.989), (0, 1)])
def test_a_multiplier_scales_the_rate_and_not_the_gradient(multiplier, expected):
    model = nn.LR(nn.Diag(1), multiplier)
    optim.AdamW(lr=0.1, weight_decay=0.1).step(model, {"weight": mg.asarray([2], np.float32)})
    assert model.weight.data.item() == pytest.approx(expected, abs=1e-6)


def test_frozen_passes_dx_learns_nothing_and_infers(x):
    block = noisy_block()
    before, stream = block.state_dict(), mg.random.get_state()
    y, dx, grads = step(nn.Frozen(block), x)
    with mg.inference(block):
        assert_same((y, dx, grads), (*step(block, x)[:2], {}), 1e-6)
    assert_same(block.state_dict(), before)
    assert mg.random.get_state() == stream


def test_frozen_can_keep_the_training_behaviour(x):
    block = noisy_block()
    assert step(nn.Frozen(block, inference=False), x)[2] == {}
    assert block.state_dict()["1.running_mean"].all()


def test_residual_adds_its_input_or_a_projection(x):
    inner, projection = nn.Linear(5, 4), nn.Linear(5, 4, bias=False)
    assert_same(nn.Residual(nn.Tanh())(x), x + nn.Tanh()(x), 1e-6)
    model = nn.Residual(inner, shortcut=projection)
    assert_same(model(x), inner(x) + projection(x), 1e-6)
    assert list(model.parameters()) == list(mg.flatten(step(model, x)[2])) == ["weight", "bias", "shortcut.weight"]
    with pytest.raises(ConfigError, match="a `shortcut` of its own"):
        nn.Residual(model, shortcut=nn.Linear(5, 4))


def test_residual_does_not_broadcast(x):
    with pytest.raises(ShapeError, match=r"\(6, 5\), but got shape \(6, 1\).*shortcut="):
        nn.Residual(nn.Linear(5, 1))(x)


def test_parallel_sums_or_concatenates(x):
    a, b, join = nn.Linear(5, 5), nn.Tanh(), mg.xp(x).concatenate
    assert_same(nn.Parallel(a, b)(x), a(x) + b(x), 1e-6)
    assert_same(nn.Parallel(a, b, join="concat")(x), join([a(x), b(x)], 1))
    assert_same(nn.Parallel(a, b, join="concat", dim=0)(x), join([a(x), b(x)], 0))
    assert list(nn.Parallel(left=b, right=a).parameters()) == ["right.weight", "right.bias"]


def test_parallel_keeps_the_dtype_of_its_parameters():
    assert nn.Parallel(nn.Identity(), nn.Linear(2, 2))(np.ones((3, 2))).dtype == np.float32


def test_parallel_gives_a_tuple_to_every_branch(rng):
    model = nn.Parallel(nn.LastStep(), nn.Sequential(nn.LastStep(), nn.Linear(4, 2)), join="concat")
    assert mg.gradcheck(model, (mg.asarray(rng.standard_normal((2, 3, 4))), np.array([3, 1])))


def test_parallel_refuses_outputs_that_do_not_join(x):
    with pytest.raises(ShapeError, match=r"one shape, but got \(6, 5\) from 'a', \(6, 1\) from 'b'"):
        nn.Parallel(a=nn.Identity(), b=nn.Linear(5, 1))(x)
    with pytest.raises(ShapeError, match="apart from axis 0"):
        nn.Parallel(nn.Identity(), nn.Linear(5, 1), join="concat", dim=0)(x)
    with pytest.raises(ShapeError, match="pass dim=1"):
        nn.Parallel(nn.Identity(), join="concat")(x.reshape(1, 2, 3, 5))


@pytest.mark.parametrize("depth", [1, 2])
def test_recompute_gives_the_same_masks_gradients_and_statistics(x, depth):
    plain = nn.Sequential(noisy_block(), nn.Dropout())
    saving = copy.deepcopy(plain)
    for _ in range(depth):
        saving[0] = nn.Recompute(saving[0])
    results = []
    for model in (plain, saving):
        mg.seed(3)
        results.append((step(model, x), step(model, x), model.state_dict(), np.array(mg.random.get_state().draws)))
    assert_same(*results, 1e-6)


def test_recompute_keeps_only_its_input(x):
    _, trace = nn.Recompute(nn.Sequential(nn.Linear(5, 50), nn.Tanh(), nn.Dropout())).traced_forward(x)
    assert_same(list(snapshot(trace).values()), [x])


def test_recompute_replays_the_mode_of_its_first_pass(x):
    block = noisy_block()
    model = nn.Recompute(block)
    with mg.inference(model):
        expected = step(block, x)
        y, trace = model.traced_forward(x)
    assert_same((y, *model.backprop(trace, y)), expected, 1e-6)
