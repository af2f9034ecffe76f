"""The stand-in's arrays and ufuncs."""

import functools
import inspect
import re
import sys
from types import SimpleNamespace

import cupy as real
import numpy as np

from tests.kernels.cuda.stand_in.device import device

SCALARS = (bool, int, float, complex, np.number, np.bool_)
# Where a device array is no number: CuPy's has no __index__.
SIZES = {"shape", "newshape", "axis", "axes", "reps", "pad_width", "start", "stop", "step", "kth", "k", "shift"}
WAITING_METHODS = {"item", "tolist", "tobytes", "tofile", "nonzero", "compress"}


# Where CuPy's formula for floats is not NumPy's.
FLOAT_FORMULAS = {
    "floor_divide": lambda a, b: np.floor(a / b),
    "remainder": lambda a, b: a - np.floor(a / b) * b,
}


def unwrap(value, seen):
    """The NumPy arrays under an argument. The device arrays that it held are added to `seen`."""
    if type(value) is ndarray:
        seen.append(value)
        return value._host
    if isinstance(value, (list, tuple)):
        items = [unwrap(item, seen) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if hasattr(value, "__array_ufunc__") and not isinstance(value, type):
        raise TypeError(f"Unsupported type {type(value)} among device arrays")
    return value


def on_device(values, order="C"):
    """A new device array with the values of a NumPy array or scalar."""
    if order == "F":
        return ndarray(on_device(values.T)._host.T)
    memory = device.reserve(values.shape, values.dtype if values.dtype.isnative else values.dtype.newbyteorder())
    memory[...] = values
    return ndarray(memory)


def laid_out_like(layout):
    """A new device array whose axes lie in memory in the order of those of a NumPy array."""
    if layout.flags.c_contiguous:
        return ndarray(device.allocate(layout.shape, layout.dtype))
    axes = np.argsort([-stride for stride in layout.strides], kind="stable")
    return ndarray(device.allocate(layout.transpose(axes).shape, layout.dtype).transpose(np.argsort(axes)))


def _wrap(name, result, operands):
    if isinstance(result, (list, tuple)):
        items = [_wrap(name, item, operands) for item in result]
        return items if isinstance(result, list) else tuple(items)
    if not isinstance(result, (np.ndarray, np.generic)):
        return result
    for operand in operands:
        if result is operand._host:
            return operand
        if result.base is not None and np.may_share_memory(result, operand._host):
            return operand._view(result)
    device.routines[name] += 1
    return on_device(result)


@np.errstate(all="ignore")
def compute(name, function, *args, **kwargs):
    """Call NumPy on the memory under device arrays. A view stays a view; all else is new, and in C order."""
    operands = []
    result = function(*unwrap(args, operands), **{key: unwrap(value, operands) for key, value in kwargs.items()})
    if result is None or kwargs.get("out") is not None:
        device.routines[name] += 1
    return _wrap(name, result, operands)


@functools.cache
def signature(function):
    """The signature of one of CuPy's functions. A compiled one has it in the first line of its docstring."""
    try:
        return inspect.signature(function)
    except ValueError:
        parameters = re.match(r"[\w.]+\((.*)\)", function.__doc__)[1]
        untyped = re.sub(r"\b\w+ (?=\w)", "", parameters)
        return inspect.signature(eval(f"lambda {untyped}: None"))


@functools.cache
def _names(function, count, keywords):
    """The parameter that each positional argument goes to. Raises TypeError for a call that does not fit."""
    return list(signature(function).bind(*range(count), **dict.fromkeys(keywords)).arguments)[:count]


def check_call(function, args, kwargs):
    """Refuse arguments that CuPy's `function` does not take, and return the others by name."""
    arguments = dict(zip(_names(function, len(args), tuple(kwargs)), args, strict=False), **kwargs)
    for name in SIZES & arguments.keys():
        unwrap(arguments[name], found := [])
        if found:
            raise TypeError(f"{name} cannot be a device array")
    return arguments


def overriding(args):
    """The method by which an argument takes over an element-by-element kernel, if one has it."""
    hook = "__cupy_override_elementwise_kernel__"
    return next((getattr(arg, hook) for arg in args if hasattr(arg, hook)), None)


def _in_place(name):
    """An operator such as `+=`. Unlike `+`, it calls CuPy's ufunc and does not ask `__array_ufunc__`."""
    return lambda self, other: getattr(sys.modules["cupy"], name)(self, other, self)


def _from_host(value):
    """CuPy reads an object that is no array of its own through NumPy."""
    return np.asarray(value) if hasattr(value, "__array__") and not isinstance(value, (ndarray, *SCALARS)) else value


class ufunc:
    def __init__(self, name):
        self.__name__ = name
        self._real, self._numpy = getattr(real, name), getattr(np, name)

    def __call__(self, *args, out=None, **kwargs):
        if self.__name__ != "matmul" and (own := overriding(args)):
            return own(self._real, *args, **kwargs, **({} if out is None else {"out": out}))
        if len(args) > self._numpy.nin and self._numpy.nout == 1:
            *args, out = args
        if unknown := kwargs.keys() - {"dtype", "casting"}:
            raise TypeError(f"Wrong arguments {unknown}")
        for arg in args:
            if not isinstance(arg, (ndarray, *SCALARS)):
                raise TypeError(f"Unsupported type {type(arg)}")
            if self.__name__.startswith("logical_") and np.iscomplexobj(unwrap(arg, [])):
                raise TypeError(f"Wrong type of arguments for cupy_{self.__name__}")
        return compute(self.__name__, self._formula, *args, **kwargs, **({} if out is None else {"out": out}))

    def _formula(self, *args, **kwargs):
        formula = FLOAT_FORMULAS.get(self._numpy.__name__)
        values = formula(*args) if formula and np.result_type(*args).kind == "f" else None
        result = self._numpy(*args, **kwargs)
        if values is None:
            return result
        result = np.asarray(result)
        result[...] = values
        return result

    def at(self, a, indices, b=None):
        if self.__name__ not in ("add", "maximum", "minimum"):
            raise NotImplementedError(f"`{self.__name__}.at` is not supported for floats")
        if a.dtype.kind == "c" or (a.dtype.itemsize < 4 and (self.__name__, a.dtype) != ("add", np.float16)):
            raise TypeError(f"cupy.{self.__name__}.at does not support {a.dtype}")
        device.routines[f"{self.__name__}.at"] += 1
        with np.errstate(all="ignore"):
            index, values = a._index(indices), np.asarray(unwrap(b, []), a.dtype)
            # The atomic maximum and minimum call fmaxf and fminf, which pass over NaN and round a double.
            {"add": np.add, "maximum": np.fmax, "minimum": np.fmin}[self.__name__].at(a._host, index, values)
            if self.__name__ != "add" and a.dtype == np.float64:
                a._host[index] = a._host[index].astype(np.float32)

    def __getattr__(self, method):
        if method not in ("reduce", "accumulate", "reduceat", "outer"):
            return getattr(self._real, method)
        if method != "outer" and self.__name__ not in ("add", "multiply"):
            raise NotImplementedError(f"`{self.__name__}.{method}` is not supported yet")
        return functools.partial(compute, f"{self.__name__}.{method}", getattr(self._numpy, method))


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __slots__ = ("__weakref__", "_host", "base")
    __array_priority__ = 100

    def __init__(self, host, base=None):
        self._host, self.base = host, base

    def _view(self, host):
        return ndarray(host, self if self.base is None else self.base)

    __iadd__, __isub__, __imul__, __itruediv__ = map(_in_place, ("add", "subtract", "multiply", "true_divide"))
    __ifloordiv__, __imod__, __ipow__ = map(_in_place, ("floor_divide", "remainder", "power"))
    __iand__, __ior__, __ixor__ = map(_in_place, ("bitwise_and", "bitwise_or", "bitwise_xor"))

    shape = property(lambda self: self._host.shape)
    dtype = property(lambda self: self._host.dtype)
    ndim = property(lambda self: self._host.ndim)
    size = property(lambda self: self._host.size)
    data = property(lambda self: SimpleNamespace(ptr=self._host.ctypes.data if self.size else 0))
    device = property(lambda self: sys.modules["cupy"].cuda.Device())

    @property
    def flags(self):
        flags = self._host.flags
        return real._core.flags.Flags(flags.c_contiguous, flags.f_contiguous, True)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        original, value = getattr(real.ndarray, name), getattr(self._host, name)
        if not callable(value):
            return self._view(value) if isinstance(value, np.ndarray) else value

        def method(*args, **kwargs):
            arguments = check_call(original, (self, *args), kwargs)
            if name == "clip" and (own := overriding(args)):
                return own(SimpleNamespace(name="cupy_clip"), self, *args, **kwargs)
            if name in WAITING_METHODS or isinstance(arguments.get("repeats"), ndarray | list | tuple):
                device.wait()
            return compute(name, getattr(np.ndarray, name), self, *args, **kwargs)

        return method

    def get(self, stream=None, order="C"):
        device.wait()
        return self._host.copy(order)

    def set(self, arr):
        if not isinstance(arr, np.ndarray) or (arr.dtype, arr.shape) != (self.dtype, self.shape):
            raise TypeError("Only a numpy.ndarray of the same dtype and shape can be set")
        if not self.flags.forc:
            raise RuntimeError("Cannot set to non-contiguous array")
        device.uploads += 1
        self._host[...] = arr

    def astype(self, dtype, order="K", *, copy=True):
        with np.errstate(all="ignore"):
            converted = self._host.astype(dtype, order, copy=copy)
        if converted is self._host:
            return self
        device.routines["astype"] += 1
        result = laid_out_like(converted)
        result._host[...] = converted
        return result

    def copy(self, order="C"):
        return self.astype(self.dtype, order)

    def take(self, indices, axis=None, out=None):
        indices = indices if isinstance(indices, ndarray) else on_device(np.asarray(indices, int))
        return compute("take", np.take, self, indices, axis, out=out, mode="wrap")

    def _index(self, index):
        """An index as CuPy reads it: host arrays are uploaded, a mask waits, and what is out of range wraps."""
        items = tuple(map(_from_host, index if isinstance(index, tuple) else (index,)))
        if any(isinstance(item, (ndarray, np.ndarray, list, tuple)) for item in items):
            items = self._wrapped(items)
        return tuple(items) if any(item is ... for item in items) else (*items, ...)

    def _wrapped(self, index):
        items = [
            item._host if isinstance(item, ndarray) else np.asarray(item) if isinstance(item, list | tuple) else item
            for item in index
        ]
        spans = [
            0 if item is None or item is ... else item.ndim if getattr(item, "dtype", None) == np.bool_ else 1
            for item in items
        ]
        axis = 0
        for k, (item, span) in enumerate(zip(items, spans, strict=True)):
            if isinstance(item, np.ndarray) and item.dtype == np.bool_:
                device.wait()
            elif isinstance(item, np.ndarray) and item.size == 0:
                items[k] = item.astype(int)
            elif isinstance(item, np.ndarray) and axis < self.ndim and self.shape[axis]:
                items[k] = np.asarray(item.astype(np.int64, casting="same_kind") % self.shape[axis])
            axis += self.ndim - sum(spans) if item is ... else span
        return items

    def __getitem__(self, index):
        index = self._index(index)
        if not any(isinstance(item, np.ndarray | bool) for item in index):
            return self._view(self._host[index])
        device.routines["take"] += 1
        return on_device(self._host[index])

    def __setitem__(self, index, value):
        index, value = self._index(index), _from_host(value)
        if isinstance(value, ndarray):
            value = value._host
        elif np.ndim(value) and not any(isinstance(item, np.ndarray) for item in index):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        device.routines["assign"] += 1
        with np.errstate(all="ignore"):
            self._host[index] = value
            if np.ndim(value) and any(isinstance(item, np.ndarray) for item in index):
                self._first_write_wins(index, value)

    def _first_write_wins(self, index, value):
        """Which of several writes to one entry survives is undefined. NumPy keeps the last, so this keeps the first."""
        places = np.arange(self.size).reshape(self.shape)[index]
        values = np.empty(places.shape, self.dtype)
        values[...] = value
        self._host.flat[places.ravel()[::-1]] = values.ravel()[::-1]

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, numpy_ufunc, method, *inputs, **kwargs):
        operands = (*inputs, *kwargs.get("out", ()))
        if not hasattr(real, numpy_ufunc.__name__):
            return NotImplemented
        if not all(isinstance(operand, (ndarray, np.ndarray, *SCALARS)) for operand in operands):
            return NotImplemented
        if numpy_ufunc.__name__ in ("less", "less_equal", "equal", "not_equal", "greater", "greater_equal"):
            inputs = [x.item() if isinstance(x, np.ndarray) and x.ndim == 0 else x for x in inputs]
        if "out" in kwargs:
            (kwargs["out"],) = kwargs["out"]
        return getattr(getattr(sys.modules["cupy"], numpy_ufunc.__name__), method)(*inputs, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        path = [*function.__module__.split(".")[1:], function.__name__]
        try:
            own = functools.reduce(getattr, path, sys.modules["cupy"])
        except AttributeError:
            return NotImplemented
        if own is function or not all(issubclass(kind, ndarray | np.ndarray) for kind in types):
            return NotImplemented
        return own(*args, **kwargs)

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[k] for k in range(len(self)))

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __format__(self, specification):
        return format(self.get(), specification)

    def __repr__(self):
        return repr(self.get())

    def __copy__(self):
        return self.copy()

    def __deepcopy__(self, memo):
        return self.copy()
