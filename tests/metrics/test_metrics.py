import numpy as np
import pytest

import minigrad as mg
from minigrad import losses, metrics, nn, optim
from minigrad.errors import LabelError, ShapeError

CLASSIFYING = [
    metrics.Accuracy,
    lambda **options: metrics.TopKAccuracy(2, **options),
    metrics.Precision,
    lambda **options: metrics.Recall(None, **options),
    lambda **options: metrics.FBeta(2, "micro", **options),
    metrics.AUROC,
    metrics.ConfusionMatrix,
    metrics.HammingScore,
    metrics.Perplexity,
]


def score(metric, output, target, cuts=()):
    metric.reset()
    for part, wanted in zip(np.split(output, cuts), np.split(target, cuts), strict=True):
        metric.update(mg.asarray(part), wanted)
    return metric.compute()


def test_counts_by_hand(backend):
    output, target = np.eye(3, dtype=np.float32)[[0, 0, 1, 1, 1, 2]], np.array([0, 1, 1, 1, 2, 0])
    assert score(metrics.Accuracy(), output, target) == 0.5
    assert score(metrics.ConfusionMatrix(), output, target).tolist() == [[1, 0, 1], [1, 2, 0], [0, 1, 0]]
    assert score(metrics.Precision(None), output, target) == pytest.approx([1 / 2, 2 / 3, 0])
    assert score(metrics.FBeta(), output, target) == pytest.approx((1 / 2 + 2 / 3) / 3)
    assert score(metrics.Perplexity(), output * 0, target) == pytest.approx(3)
    assert score(metrics.TopKAccuracy(2), output * 0, target) == 5 / 6
    assert score(metrics.AUROC(), np.array([0.1, 0.4, 0.4, 0.8]), np.array([0, 0, 1, 1])) == 0.875


@pytest.mark.parametrize("make", CLASSIFYING)
def test_layout_batching_and_ignored_labels_make_no_difference(backend, rng, make):
    output, target = rng.normal(size=(24, 4)).astype(np.float32), rng.integers(0, 4, 24)
    expected = score(make(), output, target)
    padded = np.concatenate([output, output[:5]]), np.concatenate([target, [-100] * 5])
    for actual in (
        score(make(), output, target, [1, 1, 20]),
        score(make(), *padded, [7, 24]),
        score(make(), output.reshape(2, 12, 4), target.reshape(2, 12).astype(np.uint8)),
        score(make(), output, target[:, None].astype(np.float32)),
        score(make(dim=1), output.reshape(2, 3, 4, 4).transpose(0, 3, 1, 2), target.reshape(2, 3, 4)),
        score(make(multilabel=False), output, np.eye(4)[target]),
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize("make", [*CLASSIFYING, metrics.MAE, metrics.RMSE, metrics.R2])
def test_no_samples_give_nan_and_a_wrong_shape_an_error(make):
    metric = make()
    metric.update(np.zeros((0, 1)), np.zeros((0, 1)))
    assert np.isnan(metric.compute())
    with pytest.raises(ShapeError, match=r"\(3, 2\).*\(2,\)"):
        metric.update(np.zeros((3, 2)), np.zeros(2, int))


@pytest.mark.parametrize("label", [4, -1, 0.5, np.nan])
@pytest.mark.parametrize("make", CLASSIFYING)
def test_a_bad_label_is_refused(make, label):
    with pytest.raises(LabelError):
        make().update(np.zeros((2, 4)), np.array([0, label]))


def test_r2_keeps_its_digits_far_from_zero(backend, rng):
    target = rng.normal(size=100)
    output = target + 0.3 * rng.normal(size=100)
    expected = 1 - ((output - target) ** 2).sum() / (100 * target.var())
    assert score(metrics.R2(), output + 1e9, target + 1e9, [3, 50]) == pytest.approx(expected, abs=1e-6)
    assert score(metrics.R2(), np.full(7, 0.1), np.full(7, 0.1), [3]) == 1
    assert score(metrics.R2(), np.zeros(7), np.full(7, 0.1), [3]) == 0


def test_a_metric_follows_the_learners_loss():
    def accuracy(loss, output, target, **options):
        learner = mg.Learner(nn.Identity(), loss, optim.Adam(), [metrics.Accuracy(**options)])
        return learner.evaluate([(np.array(output, np.float32), np.array(target))])["accuracy"]

    assert accuracy(losses.CrossEntropy(ignore_index=0), [[0, 1], [0, 1]], [0, 1]) == 1
    assert accuracy(losses.CrossEntropy(ignore_index=0), [[0, 1], [0, 1]], [0, 1], ignore_index=-1) == 0.5
    assert accuracy(losses.BCE(), [[0.2], [0.7]], [[0], [1]]) == 1
    assert accuracy(losses.BCEWithLogits(), [[0.2], [0.7]], [[0], [1]]) == 0.5
    assert accuracy(losses.BCEWithLogits(), [[1, 2], [1, 2]], [[1, 1], [0, 1]]) == 0.5
