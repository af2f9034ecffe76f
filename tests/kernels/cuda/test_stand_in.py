"""The stand-in's own tests: it refuses what CuPy refuses, and sees every wait.

Those with the `gpu` fixture also run on real CuPy under `make test-gpu`, which checks the likeness itself.
"""

import sys

import numpy as np
import pytest

import minigrad as mg
from tests.kernels.cuda import stand_in

REFUSED = {
    "implicit trip to the host": lambda cupy, x: np.asarray(x),
    "host operand": lambda cupy, x: x + np.ones(3),
    "host operand on the left": lambda cupy, x: np.ones(3) * x,
    "0-d host operand": lambda cupy, x: x * np.array(2.0),
    "list operand": lambda cupy, x: cupy.add(x, [1, 2, 3]),
    "host array in a list": lambda cupy, x: cupy.concatenate([x, np.ones((1, 3))]),
    "host array assigned": lambda cupy, x: x.__setitem__(0, np.ones(3)),
    "device array assigned to the host": lambda cupy, x: np.ones((2, 3)).__setitem__(..., x),
    "where=": lambda cupy, x: cupy.exp(x, where=x > 0),
    "initial=": lambda cupy, x: x.max(initial=0),
    "errstate": lambda cupy, x: cupy.errstate(all="ignore"),
    "maximum.reduce": lambda cupy, x: cupy.maximum.reduce(x),
    "multiply.at": lambda cupy, x: cupy.multiply.at(x, x.argmax(0), 2),
    "take_along_axis without an axis": lambda cupy, x: cupy.take_along_axis(x, x.argsort()),
    "solve that broadcasts": lambda cupy, x: cupy.linalg.solve(x[:, :2], x[None]),
    "read-only flag": lambda cupy, x: x.flags.writeable,
    "objects": lambda cupy, x: cupy.asarray(np.array([object()])),
    "0-d array as a size": lambda cupy, x: range(x.argmax()),
}

WAITS = {
    "get": lambda cupy, x: x.get(),
    "float": lambda cupy, x: float(x.sum()),
    "bool": lambda cupy, x: bool((x > 0).any()),
    "item": lambda cupy, x: x.max().item(),
    "format": lambda cupy, x: f"{x.sum():.2f}",
    "mask": lambda cupy, x: x[x > 0],
    "masked assignment": lambda cupy, x: x.__setitem__(x > 0, 1),
    "nonzero": lambda cupy, x: cupy.nonzero(x),
    "unique": lambda cupy, x: np.unique(x),
    "bincount": lambda cupy, x: cupy.bincount(x.argmax(0)),
    "sliding_window_view": lambda cupy, x: cupy.lib.stride_tricks.sliding_window_view(x, 2, 1),
    "synchronize": lambda cupy, x: cupy.cuda.get_current_stream().synchronize(),
}


def example():
    return sys.modules["cupy"], mg.asarray(np.arange(6, dtype=np.float32).reshape(2, 3))


@pytest.mark.parametrize("mistake", REFUSED)
def test_refuses(mistake, gpu):
    with pytest.raises((TypeError, ValueError, AttributeError, NotImplementedError)):
        REFUSED[mistake](*example())


def test_differs_from_numpy_where_cupy_does(gpu):
    cupy, x = example()
    assert isinstance(x.sum(), cupy.ndarray) and isinstance(x[0, 0], cupy.ndarray)
    assert x[..., cupy.asarray([3, 7])].tolist() == [[0, 1], [3, 4]]
    assert (x.T * 2).flags.c_contiguous and not x.T.astype(np.float64).flags.c_contiguous
    assert cupy.isinf(1 / x[0, 0])  # and no warning
    x[1][1:] += 10
    assert x.tolist() == [[0, 1, 2], [3, 14, 15]]


@pytest.mark.parametrize("wait", WAITS)
def test_counts_a_wait(wait, emulated):
    WAITS[wait](*example())
    assert len(emulated.waits) == 1
    assert emulated.waits[0].startswith("test_stand_in.py")


def test_counts_launches_but_not_views(emulated):
    cupy, x = example()
    assert x.T.swapaxes(0, 1).reshape(-1)[::2].shape == (3,)
    assert np.isnan(cupy.empty(3, np.float32)._host).all()
    assert (emulated.launches, emulated.uploads) == (0, 1)
    cupy.where(x > 0, x, 0).T.reshape(-1)
    assert (emulated.launches, emulated.waits) == (3, [])


def test_leaves_nothing_behind():
    with stand_in.installed():
        inside = sys.modules["cupy"]
        mg.nn.ReLU()(mg.asarray([1.0], np.float32, backend="cuda"))
    assert sys.modules.get("cupy") is not inside
    assert getattr(sys.modules.get("minigrad.kernels.cuda.launcher"), "cupy", None) is not inside


def test_a_missing_tool_skips_but_fails_in_ci(monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    with pytest.raises(pytest.skip.Exception, match="needs a tool"):
        stand_in.require(False, "a tool")
    monkeypatch.setenv("CI", "true")
    with pytest.raises(pytest.fail.Exception, match="needs a tool"):
        stand_in.require(False, "a tool")
