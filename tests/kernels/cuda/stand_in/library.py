"""The module that takes CuPy's place. A name that is not written out here is NumPy's, if CuPy has it too."""

import functools
import struct
from types import ModuleType, SimpleNamespace

import cupy as real
import cupyx
import numpy as np

from tests.kernels.cuda.emulator import Program
from tests.kernels.cuda.stand_in.array import check_call, compute, laid_out_like, ndarray, on_device, overriding, ufunc
from tests.kernels.cuda.stand_in.device import device

# The size of their result depends on the data, or they test the data, though their docstrings do not say so.
WAITING = {
    *("unique", "flatnonzero", "argwhere", "nonzero", "compress", "extract", "trim_zeros", "setdiff1d", "delete"),
    "sliding_window_view",  # it uploads the window's shape, and tests it there
}
# The only functions whose first argument need not be on the device.
FROM_THE_HOST = {
    *("zeros", "ones", "full", "arange", "linspace", "eye", "identity", "tri", "indices", "tril_indices"),
    *("triu_indices", "einsum", "result_type", "can_cast", "isscalar", "ndim", "shape", "size"),
}


def _translate(name, original, function):
    """NumPy's `function` behind the signature of CuPy's `original`."""
    waits = name in WAITING or "may synchronize" in (original.__doc__ or "")

    def call(*args, **kwargs):
        if name == "where" and (own := overriding(args)):
            return own(SimpleNamespace(name="cupy_where"), *args)
        first = next(iter(check_call(original, args, kwargs).values()), None)
        while isinstance(first, list | tuple) and first:
            first = first[0]
        if not isinstance(first, ndarray) and name not in FROM_THE_HOST:
            raise TypeError(f"cupy.{name} needs a device array, not {type(first).__name__}")
        if waits and not (name == "where" and len(args) == 3):
            device.wait()
        return compute(name, function, *args, **kwargs)

    return call


class Mirror(ModuleType):
    """The names that a module of CuPy shares with its counterpart in NumPy."""

    def __init__(self, original, counterpart, **own):
        super().__init__(original.__name__)
        vars(self).update(own, __spec__=original.__spec__, _original=original, _counterpart=counterpart)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        original, counterpart = getattr(self._original, name), getattr(self._counterpart, name)
        if original is counterpart or not (callable(original) or isinstance(original, ModuleType)):
            value = original
        elif isinstance(original, ModuleType):
            value = Mirror(original, counterpart)
        elif isinstance(counterpart, np.ufunc):
            value = ufunc(name)
        else:
            value = _translate(name, original, counterpart)
        setattr(self, name, value)
        return value


def array(obj, dtype=None, copy=True, order="K"):
    if isinstance(obj, ndarray):
        return obj.astype(obj.dtype if dtype is None else dtype, order or "K", copy=bool(copy))
    if isinstance(obj, list | tuple) and obj and all(isinstance(item, ndarray) for item in obj):
        return compute("stack", np.array, obj, dtype)
    values = np.asarray(obj, dtype)
    device.uploads += 1
    device.pinned = max(device.pinned, 1 << values.nbytes.bit_length())
    return on_device(values, "F" if order == "F" or (order != "C" and values.flags.fnc) else "C")


def asarray(a, dtype=None, order=None):
    return array(a, dtype, None, order)


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a)


def empty(shape, dtype=float):
    return ndarray(device.allocate(np.broadcast_shapes(shape), dtype))


def _like(a, dtype, order, shape):
    if not isinstance(a, ndarray):
        raise TypeError(f"Expected a device array, not {type(a).__name__}")
    return laid_out_like(np.empty_like(a._host, dtype, order, shape=shape))


def empty_like(prototype, dtype=None, order="K", *, shape=None):
    return _like(prototype, dtype, order, shape)


def full_like(a, fill_value, dtype=None, order="K", *, shape=None):
    result = _like(a, dtype, order, shape)
    result.fill(fill_value)
    return result


def take(a, indices, axis=None, out=None):
    return a.take(indices, axis, out)


def take_along_axis(a, indices, axis):
    size = a.size if axis is None else a.shape[axis]
    return compute("take_along_axis", lambda x, at: np.take_along_axis(x, at % max(size, 1), axis), a, indices)


def put_along_axis(arr, indices, values, axis):
    size = arr.size if axis is None else arr.shape[axis]
    compute("put_along_axis", lambda x, at, v: np.put_along_axis(x, at % max(size, 1), v, axis), arr, indices, values)


def solve(a, b):
    if b.ndim > 1 and a.shape[:-1] != b.shape[:-1]:
        raise ValueError("a must have (..., M, M) shape and b must have (..., M, K): CuPy does not broadcast them")
    return _unchecked("solve", a, b)


def _unchecked(name, *arrays):
    """A matrix that does not suit gives rubbish and no error, unless CuPy is told to wait and look."""
    checked = cupyx.geterr()["linalg"] == "raise"
    if checked:
        device.wait()
    try:
        return compute(name, getattr(np.linalg, name), *arrays)
    except np.linalg.LinAlgError:
        if checked or arrays[0].ndim < 2 or arrays[0].shape[-1] != arrays[0].shape[-2]:
            raise
        return empty_like(arrays[-1])


inv, cholesky = functools.partial(_unchecked, "inv"), functools.partial(_unchecked, "cholesky")


def _bytes_of(argument):
    """An argument of a raw kernel as CuPy passes it: no check of types, and no regard for strides."""
    if argument is None or isinstance(argument, ndarray):
        return struct.pack("P", 0 if argument is None else argument.data.ptr)
    if isinstance(argument, np.ndarray) and argument.size != 1:
        raise TypeError("Only numpy.ndarrays of size one can be passed by value")
    if not isinstance(argument, np.ndarray | np.generic | int | float):
        raise TypeError(f"Unsupported type {type(argument)}")
    return np.asarray(argument).tobytes()


_program = functools.cache(Program)


class RawModule:
    def __init__(self, code):
        self.code = code

    def get_function(self, name):
        program = _program(self.code)

        def kernel(grid, block, args):
            if type(grid) is not tuple or type(block) is not tuple:
                raise TypeError("grid and block must be tuples")
            device.kernels[name] += 1
            # CuPy rounds an empty grid up to one block.
            program.launch(name, [max(1, n) for n in grid], block, list(map(_bytes_of, args)), device.reverse)

        return kernel


def _memory_info():
    return device.memory, device.memory


_stream = SimpleNamespace(synchronize=device.wait)
cuda = SimpleNamespace(
    Device=lambda: SimpleNamespace(id=0, compute_capability="90", mem_info=_memory_info(), synchronize=device.wait),
    get_current_stream=lambda: _stream,
    memory=SimpleNamespace(OutOfMemoryError=real.cuda.memory.OutOfMemoryError),
    runtime=SimpleNamespace(
        getDevice=lambda: 0,
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda number: {"name": b"emulated GPU"},
        memGetInfo=_memory_info,
    ),
)

cupy = Mirror(
    real,
    np,
    **{own.__name__: own for own in (array, asarray, asnumpy, empty, empty_like, full_like, ndarray, ufunc)},
    **{own.__name__: own for own in (take, take_along_axis, put_along_axis, RawModule)},
    zeros_like=lambda a, *args, **kwargs: full_like(a, 0, *args, **kwargs),
    ones_like=lambda a, *args, **kwargs: full_like(a, 1, *args, **kwargs),
    linalg=Mirror(real.linalg, np.linalg, solve=solve, inv=inv, cholesky=cholesky),
    cuda=cuda,
    random=None,  # its streams are not NumPy's, so minigrad may not use them
    emulated_device=device,
    __version__=real.__version__,
)
