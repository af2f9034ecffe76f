"""CTC against a sum over every path and against PyTorch, and its bad input."""

import itertools

import numpy as np
import pytest

import minigrad as mg
from minigrad import losses
from minigrad.autodiff import functional as F
from minigrad.errors import InputTypeError, LabelError, ShapeError

SCORES = np.random.default_rng(0).standard_normal((4, 6, 3))
Y = SCORES - np.log(np.exp(SCORES).sum(-1, keepdims=True))
LABELS = np.array([[1, 1, 2], [2, 1, 7], [7, 7, 7], [2, 2, 2]])
TARGET = LABELS, np.array([6, 4, 3, 4]), np.array([3, 2, 0, 3])  # the last row needs five steps


def test_the_loss_sums_over_every_path_and_padding_may_hold_anything(backend):
    y = Y.copy()
    y[1, 4:], y[0, 2, 2] = np.nan, -np.inf
    values, dy = map(mg.to_numpy, losses.CTC(reduction="none")(mg.asarray(y), TARGET))
    for value, row, labels, steps, length in zip(values, y, *TARGET, strict=True):
        paths = itertools.product(range(3), repeat=steps)
        spelling = [path for path in paths if [c for c, _ in itertools.groupby(path) if c] == list(labels[:length])]
        assert np.exp(-value) == pytest.approx(sum(np.exp(row[range(steps), path].sum()) for path in spelling))
    assert np.isfinite(dy).all() and not dy[1, 4:].any() and not dy[3].any()


def test_the_code_runs_on_tensors():
    loss = losses.CTC(zero_infinity=True)
    with mg.use_backend("numpy"):
        through_the_code = mg.grad(lambda y: loss.unreduced(y, TARGET)[0].mean())(Y)
        np.testing.assert_allclose(through_the_code, loss(Y, TARGET)[1], atol=1e-12)


@pytest.mark.peers
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_it_matches_pytorch(reduction):
    torch = pytest.importorskip("torch")
    scores, loss = torch.tensor(SCORES, requires_grad=True), losses.CTC(0, reduction, zero_infinity=True)
    theirs = torch.nn.CTCLoss(0, reduction, True)(scores.log_softmax(-1).transpose(0, 1), *map(torch.tensor, TARGET))
    theirs.sum().backward()
    with mg.use_backend("numpy"):
        np.testing.assert_allclose(loss(Y, TARGET)[0], theirs.detach())
        dscores = mg.grad(lambda scores: loss.forward(F.log_softmax(scores), TARGET).sum())(SCORES)
    np.testing.assert_allclose(dscores, scores.grad, atol=1e-12)


@pytest.mark.parametrize(
    ("y", "target", "error", "message"),
    [
        (Y, LABELS, LabelError, "label 7"),
        (Y, LABELS * 0, LabelError, "label 0"),
        (Y, [[1, -1, 2]] * 4, LabelError, "label -1"),
        (Y, LABELS * 1.0, InputTypeError, "integers"),
        (Y, [[1], [1, 2]], ShapeError, "one length"),
        (Y.swapaxes(0, 1), TARGET, ShapeError, "batch, time, classes"),
        (Y[:, :5], TARGET, ShapeError, "input_lengths"),
        (Y, TARGET[:2], InputTypeError, "target_lengths"),
    ],
)
def test_bad_input_is_refused_by_name(y, target, error, message):
    with pytest.raises(error, match=message):
        losses.CTC()(y, target)
