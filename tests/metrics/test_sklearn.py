import numpy as np
import pytest

from minigrad import metrics
from tests.metrics.test_metrics import score

pytestmark = pytest.mark.peers
sk = pytest.importorskip("sklearn.metrics")

CUTS = [7, 64, 65]


def check(metric, output, target, expected):
    np.testing.assert_allclose(score(metric, output, target, CUTS), expected, rtol=1e-6, err_msg=metric.name)


def check_counts(output, target, predicted, averages, **options):
    check(metrics.Accuracy(**options), output, target, sk.accuracy_score(target, predicted))
    check(metrics.HammingScore(**options), output, target, 1 - sk.hamming_loss(target, predicted))
    for average in averages:
        theirs = {"y_true": target, "y_pred": predicted, "average": average, "zero_division": 0}
        check(metrics.Precision(average, **options), output, target, sk.precision_score(**theirs))
        check(metrics.Recall(average, **options), output, target, sk.recall_score(**theirs))
        for beta in (0.5, 1, 2):
            check(metrics.FBeta(beta, average, **options), output, target, sk.fbeta_score(beta=beta, **theirs))


def test_several_classes(backend, rng):
    target = rng.choice(5, 200, p=[0.5, 0.2, 0.2, 0.07, 0.03])
    output = rng.normal(size=(200, 5)) + np.eye(5)[target]
    probabilities = np.exp(output) / np.exp(output).sum(axis=1, keepdims=True)
    check_counts(output, target, output.argmax(1), ["macro", "micro", None])
    check(metrics.ConfusionMatrix(), output, target, sk.confusion_matrix(target, output.argmax(1)))
    check(metrics.TopKAccuracy(3), output, target, sk.top_k_accuracy_score(target, output, k=3))
    for scores, logits in [(output, True), (probabilities, False)]:
        check(metrics.AUROC(logits=logits), scores, target, sk.roc_auc_score(target, probabilities, multi_class="ovr"))
        check(metrics.Perplexity(logits=logits), scores, target, np.exp(sk.log_loss(target, probabilities)))


def test_classes_that_never_occur_or_are_never_predicted(backend, rng):
    target, output = rng.integers(0, 3, 200), rng.normal(size=(200, 5)) - [0, 0, 99, 0, 99]
    check_counts(output, target, output.argmax(1), ["macro", "micro"])


def test_yes_or_no_with_ties(backend, rng):
    target = rng.integers(0, 2, 200)
    output = np.round(rng.normal(size=200) + target - 0.5, 1)
    for scores in (output, output[:, None], np.stack([0 * output, output], axis=1)):
        check_counts(scores, target, output > 0, ["binary", "macro", "micro"])
        check(metrics.AUROC(), scores, target, sk.roc_auc_score(target, output))


def test_several_labels(backend, rng):
    target = rng.integers(0, 2, (200, 4))
    output = rng.normal(size=(200, 4)) + 2 * target - 1
    target[:, 3], output[:, 3] = 0, -1  # a label that nothing has
    check_counts(output, target, output > 0, ["macro", "micro", None], multilabel=True)
    check(metrics.AUROC(multilabel=True), output, target, sk.roc_auc_score(target[:, :3], output[:, :3]))


@pytest.mark.parametrize("shape", [(200,), (200, 1), (200, 3)])
def test_regression(backend, rng, shape):
    target = rng.normal(size=shape).cumsum(axis=0)
    output = target + rng.normal(size=shape)
    check(metrics.MAE(), output, target, sk.mean_absolute_error(target, output))
    check(metrics.RMSE(), output, target, np.sqrt(sk.mean_squared_error(target, output)))
    check(metrics.R2(), output, target, sk.r2_score(target, output))
