import numpy as np
import pytest

import minigrad as mg
from minigrad import data, losses, nn, optim, train
from tests.train.problems import assert_same_weights, blobs, learner, loader

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


class Root(nn.Module):
    """√(x + 50) is NaN for a very negative x, and has an infinite slope at −50."""

    def traced_forward(self, x):
        y = mg.xp(x).sqrt(x + 50)
        return y, y

    def backprop(self, y, dy):
        return dy / (2 * y), {}


def rooted():
    return nn.Sequential(nn.Bias(5), nn.Sequential(nn.Identity(), Root()), nn.BatchNorm1d(5), nn.Linear(5, 3))


@pytest.mark.parametrize("accumulate", [1, 2])
def test_the_error_names_the_step_and_the_layer_and_the_model_is_unharmed(backend, tmp_path, accumulate):
    good, (x, y) = [blobs(8, seed) for seed in range(2 * accumulate)], blobs(8)
    x[2, 1] = -99
    expected = learner(rooted(), accumulate=accumulate)
    expected.fit(good, progress=False)
    mg.seed(0)
    run = learner(rooted(), accumulate=accumulate, directory=tmp_path)
    with pytest.raises(train.DivergenceError, match=r"step 3.*NaN came from the output of layer '1\.1', Root") as error:
        run.fit([*good, (x, y), *good], checkpoints=train.Checkpoints(every_steps=2), progress=False)
    assert (error.value.step, error.value.layer) == (3, "1.1")
    assert_same_weights(run.model, expected.model, 1e-6)
    saved = train.read_run(tmp_path)
    assert saved.status == "diverged" and [record["step"] for record in saved.steps] == [1, 2]
    assert str(saved.last_checkpoint) in str(error.value)
    fresh = rooted()
    mg.load(saved.last_checkpoint, fresh)
    assert_same_weights(fresh, run.model)


def test_a_finite_loss_with_a_bad_gradient_spoils_no_weight(backend):
    run, (x, y) = learner(rooted()), blobs(8)
    before, x[0, 0] = run.model.state_dict(), -50
    with pytest.raises(train.DivergenceError, match=r"gradients of layer '1\.1'"):
        run.fit([(x, y)], progress=False)
    assert_same_weights(run.model, before)


def test_the_replay_draws_the_same_dropout_mask():
    # Only the draws that keep and scale the −30 push it below −50.
    run, (x, y) = learner(nn.Sequential(nn.Dropout(0.9), Root(), nn.Linear(5, 3))), blobs(2)
    x[:], x[0, 0] = 0, -30
    for _ in range(5):
        with pytest.raises(train.DivergenceError) as error:
            run.fit([(x, y)] * 200, progress=False)
        assert error.value.layer == "1"


def test_step_refuses_a_nan_in_the_data_and_can_go_on():
    run, (x, y) = learner(), blobs(8)
    run.step(x, y)
    before, bad = run.model.state_dict(), x.copy()
    bad[0, 0] = np.nan
    with pytest.raises(train.DivergenceError, match=r"step 2.*layer '0'.*batch itself holds NaN"):
        run.step(bad, y)
    assert_same_weights(run.model, before)
    mg.seed(0)
    undisturbed = learner()
    undisturbed.step(x, y)
    assert run.step(x, y) == undisturbed.step(x, y)
    assert_same_weights(run.model, undisturbed.model)


def test_a_rate_that_is_far_too_high_leaves_finite_checkpoints(backend, tmp_path):
    x = blobs()[0]
    run = mg.Learner(nn.Linear(5, 5), losses.MSE(), optim.SGD(lr=1e3), directory=tmp_path)
    with pytest.raises(train.DivergenceError, match="lower learning rate"):
        run.fit(data.Loader((x, x), 25), epochs=50, progress=False)
    run.restore("last")
    largest = np.max([np.abs(weight).max() for weight in run.model.state_dict().values()])
    assert 1e6 < largest < np.inf  # of an epoch on the way to the overflow, not the first weights


def test_weights_that_overflow_are_never_saved(tmp_path):
    x = blobs()[0] * 1e3
    run = mg.Learner(nn.Linear(5, 5), losses.MSE(), optim.SGD(lr=1e37), directory=tmp_path)
    with pytest.raises(train.DivergenceError, match="'weight' already holds"):
        run.fit([(x, x)], progress=False)
    assert not train.read_run(tmp_path).checkpoints


def test_nan_in_validation_is_logged_and_never_best(tmp_path):
    x, y = blobs(8)
    summary = learner(directory=tmp_path).fit(loader(), [(x * np.nan, y)], progress=False)
    assert np.isnan(train.read_run(tmp_path).epochs[0]["valid_loss"]) and "valid_loss" not in summary.best
    assert "NaN" not in (tmp_path / "log.jsonl").read_text()
