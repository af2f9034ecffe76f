"""Mistakes in a layer of one's own, met without `gradcheck`: an error, a note from `fit`, or a flag in `explain`."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import losses, nn, optim
from tests.nn.test_gradcheck_mistakes import NoTrace, Scale, Swapped


class Changed(Scale):
    def __init__(self, change):
        super().__init__()
        self.change = change

    def backprop(self, x, dy):
        return self.change(*super().backprop(x, dy))


class Around(nn.Taped):
    def __init__(self, inner):
        self.inner = inner

    def call(self, x):
        return self.inner(x)


class GoesRoundTheTape(nn.Taped):
    def __init__(self):
        self.w = mg.Parameter(np.ones(3, np.float32))

    def call(self, x):
        return x * self.w.data


HOLDERS = [lambda layer: layer, nn.Sequential, nn.Residual, nn.Recompute, lambda layer: nn.LR(layer, 0.5), Around]
X = np.random.default_rng(0).standard_normal((8, 3)).astype(np.float32)


def between(layer):
    return nn.Sequential(nn.Linear(3, 3), layer, nn.Linear(3, 3))


def fit(model):
    mg.Learner(model, losses.MSE(), optim.SGD(lr=0.01)).fit([(X, X)] * 2, epochs=2)


@pytest.mark.parametrize("hold", HOLDERS)
@pytest.mark.parametrize("rows", [1, 2, 7])
def test_an_output_without_a_trace_is_an_error(hold, rows):
    model, x = hold(NoTrace()), X[:rows]
    for use in (
        lambda: model(x),
        lambda: model.traced_forward(x),
        lambda: mg.grad(lambda x: model(x).sum())(x),
        lambda: mg.Learner(model, losses.MSE(), optim.SGD(lr=0.1)).step(x, x),
    ):
        with pytest.raises(mg.MinigradError, match=r"NoTrace\(\),? returned one array .* \(y, trace\)"):
            use()


@pytest.mark.parametrize("hold", HOLDERS)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda dx, grads: (grads, dx), "Swap the two"),
        (lambda dx, grads: (grads, None), "Swap the two"),
        (lambda dx, grads: ({}, dx), "Swap the two"),
        (lambda dx, grads: dx, "returned one array"),
        (lambda dx, grads: None, "returned nothing"),
        (lambda dx, grads: (dx, grads["w"]), "Put it in a dict"),
        (lambda dx, grads: (dx, grads, None), "a tuple of 3"),
    ],
)
def test_a_backprop_that_returns_something_else_is_an_error(hold, change, message):
    learner = mg.Learner(between(hold(Changed(change))), losses.MSE(), optim.SGD(lr=0.1))
    with pytest.raises(mg.MinigradError, match=f"Layer '1.*Changed.*{message}"):
        learner.step(X[:2], X[:2])


def test_the_guard_wraps_only_what_a_user_wrote():
    assert hasattr(Swapped.backprop.__wrapped__, "__wrapped__")
    assert not hasattr(nn.Linear.backprop.__wrapped__, "__wrapped__")


@pytest.mark.parametrize("hold", [lambda layer: layer, lambda layer: nn.LR(layer, 0.5), Around])
@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Changed(lambda dx, grads: (None, grads)), "returns None for dx"),
        (lambda: Changed(lambda dx, grads: (dx, {})), "leaves 'w' out"),
        (lambda: Changed(lambda dx, grads: (dx, None)), "leaves 'w' out"),
        (lambda: Changed(lambda dx, grads: (dx, {"w": None})), "leaves 'w' out"),
        (GoesRoundTheTape, "not its `.data`"),
    ],
)
def test_a_missing_gradient_gets_one_note_and_one_flag(hold, build, message, capsys):
    model = between(hold(build()))
    (flag,) = mg.explain(model, X, X, losses.MSE()).flags
    assert flag.path.startswith("1") and flag.kind == "no gradient" and message in flag.message
    fit(model)
    (note,) = [line for line in capsys.readouterr().err.splitlines() if "gradient" in line]
    assert f"Layer {flag.path!r}" in note and message in note


def test_a_gradient_that_nobody_needs_is_not_missed(capsys):
    def no_dx():
        return Changed(lambda dx, grads: (None, grads))

    frozen = Changed(lambda dx, grads: (dx, {}))
    frozen.w.frozen = True
    assert mg.gradcheck(between(frozen), X, order=2, samples=0)
    for model in [
        between(frozen),
        nn.Sequential(no_dx(), nn.Linear(3, 3)),
        nn.Sequential(nn.Frozen(nn.Linear(3, 3)), nn.Tanh(), no_dx()),
        between(nn.Frozen(Changed(lambda dx, grads: (dx, {})))),
        nn.Sequential(shared := Scale(), Around(shared)),
    ]:
        assert not mg.explain(model, X, X, losses.MSE()).flags
        fit(model)
        assert "gradient" not in capsys.readouterr().err


@pytest.mark.parametrize("hold", [lambda layer: layer, nn.Sequential, Around])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda dx, grads: (dx, {"w": dx}), "'w' has shape (8, 3), but 'w' has shape (3,)"),
        (lambda dx, grads: (dx, {"w": grads["w"].sum()}), "'w' has shape ()"),
        (lambda dx, grads: (dx, {"weight": grads["w"]}), "the key 'weight', but the parameters are 'w'"),
        (lambda dx, grads: (dx.T, grads), "x has shape (3, 8)"),
    ],
)
def test_a_gradient_of_the_wrong_shape_or_key_is_flagged(hold, change, message):
    explanation = mg.explain(between(hold(Changed(change))), X, X, losses.MSE())
    (flag,) = [flag for flag in explanation.flags if flag.kind == "wrong gradient"]
    assert flag.path.startswith("1") and message in flag.message and message in repr(explanation)


def test_a_dict_key_with_a_dot_trains(backend):
    class Dotted(nn.Taped):
        def __init__(self):
            self.parts = {"a.b": nn.Linear(3, 3), "a.c.d": mg.Parameter(np.ones(3, np.float32))}

        def call(self, x):
            return self.parts["a.b"](x) * self.parts["a.c.d"]

    model = Dotted()
    before = model.state_dict()
    assert mg.gradcheck(model, X, samples=1)
    fit(model)
    assert all((array != before[path]).all() for path, array in model.state_dict().items())


@pytest.mark.parametrize(
    ("build", "x"),
    [
        (lambda: nn.Linear(3, 4), X),
        (lambda: nn.Conv1d(1, 4, 2), X[:, None]),
        (lambda: nn.LayerNorm(4), X.reshape(6, 4)),
        (lambda: nn.BatchNorm1d(4), X.reshape(6, 4)),
    ],
)
def test_a_bias_of_the_wrong_shape_is_named(build, x, backend):
    model = nn.Sequential(build(), nn.ReLU())
    model[0].bias.data = mg.asarray(np.zeros(5, np.float32))
    for method in model.forward, model.traced_forward:
        with pytest.raises(mg.errors.ShapeError, match=r"bias' was built with shape \(4,\) but now has shape \(5,\)"):
            method(x)
