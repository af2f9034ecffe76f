import tracemalloc

import numpy as np
import pytest

import minigrad as mg
from minigrad import losses, nn, optim
from minigrad.kernels.cpu import KERNELS
from minigrad.kernels.cpu.runtime import memory


@pytest.fixture(autouse=True)
def no_blocks_yet(monkeypatch):
    monkeypatch.setattr(memory, "_blocks", {})
    monkeypatch.setattr(memory, "_others", {})
    monkeypatch.setattr(memory, "_until_trim", 0)


def held():
    return sum(
        block.memory.nbytes for blocks in (*memory._blocks.values(), *memory._others.values()) for block in blocks
    )


def test_a_block_is_reused_only_when_no_view_of_it_is_left():
    first = memory.empty((100, 100))
    address, corner = first.ctypes.data, first.T[:2, :2]
    del first
    second = memory.empty((100, 100))
    assert second.ctypes.data != address
    del corner
    assert memory.empty((100, 100)).ctypes.data == address
    assert address % memory.ALIGNMENT == 0


def test_results_that_a_caller_keeps_are_never_written_again(rng):
    layer, inputs = nn.Linear(64, 128), rng.standard_normal((5, 100, 64), np.float32)
    kept = [(y, y.copy()) for y in map(layer, inputs)]
    for y, copy in kept:
        np.testing.assert_equal(y, copy)


def test_stale_blocks_are_given_back(monkeypatch):
    memory.empty((1 << 20,))
    monkeypatch.setattr(memory, "STALE", -1.0)
    memory.empty((1 << 13,))
    assert held() < 1 << 16


def test_training_settles_on_a_fixed_amount(rng):
    model = nn.Sequential(nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(), nn.Linear(1600, 10))
    learner = mg.Learner(model, losses.CrossEntropy(), optim.Adam())
    x, labels = rng.standard_normal((16, 1, 12, 12), np.float32), rng.integers(10, size=16)
    learner.step(x, labels)
    tracemalloc.start()
    try:
        sizes = []
        for _ in range(300):
            learner.step(x, labels)
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[-1] - sizes[100] < 50_000  # the list of sizes is part of that


def test_attention_needs_memory_in_proportion_to_the_length(rng):
    def needed(length):
        memory._blocks.clear()
        q, k, v = rng.standard_normal((3, 1, 2, length, 16), np.float32)
        settings = (None, True, 0.25, 0.0, 0)
        y, logsumexp = KERNELS["attention"](q, k, v, *settings)
        KERNELS["attention_backward"](y, q, k, v, y, logsumexp, *settings)
        return held()

    assert 0 < needed(2048) <= 4.5 * needed(512)


def keep_outputs(count):
    return [memory.empty((4096,)) for _ in range(count)]


def predict(count):
    learner = mg.Learner(nn.Linear(2, 64), losses.MSE(), optim.SGD(lr=0.1))
    return learner.predict(np.ones((64 * count, 2), np.float32), batch_size=64)


@pytest.mark.parametrize("job", [keep_outputs, predict])
def test_the_search_for_a_block_does_not_grow_with_the_results_that_are_kept(job, monkeypatch):
    looks, take = [0], memory._MemoryBlock.take

    def counted(block, references):
        looks[0] += 1
        return take(block, references)

    def looks_for(count):
        looks[0] = 0
        memory._blocks.clear()
        memory._others.clear()
        job(count)
        return looks[0]

    monkeypatch.setattr(memory._MemoryBlock, "take", counted)
    assert 0 < looks_for(2000) < 4.5 * looks_for(500)


def test_any_number_of_blocks_is_reused_and_at_last_given_back(monkeypatch):
    keep_outputs(500)
    before = held()
    kept = keep_outputs(500)
    assert held() == before and len({array.ctypes.data for array in kept}) == 500
    del kept
    monkeypatch.setattr(memory, "STALE", -1.0)
    memory.empty((1 << 20,))
    assert held() < 1.1 * (4 << 20)
