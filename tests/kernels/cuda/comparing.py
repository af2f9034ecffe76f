"""Holding a CUDA kernel to its reference op."""

import importlib
import pkgutil
import sys

import numpy as np

import minigrad as mg
from minigrad import ops
from minigrad.backend.arrays import on_gpu
from minigrad.backend.kernels import kernels
from minigrad.ops.op import OPS

for _module in pkgutil.iter_modules(ops.__path__):
    importlib.import_module(f"minigrad.ops.{_module.name}")
importlib.import_module("minigrad.optim")  # the optimizers' ops stand beside their rules


def family(name):
    """A module of kernels/cuda. Import it only once the backend is in force, as it binds to CuPy or the stand-in."""
    return importlib.import_module(f"minigrad.kernels.cuda.{name}")


def floats(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def _each_array(function, value):
    if isinstance(value, list | tuple):
        return type(value)(_each_array(function, item) for item in value)
    return function(value) if hasattr(value, "__array_ufunc__") else value


def _in_float64(array):
    return array.astype(np.float64 if array.dtype == np.float32 else array.dtype)


def _upload(array):
    """With the same order of axes in memory, so that a transposed view stays one."""
    axes = np.argsort([-stride for stride in array.strides], kind="stable")
    return mg.asarray(array.transpose(axes).copy(), backend="cuda").transpose(*np.argsort(axes).tolist())


def reference(name, *args):
    """What the reference op gives on the host, in float32."""
    with mg.use_backend("numpy"), np.errstate(all="ignore"):
        return OPS[name].reference(*args)


def assert_same(got, wanted, tolerance):
    if isinstance(wanted, list | tuple):
        for got_item, wanted_item in zip(got, wanted, strict=True):
            assert_same(got_item, wanted_item, tolerance)
    elif isinstance(wanted, np.ndarray | np.generic):
        assert on_gpu(got)
        assert got.shape == wanted.shape
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0) if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(
            mg.to_numpy(got), wanted, tolerance, tolerance * np.clip(scale, 0.1, 100), equal_nan=True
        )
    else:
        assert got == wanted


def check(name, *args, tolerance=1e-5):
    """The kernel accepts `args`, gives what the reference gives in float64, and writes only where that does.

    The emulator runs it twice: first thread first with the guard page after each array, then the other way round.
    Returns the result on the host.
    """
    exact_args = _each_array(_in_float64, args)
    wanted = reference(name, *exact_args)
    device = getattr(sys.modules["cupy"], "emulated_device", None)
    for reverse in (False, True) if device else (False,):
        if device:
            device.reverse = reverse
            device.waits.clear()
        on_device = _each_array(_upload, args)
        got = kernels("cuda")[name](*on_device)
        assert got is not NotImplemented
        assert not (device and device.waits)
        assert_same(got, wanted, tolerance)
        assert_same(on_device, exact_args, tolerance)
    return _each_array(mg.to_numpy, got)
