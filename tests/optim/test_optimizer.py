"""The adaptor: checks, tied weights, wrappers, groups, clipping, and models that change between steps."""

import copy

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim, schedule
from minigrad.optim.rules import adam
from tests.optim.models import Harmonic, Weights, loss_and_grads, mlp, snapshot, train, value


class Halved(nn.Wrapper):
    def update(self, applyer, grads):
        self.module.update(applyer.scaled(0.5), grads)


class Clamped(nn.Wrapper):
    calls = 0

    def update(self, applyer, grads):
        type(self).calls += 1
        self.module.update(applyer, grads)
        for parameter in self.parameters().values():
            parameter.data[...] = parameter.data.clip(-0.1, 0.1)


class Passing(nn.Wrapper):
    """Changes nothing, but the optimizer cannot know that."""

    def update(self, applyer, grads):
        self.module.update(applyer, grads)


both_ways = pytest.mark.parametrize("wrap", [nn.Wrapper, Passing])


def unit(weight=2.0):
    layer = nn.Linear(1, 1, bias=False)
    layer.weight.data[...] = weight
    return layer


def grads_of_output(model, x=3.0):
    y, trace = model.traced_forward(np.array([[x]], np.float32))
    return model.backprop(trace, mg.xp(y).ones_like(y))[1]


@both_ways
def test_a_tied_weight_is_stepped_once_with_the_summed_gradient(backend, wrap, tmp_path):
    layer = unit()
    model = wrap(nn.Sequential(layer, layer))
    optim.SGD(0.1).step(model, grads_of_output(model))
    np.testing.assert_allclose(value(layer.weight), 0.8, rtol=1e-6)

    optimizer = optim.Adam()
    optimizer.step(model, grads_of_output(model))
    states = optimizer.to_record()["parameters"]
    assert {path: record["state"]["step"] for path, record in states.items()} == {"0.weight": 1}
    mg.save(tmp_path / "tied.h5", model, optimizer)
    mg.load(tmp_path / "tied.h5", model, optimizer)
    assert model.to(backend).module[0].weight is model.module[1].weight


@both_ways
def test_tied_gradients_are_summed_before_they_are_clipped(wrap):
    layer = unit()
    model = wrap(nn.Sequential(layer, layer))
    optim.SGD(0.1, clip_global_norm=1.0).step(model, grads_of_output(model))
    np.testing.assert_allclose(value(layer.weight), 1.9, rtol=1e-6)


@pytest.mark.parametrize("wrap", [lambda m: nn.LR(m, 0.5), Halved, nn.Frozen])
@pytest.mark.parametrize("steps_before", [0, 2])
def test_two_multipliers_on_a_tied_weight_are_refused(wrap, steps_before):
    layer = unit()
    model, optimizer = nn.Sequential(unit(), layer, layer), optim.Adam(0.1)
    for _ in range(steps_before):
        optimizer.step(model, grads_of_output(model))
    model[2] = wrap(layer)
    before = snapshot(model, optimizer)
    with pytest.raises(mg.MinigradError, match="multiplier") as refusal:
        optimizer.step(model, grads_of_output(model))
    assert "'1.weight'" in str(refusal.value) and "'2.weight'" in str(refusal.value)
    assert snapshot(model, optimizer) == before


def test_equal_multipliers_on_a_tied_weight_are_fine():
    layer = unit()
    model = nn.Sequential(Halved(layer), nn.LR(layer, 0.5))
    optim.SGD(0.1).step(model, grads_of_output(model))
    np.testing.assert_allclose(value(layer.weight), 1.4, rtol=1e-6)


@pytest.mark.parametrize(("multiplier", "expected"), [(0.1, pytest.approx(0.989, abs=1e-6)), (0, 1)])
def test_a_multiplier_under_adamw_scales_the_step_and_the_decay(backend, multiplier, expected):
    model = nn.LR(unit(1.0), multiplier)
    optim.AdamW(0.1, weight_decay=0.1).step(model, {"weight": np.array([[2.0]])})
    assert value(model.weight).item() == expected


@pytest.mark.parametrize("steps_before", [0, 2])
def test_an_update_of_ones_own_runs_once_and_sees_the_stepped_weights(backend, steps_before):
    model, optimizer = mlp(), optim.Adam(0.5)
    train(model, optimizer, steps_before)
    model[0], Clamped.calls = Clamped(model[0]), 0
    train(model, optimizer, 3)
    assert Clamped.calls == 3
    assert np.abs(value(model[0].weight)).max() == np.float32(0.1)
    assert optimizer.to_record()["parameters"]["0.weight"]["state"]["step"] == steps_before + 3


def test_an_update_of_ones_own_may_change_the_gradient():
    class Masked(Weights):
        def update(self, applyer, grads):
            applyer.apply(self.w, grads["w"] * mg.asarray([1, 0]))

    model = Masked(w=[1.0, 1.0])
    optim.SGD(0.5).step(model, {"w": np.ones(2)})
    np.testing.assert_array_equal(value(model.w), [0.5, 1])


def test_stepping_in_turn_equals_stepping_at_once():
    first = mlp().astype(np.float64)
    second = copy.deepcopy(first)
    for model in (first, Passing(second)):
        groups = [optim.Group("2", rule=optim.SGDRule(momentum=0.5), lr=Harmonic())]
        train(model, optim.AdamW(0.05, groups=groups, clip_global_norm=0.1, l1=0.01, decay_bias_and_norm=False), 5)
    assert snapshot(first) == snapshot(second)


@both_ways
@pytest.mark.parametrize("steps_before", [0, 1])
@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({"wieght": np.ones((2, 5))}, "'2.wieght'"),
        ({"weight": {"inner": np.ones((2, 5))}}, "'2.weight.inner'"),
        (np.ones((2, 5)), "'2'"),
        ({"weight": np.ones(5)}, r"'2.weight' has shape \(5,\).*\(2, 5\)"),
        ({"weight": np.full((2, 5), "a")}, "'2.weight'"),
    ],
)
def test_a_bad_gradient_is_refused_by_its_path_and_changes_nothing(wrap, steps_before, last, message):
    model, optimizer = wrap(mlp()), optim.Adam(schedule.Cosine(0.1, 10))
    train(model, optimizer, steps_before)
    before = snapshot(model, optimizer)
    with pytest.raises(mg.MinigradError, match=message):
        optimizer.step(model, loss_and_grads(model)[1] | {"2": last})
    assert snapshot(model, optimizer) == before


@both_ways
def test_likely_mistakes_say_their_fix(wrap):
    model = wrap(mlp())
    grads = loss_and_grads(model)[1]
    with pytest.raises(mg.MinigradError, match="unflatten"):
        optim.SGD().step(model, mg.flatten(grads))
    with pytest.raises(mg.MinigradError, match="pass the second"):
        optim.SGD().step(model, (None, grads))
    with pytest.raises(mg.MinigradError, match=r"step\(model, grads\)"):
        optim.SGD().step(grads, model)


def test_a_schedule_that_gives_no_rate_changes_nothing():
    model, optimizer = mlp(), optim.Adam(groups=[optim.Group("2", lr=Harmonic(float("nan")))])
    before = snapshot(model, optimizer)
    with pytest.raises(mg.MinigradError, match="Harmonic gave the rate nan"):
        train(model, optimizer)
    assert snapshot(model, optimizer) == before


@both_ways
def test_a_parameter_without_a_gradient_is_skipped_but_the_schedule_advances(wrap):
    model, optimizer = wrap(Weights(a=[1.0], b=[1.0], c=[1.0])), optim.AdamW(Harmonic())
    optimizer.step(model, {"a": np.ones(1), "b": None})
    optimizer.step(model, {})
    assert value(model.a) < 1 and value(model.b) == value(model.c) == 1
    assert list(optimizer.to_record()["parameters"]) == ["a"]
    assert optimizer.lr == optimizer.lr == 0.1 / 3


@both_ways
def test_lists_and_dicts_of_modules_are_stepped(wrap):
    model = nn.Module()
    model.blocks, model.heads = [unit(), (unit(),)], {"a.b": unit()}
    one = {"weight": np.ones((1, 1))}
    optimizer = optim.SGD(1.0)
    optimizer.step(wrap(model), {"blocks": [one, {"0": one}], "heads": {"a.b": one}})
    assert [value(parameter).item() for parameter in model.parameters().values()] == [1, 1, 1]


@both_ways
def test_a_frozen_layer_keeps_its_state_and_is_left_out_of_the_norm(wrap):
    model, optimizer = wrap(nn.Sequential(unit(), unit())), optim.SGD(0.1, momentum=0.5, clip_global_norm=3.0)
    grads = {"0": {"weight": np.array([[4.0]])}, "1": {"weight": np.array([[3.0]])}}
    optimizer.step(model, {"0": {"weight": np.array([[1.0]])}})
    layer = model.module[0]
    model.module[0] = nn.Frozen(layer)
    optimizer.step(model, grads)
    np.testing.assert_allclose([value(layer.weight), value(model.module[1].weight)], [[[1.9]], [[1.7]]], rtol=1e-6)
    with pytest.raises(mg.MinigradError, match=r"'0\.wieght'"):
        optimizer.step(model, {"0": {"wieght": np.ones((1, 1))}})
    model.module[0] = layer
    optimizer.step(model, {"0": {"weight": np.zeros((1, 1))}})
    np.testing.assert_allclose(value(layer.weight), 1.85, rtol=1e-6)


def steps_by_path(optimizer):
    return {path: record["state"]["step"] for path, record in optimizer.to_record()["parameters"].items()}


def test_a_new_head_starts_afresh_and_the_body_goes_on():
    model, optimizer = mlp(), optim.Adam()
    train(model, optimizer, 2)
    model[2] = nn.Linear(5, 2, bias=False)
    assert steps_by_path(optimizer) == {"0.weight": 2, "0.bias": 2}
    train(model, optimizer)
    assert steps_by_path(optimizer) == {"0.weight": 3, "0.bias": 3, "2.weight": 1}


@pytest.mark.parametrize("before", [None, 1.0, []])
def test_a_parameter_may_take_the_place_of_any_attribute(before):
    model, optimizer = Weights(a=[1.0]), optim.SGD(1.0)
    model.b = before
    optimizer.step(model, {"a": np.ones(1)})
    model.b = mg.Parameter(np.ones(1))
    optimizer.step(model, {"a": np.ones(1), "b": np.ones(1)})
    assert (value(model.a), value(model.b)) == (-1, 0)


@both_ways
@pytest.mark.parametrize("before", [[None], [1.0], [], {0: "none"}, [None] * 100])
def test_a_parameter_may_join_a_list_or_a_dict(wrap, before):
    model, optimizer = wrap(Weights(a=[1.0])), optim.SGD(1.0)
    model.module.items = items = copy.copy(before)
    optimizer.step(model, {"a": np.ones(1)})
    if not items:
        items.append(None)
    items[0] = mg.Parameter(np.ones(1))
    optimizer.step(model, {"items": [np.ones(1)]})
    assert value(items[0]) == 0


def test_a_parameter_that_moves_takes_the_group_of_its_new_path():
    model, parameter = nn.Module(), mg.Parameter(np.zeros(1))
    model.slow, model.fast = [parameter], []
    optimizer = optim.SGD(1.0, groups=[optim.Group(lambda path, _: path.startswith("fast"), lr=10.0)])
    optimizer.step(model, {"slow": [np.ones(1)]})
    model.fast.append(model.slow.pop())
    optimizer.step(model, {"fast": [np.ones(1)]})
    assert value(parameter) == -11
    model.last = vars(model).pop("fast")
    optimizer.step(model, {"last": [np.ones(1)]})
    assert value(parameter) == -12


def test_groups_are_not_chosen_again_when_only_numbers_change():
    model, asked = nn.LR(Weights(w=[0.0]), 1.0), []
    model.history = [0.0] * 100
    optimizer = optim.SGD(1.0, groups=[optim.Group(lambda path, _: asked.append(path))])
    for multiplier in (1.0, 0.5, 0.25):
        model.multiplier = multiplier
        model.history.append(multiplier)
        optimizer.step(model, {"w": np.ones(1)})
    assert asked == ["w"] and value(model.w) == -1.75


def test_an_optimizer_belongs_to_the_first_model_that_it_steps():
    model, optimizer = mlp(), optim.Adam()
    with pytest.raises(mg.MinigradError):
        optimizer.step(mlp(), {"9": np.ones(1)})
    train(model, optimizer)
    train(nn.Sequential(net=nn.LR(model, 0.5)), optimizer)
    assert steps_by_path(optimizer)["net.0.weight"] == 2
    other = mlp()
    before = snapshot(other, optimizer)
    with pytest.raises(mg.MinigradError, match="first model"):
        train(other, optimizer)
    assert snapshot(other, optimizer) == before


def test_a_copy_of_model_and_optimizer_goes_on_alike():
    model, optimizer = mlp(), optim.Adam(schedule.Cosine(0.1, 9), decay_bias_and_norm=False)
    train(model, optimizer, 2)
    twins = copy.deepcopy((model, optimizer))
    train(model, optimizer, 2)
    train(*twins, 2)
    assert snapshot(*twins) == snapshot(model, optimizer)


def test_state_follows_the_dtype_and_the_device(backend):
    with mg.use_backend("numpy"):
        model, optimizer = Weights(w=np.zeros(3, np.float32)), optim.Adam(1e-3)
    for dtype, where in [(np.float32, "numpy"), (np.float64, backend), (np.float32, backend), (np.float32, "cpu")]:
        optimizer.step(model.astype(dtype).to(where), {"w": np.ones(3)})
        assert optimizer.to_record()["parameters"]["w"]["state"]["square"].dtype == model.w.dtype == dtype
    assert steps_by_path(optimizer) == {"w": 4}
    np.testing.assert_allclose(value(model.w), -4e-3, rtol=1e-4)


def test_each_group_is_one_fused_call(monkeypatch):
    calls = []
    monkeypatch.setattr(adam, "adam_step", lambda weights, *rest: calls.append(len(weights)))
    with mg.use_backend("cpu"):
        train(nn.Sequential(nn.LR(nn.Linear(3, 3), 0.1), mlp()), optim.Adam())
        train(mlp(), optim.Adam(groups=[optim.Group("*.bias", lr=0.1)]))
    assert calls == [6, 2, 2]


def test_the_last_matching_group_wins():
    model = nn.Sequential(body=Weights(w=[0.0], v=[0.0]), head=Weights(w=[0.0], v=[0.0]), header=Weights(w=[0.0, 0.0]))
    shared = Harmonic(4.0)
    groups = [
        optim.Group("head", lr=shared),
        optim.Group(["*.v"], lr=shared, momentum=0.5),
        optim.Group(lambda path, parameter: parameter.shape == (2,), rule=optim.AdamRule()),
    ]
    optimizer = optim.SGD(1.0, groups=groups)
    for _ in range(2):
        optimizer.step(model, mg.unflatten({path: np.full(p.shape, 3.0) for path, p in model.parameters().items()}))
    ends = {path: array[0] for path, array in model.state_dict().items()}
    assert ends == pytest.approx({"body.w": -6, "head.w": -18, "body.v": -21, "head.v": -21, "header.w": -2})


def test_a_pattern_that_matches_nothing_is_an_error():
    with pytest.raises(mg.MinigradError, match=r"'haed' matches no parameter.*0\.weight"):
        train(mlp(), optim.SGD(groups=[optim.Group(["0", "haed"], lr=0.1)]))


def test_biases_and_norms_can_be_spared_all_decay():
    model = nn.Sequential(nn.Linear(2, 2), nn.LayerNorm((2, 2)))
    before = model.state_dict()
    optim.AdamW(0.1, weight_decay=0.5, l1=1.0, l2=1.0, decay_bias_and_norm=False).step(model, optim.zero_grads(model))
    assert [path for path, array in model.state_dict().items() if (array != before[path]).any()] == ["0.weight"]


def test_penalties_are_added_after_clipping():
    model = Weights(w=[2.0, -2.0, 0.0], v=[2.0])
    optimizer = optim.SGD(1.0, l1=0.1, l2=0.25, clip_value=0.01, groups=[optim.Group("v", l1=0)])
    optimizer.step(model, {"w": np.ones(3), "v": np.ones(1)})
    np.testing.assert_allclose([*value(model.w), *value(model.v)], [1.39, -1.41, -0.01, 1.49])


@pytest.mark.parametrize("scale", [1, 1e25])
@pytest.mark.parametrize(
    ("option", "expected"), [("clip_norm", [0.6, 0.8, 1]), ("clip_global_norm", [3 / 13, 4 / 13, 12 / 13])]
)
def test_clipping_by_norm_even_where_float32_squares_overflow(backend, option, expected, scale):
    model = Weights(a=np.zeros(2, np.float32), b=np.zeros(1, np.float32))
    optim.SGD(1.0, **{option: 1.0}).step(model, {"a": np.float32([-3, -4]) * scale, "b": np.float32([-12]) * scale})
    np.testing.assert_allclose([*value(model.a), *value(model.b)], expected, rtol=1e-5)


def test_the_rate_can_be_set_between_steps():
    model, optimizer = Weights(w=[0.0]), optim.SGD(1.0)
    optimizer.step(model, {"w": np.ones(1)})
    optimizer.lr = optimizer.lr / 4
    optimizer.step(model, {"w": np.ones(1)})
    assert value(model.w) == -1.25
