"""One battery for every rule, and the rules that PyTorch cannot vouch for."""

import copy
import sys

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from minigrad.backend import faults
from tests.optim.models import Sign, Weights, loss_and_grads, mlp, snapshot, train, value

RULES = [
    optim.SGDRule(),
    optim.SGDRule(momentum=0.9, nesterov=True, weight_decay=0.1),
    optim.AdamRule(weight_decay=0.1),
    optim.AdamRule(amsgrad=True),
    optim.AdamWRule(),
    optim.AdamWRule(cautious=True),
    optim.AdagradRule(weight_decay=0.1),
    optim.RMSpropRule(momentum=0.5, centered=True),
    optim.AdanRule(weight_decay=0.1),
    optim.MuonRule(),
    Sign(),
]
every_rule = pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.kind)


@every_rule
def test_a_rule_learns_and_stays_float32(backend, rule):
    model = mlp()
    before = float(loss_and_grads(model)[0])
    train(model, optim.Optimizer(rule, 0.02), 40)
    assert float(loss_and_grads(model)[0]) < 0.95 * before
    assert all(parameter.dtype == np.float32 for parameter in model.parameters().values())


@every_rule
def test_a_multiplier_scales_the_rate(rule):
    plain = mlp().astype(np.float64)
    wrapped, still = nn.LR(nn.LR(copy.deepcopy(plain), 0.5), 0.25), nn.LR(copy.deepcopy(plain), 0)
    start = snapshot(still)
    for model, lr in [(plain, 0.01), (wrapped, 0.08), (still, 0.08)]:
        train(model, optim.Optimizer(rule, lr), 5)
    assert snapshot(wrapped) == snapshot(plain)
    assert snapshot(still) == start


@every_rule
def test_views_and_other_dtypes_step_like_copies_and_are_left_alone(backend, rule, rng):
    shapes = {"w": (3, 4), "v": (4,), "s": (), "empty": (0, 2)}
    first = Weights(**{name: np.ones(shape, np.float32) for name, shape in shapes.items()})
    second = copy.deepcopy(first)
    views = {
        "w": rng.standard_normal((4, 6)).astype(np.float32).T[::-2],
        "v": np.broadcast_to(np.float32(2), 4),
        "s": np.float64(3),
        "empty": np.zeros((0, 2), int),
    }
    views["w"].flags.writeable = False
    copies = {name: np.array(view, np.float32, order="C") for name, view in views.items()}
    for model, grads in [(first, views), (second, copies)]:
        optimizer = optim.Optimizer(rule, 0.1, clip_value=2.5, clip_global_norm=3.0, l1=0.1)
        optimizer.step(model, grads)
        optim.Optimizer(rule, 0.1).step(model, grads)
    for path, array in first.state_dict().items():
        np.testing.assert_allclose(array, second.state_dict()[path], atol=1e-6)
        np.testing.assert_array_equal(copies[path], views[path])


@every_rule
def test_step_is_step_all_for_one_parameter(rule, rng):
    one, many = np.ones((2, 3)), np.ones((2, 3))
    states = rule.init(one), rule.init(many)
    for grad in rng.standard_normal((3, 2, 3)):
        rule.step(one, grad, states[0], 0.1)
        rule.step_all([many], [grad], [states[1]], [0.1])
    np.testing.assert_array_equal(one, many)


@every_rule
def test_on_numpy_the_step_that_one_reads_is_the_step_that_runs(rule):
    entered = []
    with mg.use_backend("numpy"):
        model, optimizer = mlp(), optim.Optimizer(rule)
        grads, profiler = loss_and_grads(model)[1], sys.getprofile()
        sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code))
        try:
            optimizer.step(model, grads)
        finally:
            sys.setprofile(profiler)
    assert entered.count(type(rule).step.__code__) == 4
    assert faults.__file__ not in {code.co_filename for code in entered}


@pytest.mark.parametrize("base", [optim.SGDRule, optim.AdamRule, optim.AdamWRule, optim.RMSpropRule])
def test_a_subclass_of_a_fused_rule_is_not_bypassed(backend, base):
    class Floored(base):
        def step(self, weight, grad, state, lr):
            super().step(weight, grad, state, lr)
            weight[...] = weight.clip(0.95)

    model = Weights(w=np.ones(2, np.float32))
    optim.Optimizer(Floored(), 0.1).step(model, {"w": np.array([1, -1], np.float32)})
    assert value(model.w)[0] == np.float32(0.95)
    assert value(model.w)[1] > 1.05


@pytest.mark.parametrize("decay", [0.0, 0.2])
def test_adan_follows_its_averages_written_out_as_sums(rng, decay):
    def corrected_average(series, beta):
        weights = beta ** np.arange(len(series))[::-1]
        return weights @ series / weights.sum()

    grads = rng.standard_normal((100, 5))
    deltas = np.diff(grads, axis=0, prepend=grads[:1])
    expected = rng.standard_normal(5)
    model, optimizer = Weights(w=expected), optim.Adan(0.05, weight_decay=decay)
    for t in range(1, 101):
        optimizer.step(model, {"w": grads[t - 1]})
        g, delta = grads[:t], deltas[:t]
        ahead = corrected_average(g, 0.98) + 0.92 * corrected_average(delta, 0.92)
        size = np.sqrt(corrected_average((g + 0.92 * delta) ** 2, 0.99))
        expected = (expected - 0.05 * ahead / (size + 1e-8)) / (1 + 0.05 * decay)
        np.testing.assert_allclose(value(model.w), expected, rtol=0, atol=1e-11)


def test_cautious_decay_only_where_the_signs_agree():
    model = Weights(w=[1.0, 1.0, -1.0, -1.0])
    optim.AdamW(0.1, weight_decay=0.5, cautious=True).step(model, {"w": np.array([2.0, -2.0, 2.0, -2.0])})
    np.testing.assert_allclose(value(model.w), [0.85, 1.1, -1.1, -0.85], atol=1e-8)


def test_muon_steps_have_singular_values_near_one(rng):
    model = Weights(w=np.zeros((6, 9)))
    optim.Muon(1.0).step(model, {"w": rng.standard_normal((6, 9)) * np.logspace(0, -1.5, 6)[:, None]})
    assert np.all(np.abs(np.linalg.svd(value(model.w), compute_uv=False) - 1) < 0.35)


def test_centered_rmsprop_survives_a_steady_gradient(backend):
    model, optimizer = Weights(w=np.zeros(50, np.float32)), optim.RMSprop(alpha=0.5, centered=True)
    grad = np.linspace(0.1, 3, 50, dtype=np.float32)
    for t in range(1, 61):
        before = value(model.w).copy()
        optimizer.step(model, {"w": grad})
        moved = before - value(model.w)
        if t <= 8:  # the variance is g²·αᵗ·(1 − αᵗ)
            np.testing.assert_allclose(moved, 0.01 / np.sqrt(0.5**t * (1 - 0.5**t)), rtol=1e-3)
        # Later it rounds to zero or below, and only eps bounds the step.
        assert np.all((moved > 0) & (moved <= 1.001 * 0.01 * grad / 1e-8))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: optim.SGD(-0.1), "lr"),
        (lambda: optim.SGD(float("nan")), "lr"),
        (lambda: optim.SGD(0.1, nesterov=True), "momentum"),
        (lambda: optim.Adam(betas=(0.9, 1.0)), "betas"),
        (lambda: optim.Adan(betas=(0.9, 0.9)), "3 numbers"),
        (lambda: optim.Adam(mlp().parameters()), "takes no parameters"),
        (lambda: optim.AdamW(weight_decay=-1), "weight_decay"),
        (lambda: optim.RMSprop(alpha=1.5), "alpha"),
        (lambda: optim.Muon(adjust_lr_fn="other"), "adjust_lr_fn"),
        (lambda: optim.LBFGS(line_search_fn="armijo"), "strong_wolfe"),
        (lambda: optim.Adam(clip_norm=-1), "clip_norm"),
        (lambda: optim.Optimizer(Sign), "the class Sign"),
        (lambda: optim.Adam(groups=[{"lr": 0.1}]), "optim.Group"),
        (lambda: optim.Adam(groups=[optim.Group("a", momentum=0.9)]), "no setting 'momentum'"),
        (lambda: optim.Adam(groups=[optim.Group("a", eps=-1)]), "eps"),
        (lambda: optim.Group(mlp()), "path"),
    ],
)
def test_bad_settings_are_refused_by_name(build, message):
    with pytest.raises(mg.MinigradError, match=message):
        build()
