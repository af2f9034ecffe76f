import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from tests.optim.models import TARGET, Weights, X, loss_and_grads, mlp, snapshot, train, value


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
def test_it_solves_least_squares(backend, search):
    model = nn.Linear(3, 2, bias=False)
    train(model, optim.LBFGS(line_search_fn=search), 2)
    np.testing.assert_allclose(value(model.weight), np.linalg.lstsq(X, TARGET)[0].T, atol=1e-3)


def test_the_search_backs_away_from_a_loss_that_is_nan():
    model = Weights(w=[3.0])

    def closure():
        w = value(model.w)
        return (w - np.log(w)).item() if w > 0 else np.nan, {"w": 1 - 1 / w if w > 0 else np.full(1, np.nan)}

    optim.LBFGS(lr=50.0, max_eval=200, line_search_fn="strong_wolfe").step(model, closure)
    np.testing.assert_allclose(value(model.w), 1, atol=1e-3)


def test_it_says_what_it_cannot_do_with_a_multiplier():
    class Own(nn.Wrapper):
        def update(self, applyer, grads):
            self.module.update(applyer, grads)

    model = mlp()
    before = snapshot(model)
    with pytest.raises(mg.MinigradError, match=r"'0.weight' is under nn.LR.*one vector"):
        train(nn.LR(model, 0.1), optim.LBFGS())
    with pytest.raises(mg.MinigradError, match="`update` of Own"):
        train(Own(model), optim.LBFGS())
    with pytest.raises(mg.MinigradError, match="pass a function"):
        optim.LBFGS().step(model, loss_and_grads(model)[1])
    assert snapshot(model) == before


def test_freezing_between_steps_starts_the_memory_afresh():
    model, optimizer = mlp(), optim.LBFGS(max_iter=3)
    train(model, optimizer)
    model[0] = nn.Frozen(model[0])
    body, loss = snapshot(model[0]), loss_and_grads(model)[0]
    assert optimizer.to_record()["memory"] is None
    train(model.astype(np.float32), optimizer)
    assert snapshot(model[0]) == body and loss_and_grads(model)[0] < loss


def test_a_closure_that_fails_changes_nothing():
    model, optimizer = mlp(), optim.LBFGS(max_iter=5)
    train(model, optimizer)
    before, calls = snapshot(model, optimizer), iter(range(3))
    with pytest.raises(StopIteration):
        optimizer.step(model, lambda: (next(calls), loss_and_grads(model))[1])
    assert snapshot(model, optimizer) == before
