"""Masked arrays, whose mask would be dropped, and float16, whose sums overflow."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import data, losses, metrics, nn, optim
from minigrad.core.trees import leaves
from minigrad.errors import InputTypeError
from tests.losses.test_losses import each, every_loss
from tests.nn.test_contract import CASES, KINDS

SCORES, LABELS = np.random.default_rng(0).uniform(0.1, 0.9, (6, 3)).astype(np.float32), np.arange(6) % 3
METRICS = [(kind, LABELS) for kind in (metrics.Accuracy, metrics.Perplexity, metrics.AUROC, metrics.ConfusionMatrix)]
METRICS += [(kind, 1 - SCORES) for kind in (metrics.MAE, metrics.RMSE, metrics.R2)]


def masked(array):
    return np.ma.array(array, mask=np.arange(array.size).reshape(array.shape) == 0)


def refused():
    return pytest.raises(InputTypeError, match="masked array")


@every_loss
def test_a_loss_refuses_a_mask(kind, settings, y, target):
    with refused():
        kind(**settings)(each(masked, y), target)
    if target is not None:
        with refused():
            kind(**settings)(y, masked(target))


@pytest.mark.parametrize(("kind", "target"), METRICS)
def test_a_metric_refuses_a_mask(kind, target):
    for arrays in (masked(SCORES), target), (SCORES, masked(target)):
        with refused():
            kind().update(*arrays)


def test_every_layer_refuses_a_mask_or_keeps_it(rng):
    silent = set()
    for kind, case in zip(KINDS, CASES, strict=True):
        x = case.x(rng)
        x = (masked(x[0]), *x[1:]) if isinstance(x, tuple) else masked(x)
        with mg.use_backend("numpy"):
            for method in "forward", "traced_forward":
                try:
                    y = getattr(case.build(), method)(x)
                except InputTypeError as error:
                    assert "masked array" in str(error)
                else:
                    if not np.ma.is_masked(y if method == "forward" else y[0]):
                        silent.add(kind.__name__)
    assert not silent


def test_each_way_into_training_refuses_a_mask():
    x = masked(SCORES)
    learner = mg.Learner(nn.Linear(3, 3), losses.CrossEntropy(), optim.SGD(0.1))
    for attempt in (
        lambda: data.Loader((x, LABELS)),
        lambda: data.Loader({"y": masked(LABELS)}),
        lambda: list(data.Loader(list(zip(x, LABELS, strict=True)))),
        lambda: list(data.Loader(lambda: iter(x))),
        lambda: learner.step(x, LABELS),
        lambda: learner.predict(x),
        lambda: mg.asarray(x),
        lambda: mg.Tensor(x),
        lambda: mg.Parameter(x),
    ):
        with refused():
            attempt()


def test_a_mask_that_hides_nothing_is_no_obstacle():
    x, y = next(iter(data.Loader((np.ma.array(SCORES), LABELS))))
    assert losses.CrossEntropy()(np.ma.array(x), y)[0] == pytest.approx(losses.CrossEntropy()(SCORES, LABELS)[0])


@every_loss
def test_float16_gives_the_mean_of_many_rows(kind, settings, y, target):
    loss, y = kind(**settings), each(lambda part: part.astype(np.float16), y)

    def repeated(part):
        return None if part is None else np.tile(part, (6_000,) + (1,) * (part.ndim - 1))

    with mg.use_backend("numpy"):
        expected = loss(each(lambda part: part.astype(np.float32), y), target)[0]
        y, target = each(repeated, y), repeated(target)
        value, dy = loss(y, target)
        assert value == pytest.approx(expected, rel=2e-3) and value.dtype == np.float16
        assert np.isfinite(loss.denominator(y, target)) and np.result_type(*leaves(dy)) == np.float16


def test_a_float16_square_may_pass_the_largest_number_if_the_mean_does_not():
    y = np.array([300] + [0] * 99, np.float16)
    assert losses.MSE()(y, 0 * y)[0] == 900


@pytest.mark.parametrize(("kind", "target"), METRICS)
def test_float16_metrics_of_many_rows(kind, target):
    small, large, scores = kind(), kind(), SCORES.astype(np.float16)
    small.update(scores.astype(np.float32), target)
    large.update(np.concatenate([scores] * 17_000), np.concatenate([target] * 17_000))
    scale = 17_000 if kind is metrics.ConfusionMatrix else 1
    np.testing.assert_allclose(large.compute(), small.compute() * scale, rtol=1e-3)
