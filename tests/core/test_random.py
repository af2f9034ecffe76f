"""The seeded random stream."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, random
from tests.nn.arrays import assert_same


def draws():
    ones = mg.asarray(np.ones((7, 33), np.float32))
    return nn.Linear(3, 2).state_dict(), nn.Dropout().traced_forward(ones)[0], random.normal((5,)), random.uniform((5,))


def test_a_seed_gives_the_same_draws_on_every_backend(backend):
    with mg.use_backend("numpy"):
        mg.seed(5)
        expected = draws()
    mg.seed(5)
    assert_same(draws(), expected, 1e-6)
    mg.seed(6)
    assert not np.array_equal(mg.to_numpy(draws()[1]), expected[1])


def test_the_stream_goes_on_from_a_saved_state():
    draws()
    state, expected = random.get_state(), draws()
    random.set_state(state)
    assert_same(draws(), expected)


def test_replay_leaves_the_real_stream_alone():
    start, expected, end = random.get_state(), draws(), random.get_state()
    with random.replay(start):
        assert_same(draws(), expected)
    assert random.get_state() == end


def test_threads_never_draw_the_same_key():
    with ThreadPoolExecutor(4) as pool:
        keys = set(pool.map(lambda _: random.next_key(), range(2000)))
    assert len(keys) == random.get_state().draws == 2000


@pytest.mark.parametrize(("draw", "mean", "std"), [(random.uniform, 0.5, 12**-0.5), (random.normal, 0, 1)])
def test_distributions(draw, mean, std):
    first, second = draw((50_000,)), draw((50_000,), like=np.zeros(1))
    assert (first.dtype, second.dtype) == (np.float32, np.float64)
    assert (first.mean(), first.std()) == pytest.approx((mean, std), abs=0.02 * std)
    for a, b in [(first, second), (first[1:], first[:-1])]:
        assert abs(np.corrcoef(a, b)[0, 1]) < 0.02


@pytest.mark.parametrize("value", [-1, 2**64, 1.5, "0", None])
def test_a_bad_seed_is_refused(value):
    with pytest.raises(mg.MinigradError, match="A seed is a whole number"):
        mg.seed(value)
