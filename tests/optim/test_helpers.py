"""Gradient trees and the moving average."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from tests.optim.models import Weights, mlp, snapshot, train, value

A = {"x": {"w": np.float32([3, 0])}, "b": np.float32([4])}
B = {"x": {"w": np.float32([1, 2])}, "c": np.float32([2])}


def lists(tree):
    assert all(leaf.dtype == np.float32 for leaf in mg.flatten(tree).values())
    return {path: leaf.tolist() for path, leaf in mg.flatten(tree).items()}


def test_tree_arithmetic_counts_a_missing_leaf_as_zeros():
    assert lists(optim.add_grads(A, B)) == {"x.w": [4, 2], "b": [4], "c": [2]}
    assert lists(optim.scale_grads(A, np.float64(2))) == {"x.w": [6, 0], "b": [8]}
    assert lists(optim.blend_grads(A, B, 0.25)) == {"x.w": [2.5, 0.5], "b": [3], "c": [0.5]}
    assert (optim.grad_norm(A), optim.grad_norm({})) == (5, 0)
    assert optim.grad_cosine(A, B) == pytest.approx(3 / 15)
    assert optim.grad_cosine(A, optim.scale_grads(A, 0)) == 0
    assert lists(A) == {"x.w": [3, 0], "b": [4]}


def test_trees_of_other_shapes_are_not_broadcast():
    with pytest.raises(mg.MinigradError, match=r"'x.w'.*\(2,\).*\(1,\)"):
        optim.add_grads(A, {"x": {"w": np.ones(1)}})


def test_zeros_leave_out_what_is_frozen():
    model = nn.Sequential(nn.Frozen(nn.Linear(1, 1)), nn.LR(nn.Linear(2, 1), 0.5))
    assert lists(optim.zero_grads(model)) == {"1.weight": [[0, 0]], "1.bias": [0]}


@pytest.mark.parametrize(("warmup", "expected"), [(False, 0.9 * -0.1 + 0.1 * -2), (True, 2 / 11 * -0.9 + 9 / 11 * -2)])
def test_the_average_follows_its_equation(backend, warmup, expected):
    model = Weights(w=[0.0])
    average = optim.MovingAverage(model, 0.9, warmup)
    optimizer = optim.SGD(1.0, average=average)
    for _ in range(2):
        optimizer.step(model, {"w": np.ones(1)})
    with average.applied():
        np.testing.assert_allclose(value(model.w), expected)
    assert value(model.w) == -2


def test_the_weights_come_back_after_an_error():
    model = mlp()
    average = optim.MovingAverage(model)
    train(model, optim.SGD(0.1))
    before = snapshot(model)
    with pytest.raises(ZeroDivisionError), average.applied():
        assert snapshot(model) != before
        raise ZeroDivisionError
    assert snapshot(model) == before


def test_the_average_follows_a_new_head_and_a_new_dtype():
    model = mlp()
    average = optim.MovingAverage(model)
    old = average.to_record()
    model[2] = nn.Linear(5, 7)
    model.astype(np.float64)
    average.update()
    np.testing.assert_array_equal(average.to_record()["parameters"]["2.weight"], value(model[2].weight), strict=True)
    assert average.to_record()["parameters"]["0.weight"].dtype == np.float64
    with pytest.raises(mg.MinigradError, match=r"'2.weight' has shape \(2, 5\)"):
        average.load_record(old)
