"""What the seeded cases do not reach."""

import math

import numpy as np
import pytest

from minigrad.kernels.cpu import KERNELS
from minigrad.kernels.cpu.conv import winograd
from tests.kernels.cpu.cases import CASES
from tests.kernels.cpu.draw import Draw
from tests.kernels.cpu.guarded import guarded_copy


@pytest.mark.parametrize("label", [-1, 5, 2**40, -(2**62)])
def test_a_label_out_of_range_reads_nothing(label):
    logits = guarded_copy(np.zeros((2, 5), np.float32), at_end=True)
    losses, dlogits = KERNELS["softmax_cross_entropy"](logits, np.array([0, label]), -100, 1.0)
    assert losses[0] == pytest.approx(math.log(5))
    assert np.isnan(losses[1])
    assert not dlogits[1].any()


@pytest.mark.parametrize("id_", [-1, 5, 2**40])
def test_an_id_out_of_range_is_left_to_the_reference(id_):
    table, ids = np.zeros((5, 3), np.float32), np.array([0, id_])
    assert KERNELS["embedding"](table, ids) is NotImplemented
    assert KERNELS["embedding_backward"](table[:2], ids, 5) is NotImplemented


def test_gelu_is_accurate_over_its_whole_range():
    x = np.linspace(-12, 12, 100_001, dtype=np.float32)
    exact = x.astype(np.float64)
    below = np.array([math.erfc(-value / math.sqrt(2)) / 2 for value in exact])
    slope = below + exact * np.exp(-exact * exact / 2) / math.sqrt(2 * math.pi)
    assert (abs(KERNELS["gelu"](x) - exact * below) <= 3e-7 * abs(x)).all()
    np.testing.assert_allclose(KERNELS["gelu_backward"](np.ones_like(x), x), slope, rtol=0, atol=5e-7)


@pytest.mark.parametrize(
    ("name", "function"),
    [("conv", "forward"), ("conv_backward_input", "backward_input"), ("conv_backward_weight", "backward_weight")],
)
def test_the_seeded_cases_take_both_ways_of_convolving(name, function, monkeypatch):
    calls, original = [], getattr(winograd, function)
    monkeypatch.setattr(winograd, function, lambda *args: calls.append(args) or original(*args))
    for seed in range(24):
        KERNELS[name](*CASES[name](Draw(seed)))
    assert 2 <= len(calls) <= 22


def read_only(x):
    x.flags.writeable = False
    return x


@pytest.mark.parametrize(
    "spoil",
    [
        read_only,
        np.asfortranarray,
        np.ma.masked_array,
        np.ndarray.tolist,
        lambda x: x.astype(">f4"),
        lambda x: x.astype(np.int32),
        lambda x: x.astype(np.float64),
        lambda x: x[:-1],
        lambda x: np.float32(1),
        lambda x: None,
    ],
)
@pytest.mark.parametrize("role", [0, 2])
def test_a_step_changes_nothing_unless_every_array_can_be_changed_in_place(spoil, role):
    weights, _, velocities = lists = [[np.ones((3, 4), np.float32) for _ in range(2)] for _ in range(3)]
    lists[role][1] = spoil(lists[role][1])
    assert KERNELS["sgd_step"](*lists, [0.1, 0.1], [2, 2], 0.9, 0.0, 0.0, False) is NotImplemented
    assert (weights[0] == 1).all()
    assert (velocities[0] == 1).all()


def test_a_step_takes_any_spelling_of_float32():
    weight = np.ones(3, np.dtype("<f4", metadata={"from": "a file"}))
    assert KERNELS["sgd_step"]([weight], [read_only(weight.copy())], None, [0.5], [1], 0.0, 0.0, 0.0, False) is None
    assert weight.tolist() == [0.5] * 3
