"""Helpers for tests that compare whole trees of arrays: outputs, gradients and state."""

import numpy as np

import minigrad as mg
from minigrad.backend.arrays import on_gpu


def map_arrays(change, tree):
    """An array, or tuples of them, with `change` applied to each array."""
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)([map_arrays(change, item) for item in tree])
    return change(tree) if is_array(tree) else tree


def is_array(item):
    return isinstance(item, np.ndarray | np.generic) or on_gpu(item)


def is_float(array):
    return array.dtype.kind == "f"


def snapshot(tree):
    """Host copies of all the arrays of a tree, by path."""
    return {path: mg.to_numpy(leaf).copy() for path, leaf in mg.flatten([tree]).items() if is_array(leaf)}


def assert_same(got, expected, tolerance=0.0):
    """Two trees have the same paths and shapes, and values that agree to `tolerance` of each array's largest."""
    got, expected = snapshot(got), snapshot(expected)
    assert got.keys() == expected.keys()
    for path, values in expected.items():
        assert got[path].shape == values.shape, path
        largest = np.abs(values[np.isfinite(values)].astype(float)).max(initial=1)
        np.testing.assert_allclose(got[path], values, rtol=0, atol=tolerance * largest, err_msg=path)


def scramble(module, rng):
    """Move parameters and running statistics off their start, where ones and zeros hide mistakes."""
    state = module.state_dict()
    for path in module.parameters():
        state[path] = state[path] + 0.3 * rng.standard_normal(state[path].shape)
    for path in state:
        if "running_" in path:
            state[path] = rng.uniform(0.5, 2, state[path].shape)
    module.load_state_dict(state)
    return module


class Recorder:
    """An applyer that writes down `(parameter, gradient, multiplier)` and changes nothing."""

    def __init__(self, calls=None, multiplier=1.0):
        self.calls, self.multiplier = [] if calls is None else calls, multiplier

    def apply(self, parameter, grad):
        self.calls.append((parameter, grad, self.multiplier))

    def scaled(self, multiplier):
        return Recorder(self.calls, self.multiplier * multiplier)
