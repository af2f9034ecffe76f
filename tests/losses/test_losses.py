"""What every loss promises, the numbers that are easy to get wrong, and bad input."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import losses, nn
from minigrad.errors import ConfigError, DataError, InputTypeError, LabelError, ShapeError, UnsupportedError

RNG = np.random.default_rng(1)
A, B, C = RNG.standard_normal((3, 5, 4, 3))
P, Q = RNG.uniform(0.05, 0.95, (2, 5, 4, 3))
LABELS = np.where(RNG.random((5, 4)) < 0.3, -100, RNG.integers(0, 3, (5, 4)))

CASES = {
    "CrossEntropy": (losses.CrossEntropy, {}, A, LABELS),
    "CrossEntropy-weighted": (losses.CrossEntropy, {"weight": [1, 5, 0.5], "label_smoothing": 0.1}, A, LABELS),
    "CrossEntropy-dim": (losses.CrossEntropy, {"dim": 1}, A, RNG.integers(0, 4, (5, 3))),
    "CrossEntropy-probabilities": (losses.CrossEntropy, {"weight": [1, 5, 0.5]}, A, P),
    "NLL": (losses.NLL, {"weight": [1, 5, 0.5]}, A, LABELS),
    "CTC": (losses.CTC, {}, A, np.array([[1, 2], [2, 2], [1, -1], [-1, -1], [2, 1]])),
    "MSE": (losses.MSE, {}, A, B),
    "L1": (losses.L1, {}, A, B),
    "Huber": (losses.Huber, {"delta": 0.4}, A, B),
    "SmoothL1": (losses.SmoothL1, {"beta": 0.4}, A, B),
    "BCE": (losses.BCE, {"weight": [1, 2, 3]}, P, Q),
    "BCEWithLogits": (losses.BCEWithLogits, {"pos_weight": [1, 2, 3]}, A, Q),
    "KLDiv": (losses.KLDiv, {}, A, Q),
    "CosineEmbedding": (losses.CosineEmbedding, {"margin": 0.1}, (A, B), np.sign(C[..., 0])),
    "TripletMargin": (losses.TripletMargin, {"swap": True}, (A, B, C), None),
}
every_loss = pytest.mark.parametrize(("kind", "settings", "y", "target"), CASES.values(), ids=CASES)
every_reduction = pytest.mark.parametrize("reduction", ["mean", "sum", "none"])


def each(function, y, *others):
    return tuple(map(function, y, *others)) if isinstance(y, tuple) else function(y, *others)


def slope(function, y, direction, step=1e-6):
    ahead, behind = (function(each(lambda a, d, h=h: a + h * d, y, direction)) for h in (step, -step))
    return (ahead - behind) / (2 * step)


def test_every_public_loss_has_a_case():
    assert {kind.__name__ for kind, *_ in CASES.values()} == set(losses.__all__) - {"Loss"}


@every_loss
@every_reduction
def test_gradient_agrees_with_finite_differences(rng, kind, settings, y, target, reduction):
    loss, direction = kind(reduction=reduction, **settings), each(lambda a: rng.standard_normal(a.shape), y)
    expected = slope(lambda y: loss.forward(y, target).sum(), y, direction)
    assert np.sum(each(np.vdot, loss(y, target)[1], direction)) == pytest.approx(expected, rel=1e-5)


@every_loss
@every_reduction
def test_forward_goes_on_the_tape(rng, kind, settings, y, target, reduction):
    loss, direction = kind(reduction=reduction, **settings), each(lambda a: rng.standard_normal(a.shape), y)
    mix = rng.standard_normal(loss.forward(y, target).shape)

    def mixed(y):
        return np.sum(loss.forward(y, target) * mix)

    value, dy = mg.value_and_grad(mixed)(y)
    assert value == pytest.approx(mixed(y))
    assert np.sum(each(np.vdot, dy, direction)) == pytest.approx(slope(mixed, y, direction), rel=1e-5)


@every_loss
def test_means_weighted_by_the_denominator_equal_one_large_batch(kind, settings, y, target):
    loss = kind(**settings)
    cuts = slice(0, 1), slice(1, 5)
    batches = [(each(lambda a, rows=rows: a[rows], y), None if target is None else target[rows]) for rows in cuts]
    weights = [loss.denominator(*batch) for batch in batches]
    pooled = np.average([loss.forward(*batch) for batch in batches], weights=weights)
    assert pooled == pytest.approx(loss.forward(y, target))
    if kind is not losses.CTC:  # whose mean first divides each loss by its number of labels
        assert pooled * sum(weights) == pytest.approx(kind(reduction="sum", **settings).forward(y, target))


@every_loss
def test_float32_read_only_views_give_float32(backend, kind, settings, y, target):
    def view(a):
        a = np.asfortranarray(a, np.float32)
        a.flags.writeable = False
        return mg.asarray(a)

    loss = kind(**settings)
    (value, dy), (exact, exact_dy) = loss(each(view, y), target), loss(y, target)
    assert set(np.ravel(each(lambda a: a.dtype, dy))) == {value.dtype} == {np.dtype(np.float32)}
    np.testing.assert_allclose(mg.to_numpy(value), exact, rtol=1e-5)
    np.testing.assert_allclose(each(mg.to_numpy, dy), exact_dy, atol=1e-6)


@every_loss
def test_an_empty_batch_costs_nothing(backend, kind, settings, y, target):
    y = each(lambda a: mg.asarray(a[:0], np.float32), y)
    value, dy = kind(**settings)(y, None if target is None else target[:0])
    assert float(value) == 0
    assert each(lambda a: a.shape, dy) == each(lambda a: a.shape, y)


def test_batchmean_divides_by_the_samples():
    loss = losses.KLDiv("batchmean")
    assert loss.denominator(A, Q) == 5
    assert loss.forward(A, Q) == pytest.approx((Q * (np.log(Q) - A)).sum() / 5)


def test_huge_logits_do_not_overflow(backend):
    value, dy = losses.CrossEntropy()(mg.asarray([[1000, 0], [-1000, -1000]], np.float32), mg.asarray([1, 0]))
    assert float(value) == pytest.approx(500.3466)
    np.testing.assert_allclose(mg.to_numpy(dy), [[0.5, -0.5], [-0.25, 0.25]], atol=1e-6)
    value, dy = losses.BCEWithLogits(reduction="none")(mg.asarray([-1000, 1000, 1000], np.float32), [1, 0, 1])
    np.testing.assert_array_equal(mg.to_numpy(value), [1000, 1000, 0])
    np.testing.assert_allclose(mg.to_numpy(dy), [-1, 1, 0], atol=1e-30)


@pytest.mark.parametrize("weight", [None, [1, 1, 1]])
def test_a_class_that_is_ruled_out_costs_nothing(backend, weight):
    value, dy = losses.CrossEntropy(weight)(mg.asarray([[0, -np.inf, 0]], np.float32), mg.asarray([0]))
    assert float(value) == pytest.approx(np.log(2))
    np.testing.assert_allclose(mg.to_numpy(dy), [[-0.5, 0, 0.5]], atol=1e-6)


@pytest.mark.parametrize("loss", [losses.CrossEntropy(), losses.CrossEntropy([1, 2, 3]), losses.NLL()])
def test_a_batch_of_ignored_labels_gives_zeros(backend, loss):
    y, labels = mg.asarray(A[0], np.float32), mg.asarray(np.full(4, -100))
    value, dy = loss(y, labels)
    assert float(value) == float(loss.denominator(y, labels)) == 0
    assert not mg.to_numpy(dy).any()


@pytest.mark.parametrize("loss", [losses.CrossEntropy(), losses.CrossEntropy(label_smoothing=0.1), losses.NLL()])
@pytest.mark.parametrize("label", [10, -1])
def test_a_label_out_of_range_is_named(backend, loss, label):
    with pytest.raises(LabelError, match=f"{label} is out of range.* 0 to 9"):
        loss(mg.asarray(np.zeros((3, 10), np.float32)), mg.asarray([0, label, 9]))


@pytest.mark.parametrize("labels", [[2, 0], np.uint8([2, 0]), np.int32([2, 0]), np.eye(3, dtype=int)[[2, 0]]])
def test_labels_of_any_integer_kind(backend, labels):
    y = np.float32([[1, 2, 3], [4, 6, 5]])
    assert float(losses.CrossEntropy().forward(mg.asarray(y), labels)) == pytest.approx(1.4076059)


def test_integer_outputs_do_not_wrap():
    assert losses.L1().forward(np.uint8([100]), np.uint8([200])) == 100


@pytest.mark.parametrize("loss", [losses.MSE(), losses.Huber(), losses.BCE(), losses.BCEWithLogits(), losses.KLDiv()])
def test_targets_are_never_broadcast(loss):
    with pytest.raises(ShapeError, match=r"\(3, 1\).*\(3,\).*reshape"):
        loss(np.zeros((3, 1)), np.zeros(3))


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: losses.MSE("average"), ConfigError, "reduction"),
        (lambda: losses.Huber(delta=0), ConfigError, "delta"),
        (lambda: losses.CrossEntropy(label_smoothing=1.5), ConfigError, "label_smoothing"),
        (lambda: losses.CrossEntropy([1, np.nan]), ConfigError, "weight"),
        (lambda: losses.CrossEntropy([[1, 2]]), ConfigError, "one weight a class"),
        (lambda: losses.CrossEntropy([1, 2])(A, LABELS), ShapeError, "2 weights.*3 classes"),
        (lambda: losses.CrossEntropy()(A[None], LABELS[None]), ShapeError, "dim=1"),
        (lambda: losses.CrossEntropy()(A, np.zeros((5, 3), int)), ShapeError, "pass dim=1"),
        (lambda: losses.CrossEntropy(dim=3)(A, LABELS), ShapeError, "axis 3"),
        (lambda: losses.CrossEntropy()(A[0], np.zeros((4, 1), int)), ShapeError, r"\(4,\).*\(4, 1\)"),
        (lambda: losses.CrossEntropy()(A[0], np.zeros(4)), InputTypeError, "integer labels"),
        (lambda: losses.CrossEntropy()((A, B), LABELS), InputTypeError, "tuple"),
        (lambda: losses.MSE()((A, B), A), InputTypeError, "tuple"),
        (lambda: losses.MSE()(A), InputTypeError, "target"),
        (lambda: losses.CrossEntropy()(A), InputTypeError, "target"),
        (lambda: losses.BCE()(A, Q), DataError, "BCEWithLogits"),
        (lambda: losses.BCE()(P, -Q), DataError, "targets from 0 to 1"),
        (lambda: losses.BCE([1, 2])(P, Q), ShapeError, "broadcast"),
        (lambda: losses.KLDiv()(A, np.log(Q)), DataError, "log_target"),
        (lambda: losses.CosineEmbedding()((A, B), np.zeros((5, 4))), LabelError, "1 or -1"),
        (lambda: losses.CosineEmbedding()((A, B), np.ones(5)), ShapeError, r"\(5, 4\)"),
        (lambda: losses.TripletMargin()((A, B)), InputTypeError, "anchor, positive, negative"),
        (lambda: losses.TripletMargin()((A, B, C[:1])), ShapeError, "one shape"),
        (lambda: losses.Loss()(A, B), UnsupportedError, "unreduced"),
    ],
)
def test_bad_input_is_refused_by_name(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()


def test_a_new_loss_gets_reductions_and_the_tape():
    class Quartic(losses.Loss):
        def unreduced(self, y, target):
            return (y - target) ** 4, 4 * (y - target) ** 3

    y, target = np.array([1.0, 3.0]), np.array([0.0, 1.0])
    assert Quartic().forward(y, target) == 8.5
    assert Quartic("sum").forward(y, target) == 17
    np.testing.assert_array_equal(mg.grad(lambda y: Quartic().forward(y, target))(y), [2, 16])


def test_the_tape_gives_the_same_gradients_as_backprop(backend, rng):
    model, loss = nn.Linear(3, 4), losses.CrossEntropy()
    x, labels = mg.asarray(A[0], np.float32), rng.integers(0, 4, 4)
    y, trace = model.traced_forward(x)
    expected = model.backprop(trace, loss(y, labels)[1])[1]
    grads = mg.grad(lambda model: loss.forward(model(x), labels))(model)
    np.testing.assert_allclose(mg.to_numpy(grads["weight"]), mg.to_numpy(expected["weight"]), atol=1e-6)


def test_a_targets_gradient():
    np.testing.assert_allclose(mg.grad(lambda target: losses.MSE("sum").forward(A, target))(B), 2 * (B - A))
    np.testing.assert_allclose(mg.grad(lambda target: losses.KLDiv("sum").forward(A, target))(Q), np.log(Q) + 1 - A)
    one_hot = np.eye(3)[[0, 1, 2, 0]]
    np.testing.assert_allclose(mg.grad(lambda target: losses.NLL().forward(A[0], target))(one_hot), -A[0] / 4)


@every_loss
def test_tensors_give_the_value_and_dy_as_tensors(kind, settings, y, target):
    loss = kind(**settings)
    value, dy = loss(each(lambda a: mg.Tensor(a, requires_grad=True), y), target)
    np.testing.assert_allclose(value.data, loss(y, target)[0])
    np.testing.assert_allclose(each(lambda part: part.data, dy), loss(y, target)[1])


def test_a_second_derivative_is_right_where_the_formula_for_the_value_has_a_corner():
    assert mg.hessian(lambda y: losses.BCEWithLogits().forward(y, np.ones(1)))(np.zeros(1)) == 0.25
