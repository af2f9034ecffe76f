"""The clock is a fake one that only the timed code advances."""

from types import SimpleNamespace

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, timing
from minigrad.core import inspection


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    for module in timing, inspection:
        monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    return clock


def taking(clock, durations):
    durations = iter(durations)

    def fn():
        clock.now += next(durations)

    return fn


def test_the_first_call_and_the_warm_up_are_kept_out_of_the_median(clock):
    found = mg.timeit(taking(clock, [103, 50, 50, 1, 2, 3, 4, 90]), repeat=5)
    assert (found.median, found.spread, found.best, found.compile) == (3, 2, 1, 100)
    assert str(found) == "3 s a call (median of 5; spread 2 s, best 1 s). The first call took 100 s more."


def test_a_quick_function_runs_in_loops_until_the_time_is_up(clock):
    found = mg.timeit(taking(clock, iter(lambda: 1e-6, None)), seconds=0.01)
    assert found.median == pytest.approx(1e-6) and found.loops > 100 and 0.01 <= clock.now < 0.011
    assert len(mg.timeit(taking(clock, iter(lambda: 9.0, None))).samples) == 5


def test_work_that_a_gpu_has_queued_is_waited_for(clock, emulated, monkeypatch):
    queue = []

    def finish():
        clock.now += sum(queue)
        queue.clear()

    stream = SimpleNamespace(synchronize=finish)
    monkeypatch.setattr(mg.xp(mg.asarray([1.0])).cuda, "get_current_stream", lambda: stream)
    assert mg.timeit(lambda: queue.append(2.0), repeat=3).median == 2


def test_each_layer_gets_its_own_time(clock):
    class Slow(nn.Module):
        def __init__(self, seconds):
            self.seconds = seconds

        def traced_forward(self, x):
            clock.now += self.seconds
            return x + 1, None

        def backprop(self, trace, dy):
            clock.now += 10 * self.seconds
            return dy, {}

    twice = Slow(2)
    profile = mg.profile(nn.Sequential(Slow(1), nn.Sequential(twice, twice)), np.ones(3, np.float32))
    found = [(layer.path, layer.calls, layer.forward, layer.backward) for layer in profile.layers]
    assert found == [("", 1, 5, 50), ("0", 1, 1, 10), ("1", 1, 4, 40), ("1.0", 2, 4, 40)]
    assert "80%" in str(profile)


def test_flops_and_the_memory_of_traces(backend):
    x = np.ones((1000, 50), np.float32)[:100]  # only the batch counts, not what it is a view of
    layers = nn.Linear(50, 60), nn.ReLU(), nn.Linear(60, 4)
    profile = mg.profile(nn.Sequential(*layers), x, repeat=1)
    assert [layer.trace_bytes for layer in profile.layers] == [44_000, 20_000, 24_000, 0]
    assert (profile.layers[1].forward_flops, profile.layers[1].backward_flops) == (600_000, 1_200_000)
    assert mg.profile(nn.Recompute(nn.Sequential(*layers)), mg.asarray(x), repeat=1).layers[0].trace_bytes == 20_000


def test_the_memory_of_a_tape():
    class Net(nn.Taped):
        def __init__(self):
            self.weight = mg.Parameter(np.ones((6, 5), np.float32))

        def call(self, x):
            return np.tanh(x @ self.weight.T)

    assert mg.profile(Net(), np.ones((10, 5), np.float32), repeat=1).layers[0].trace_bytes == 4 * (50 + 60 + 60)


@pytest.mark.parametrize("settings", [{"repeat": 0}, {"warmup": -1}, {"seconds": np.nan}, {"repeat": 1.5}])
def test_bad_settings(settings):
    with pytest.raises(mg.MinigradError, match=next(iter(settings))):
        mg.timeit(list, **settings)


def test_a_result_in_place_of_a_function():
    with pytest.raises(mg.MinigradError, match="lambda"):
        mg.timeit(np.ones(3))


def test_a_fallback_from_the_kernels_is_named():
    with mg.use_backend("cpu"):
        model, x = nn.Linear(4, 3).astype(np.float64), np.ones((5, 4))
        timing = mg.timeit(lambda: model(x), repeat=1)
        assert timing.fallbacks == ("linear (float64)",) and "without the backend's kernels" in str(timing)
        assert "linear (float64)" in str(mg.profile(model, x, repeat=1))
        assert not mg.timeit(lambda: x + 1, repeat=1).fallbacks
    with mg.use_backend("numpy"):
        assert "kernels" not in str(mg.timeit(lambda: model(x), repeat=1))


@pytest.mark.parametrize("build", [lambda: nn.Sequential(nn.ReLU(), nn.Tanh()), lambda: nn.Frozen(nn.Linear(4, 3))])
def test_no_training_backward_is_reported_where_nothing_learns(build):
    with mg.use_backend("numpy"):
        text = str(mg.profile(build(), np.ones((5, 4), np.float32), repeat=1))
    assert "training runs no backward" in text and "as training runs them" not in text
