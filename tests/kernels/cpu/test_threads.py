import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad import losses, nn, optim
from minigrad.kernels.cpu import KERNELS
from minigrad.kernels.cpu.runtime.target import X86


def new_model():
    mg.seed(0)
    features = nn.Conv2d(16, 24, 3, padding=1), nn.BatchNorm2d(24), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(24 * 25, 64), nn.ReLU(), nn.Linear(64, 10))


def trained(model=None, steps=3):
    model, rng = new_model() if model is None else model, np.random.default_rng(0)
    learner = mg.Learner(model, losses.CrossEntropy(), optim.SGD(lr=0.01, momentum=0.9))
    for _ in range(steps):
        learner.step(rng.standard_normal((37, 16, 10, 10), np.float32), rng.integers(10, size=37))
    return model.state_dict()


def workers():
    return sum(thread.name == "minigrad" for thread in threading.enumerate())


@pytest.mark.parametrize("threads", [2, 3, 7, 16])
def test_any_number_of_threads_trains_alike_and_repeats_bit_for_bit(threads):
    mg.set_num_threads(1)
    alone = trained()
    mg.set_num_threads(threads)
    together = trained()
    assert workers() == threads - 1
    np.testing.assert_equal(trained(), together)
    for path, value in alone.items():
        np.testing.assert_allclose(together[path], value, atol=1e-5)


def test_python_threads_train_side_by_side():
    mg.set_num_threads(2)
    expected, models = trained(steps=20), [new_model() for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(lambda model: trained(model, 20), models):
            np.testing.assert_equal(found, expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")  # other tests' libraries have threads of their own
def test_both_sides_of_a_fork_go_on_with_their_own_pool():
    mg.set_num_threads(2)
    expected = trained()
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put((trained(), workers())), daemon=True)
    child.start()
    np.testing.assert_equal(results.get(timeout=120), (expected, 1))
    child.join()
    np.testing.assert_equal(trained(), expected)


@pytest.mark.skipif(not X86, reason="only x86 cores slow down on denormals")
def test_denormals_are_flushed_in_kernels_and_nowhere_else():
    tiny = np.full(4, 1e-40, np.float32)
    assert not KERNELS["add"](tiny, tiny).any()
    assert (tiny + tiny).view(np.int32).all()


SMALL_STACKS = """
import threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import minigrad as mg
from minigrad.kernels.cpu import KERNELS

def check():
    a = np.ones((512, 512), np.float32)  # products of this size use the most room
    assert (KERNELS["stacked_matmul"](a.T, a) == 512).all() and (KERNELS["linear"](a[:20], a, None) == 512).all()

threading.stack_size(256 * 1024)
mg.set_num_threads(3)
{}
assert threading.stack_size() == 256 * 1024
"""


@pytest.mark.parametrize("call", ["check()", "ThreadPoolExecutor().submit(check).result()"])
def test_kernels_work_where_new_threads_get_small_stacks(call):
    command = [sys.executable, "-c", SMALL_STACKS.format(call)]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
