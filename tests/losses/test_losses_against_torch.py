"""Every loss against PyTorch's, over random shapes and settings."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import losses

pytestmark = [pytest.mark.peers, pytest.mark.parametrize("reduction", ["mean", "sum", "none"])]
torch = pytest.importorskip("torch")

TRIALS = 12


def normal(rng, shape, scale=2.0):
    return (scale * rng.standard_normal(shape)).astype(np.float32)


def any_shape(rng, least=1, most=4):
    return tuple(rng.integers(1, 7, rng.integers(least, most + 1)))


def tensor(array):
    return None if array is None else torch.tensor(array.astype(np.float64) if array.dtype.kind == "f" else array)


def compare(ours, theirs, y, target):
    parts = [tensor(part).requires_grad_() for part in (y if isinstance(y, tuple) else (y,))]
    expected = theirs(*parts) if target is None else theirs(*parts, tensor(target))
    expected.sum().backward()
    value, dy = ours(tuple(map(mg.asarray, y)) if isinstance(y, tuple) else mg.asarray(y), target)
    assert value.dtype == np.float32
    assert value.shape == expected.shape
    np.testing.assert_allclose(mg.to_numpy(value), expected.detach(), rtol=1e-4, atol=1e-5, err_msg=repr(ours))
    for got, part in zip(dy if isinstance(y, tuple) else (dy,), parts, strict=True):
        assert got.dtype == np.float32
        assert got.shape == part.shape
        np.testing.assert_allclose(mg.to_numpy(got), part.grad, rtol=1e-4, atol=1e-5, err_msg=repr(ours))


def classes_second(theirs, axis):
    """PyTorch's loss, for scores whose classes are on `axis`."""

    def call(y, target):
        if y.ndim == 1:
            return theirs(y, target)
        return theirs(y.movedim(axis, 1).contiguous(), target.movedim(axis, 1) if target.ndim == y.ndim else target)

    return call


@pytest.mark.parametrize("kind", ["labels", "probabilities", "NLL"])
def test_class_losses(backend, rng, reduction, kind):
    for _ in range(3 * TRIALS):
        y = normal(rng, any_shape(rng))
        dim = int(rng.integers(-y.ndim, y.ndim)) if y.ndim == 4 or rng.random() < 0.3 else None
        axis = -1 if dim is None else dim
        weight = rng.uniform(0.1, 2, y.shape[axis]) if rng.random() < 0.4 else None
        settings = {"reduction": reduction}
        if kind != "NLL":
            settings["label_smoothing"] = float(rng.choice([0, 0, 0.2]))
        if kind == "probabilities":
            target = rng.random(y.shape).astype(np.float32)
        else:
            settings["ignore_index"] = int(rng.choice([-100, -1, y.shape[axis]]))
            target = np.array(rng.integers(0, y.shape[axis], y.sum(axis).shape))
            target.reshape(-1)[1::3] = settings["ignore_index"]
        name = "NLL" if kind == "NLL" else "CrossEntropy"
        theirs = getattr(torch.nn, name + "Loss")(tensor(weight), **settings)
        compare(getattr(losses, name)(weight, dim=dim, **settings), classes_second(theirs, axis), y, target)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("MSE", {}),
        ("L1", {}),
        ("Huber", {}),
        ("Huber", {"delta": 0.3}),
        ("Huber", {"delta": 2.5}),
        ("SmoothL1", {"beta": 0.0}),
        ("SmoothL1", {"beta": 1.7}),
    ],
)
def test_regression_losses(backend, rng, reduction, name, settings):
    for _ in range(TRIALS):
        y, target = normal(rng, (2, *any_shape(rng, 0)))
        ours = getattr(losses, name)(reduction, **settings)
        compare(ours, getattr(torch.nn, name + "Loss")(reduction=reduction, **settings), y, target)


def test_binary_losses(backend, rng, reduction):
    for _ in range(TRIALS):
        shape = any_shape(rng)
        target = (rng.random(shape) < 0.5 if rng.random() < 0.5 else rng.random(shape)).astype(np.float32)
        weight, pos_weight = (rng.uniform(0.1, 3, shape[-1]) if rng.random() < 0.5 else None for _ in range(2))
        p = rng.choice([0, 1, *rng.uniform(0.01, 0.99, 8)], shape).astype(np.float32)
        compare(
            losses.BCE(weight, reduction=reduction), torch.nn.BCELoss(tensor(weight), reduction=reduction), p, target
        )
        compare(
            losses.BCEWithLogits(weight, reduction=reduction, pos_weight=pos_weight),
            torch.nn.BCEWithLogitsLoss(tensor(weight), reduction=reduction, pos_weight=tensor(pos_weight)),
            normal(rng, shape, rng.choice([2, 500])),
            target,
        )


@pytest.mark.filterwarnings("ignore:reduction")
@pytest.mark.parametrize("log_target", [False, True])
def test_kl_divergence(backend, rng, reduction, log_target):
    for _ in range(TRIALS):
        y = -abs(normal(rng, any_shape(rng)))
        target = -abs(normal(rng, y.shape)) if log_target else np.maximum(normal(rng, y.shape, 0.5), 0)
        chosen = "batchmean" if reduction == "mean" and rng.random() < 0.5 else reduction
        compare(
            losses.KLDiv(chosen, log_target), torch.nn.KLDivLoss(reduction=chosen, log_target=log_target), y, target
        )


def test_cosine_embedding(backend, rng, reduction):
    for _ in range(TRIALS):
        a, b = normal(rng, (2, *any_shape(rng, 1, 2)))
        margin, target = rng.uniform(-0.5, 0.5), np.array(rng.choice([-1, 1], a.shape[:-1]))
        theirs = torch.nn.CosineEmbeddingLoss(margin, reduction=reduction)
        compare(losses.CosineEmbedding(margin, reduction=reduction), theirs, (a, b), target)


def test_triplet_margin(backend, rng, reduction):
    for _ in range(2 * TRIALS):
        settings = {"margin": rng.uniform(0.1, 2), "p": rng.choice([1, 2, 3.5]), "swap": bool(rng.integers(2))}
        theirs = torch.nn.TripletMarginLoss(reduction=reduction, **settings)
        y = tuple(normal(rng, (3, *any_shape(rng, 1, 3))))
        compare(losses.TripletMargin(reduction=reduction, **settings), theirs, y, None)
