"""What lets a Parameter, a Buffer and a Tensor stand in a NumPy expression, and how they find the tape."""

import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np

from minigrad.backend import cuda
from minigrad.backend.arrays import ArrayProxy, xp


class Recorder(Protocol):
    """The tape, as parameters and modules see it."""

    training: bool
    fuses: bool  # whether it lets neighbouring layers run as one op, or has to see each
    running: Any  # the module whose own code runs on it, or None

    def operand(self, owned: Any) -> Any:
        """What stands for a Parameter or a Buffer in an expression."""

    def call(self, module: Any, x: Any) -> Any:
        """Run a module, and record it."""

    def intercept(self, module: Any, method: Callable[..., Any], name: str, args: Any, kwargs: Any) -> Any:
        """Run one of a module's four methods, and record it."""


recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)

CREATORS = {getattr(np, name) for name in cuda.CREATORS}


def create_beside(like: Any, creator: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call the counterpart of one of `CREATORS` in the library of `like`. NumPy adds a `device` that CuPy refuses."""
    settings = {name: setting for name, setting in kwargs.items() if name != "device"}
    return getattr(xp(like), creator.__name__)(*args, **settings)


def _method(function: Any) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: function(self, *args, **kwargs)


def _operators(ufunc: np.ufunc) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """An operator and its reflection."""
    return (lambda self, other: ufunc(self, other)), (lambda self, other: ufunc(other, self))


class Operand(ArrayProxy):
    """The operators and methods of an array, each spelled as the NumPy function that does the same.

    A subclass keeps its array in `data`, and decides what those functions do through NumPy's two protocols,
    `__array_ufunc__` and `__array_function__`.
    """

    __slots__ = ()

    __add__, __radd__ = _operators(np.add)
    __sub__, __rsub__ = _operators(np.subtract)
    __mul__, __rmul__ = _operators(np.multiply)
    __truediv__, __rtruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__ = _operators(np.remainder)
    __divmod__, __rdivmod__ = _operators(np.divmod)
    __pow__, __rpow__ = _operators(np.power)
    __matmul__, __rmatmul__ = _operators(np.matmul)
    __and__, __rand__ = _operators(np.bitwise_and)
    __or__, __ror__ = _operators(np.bitwise_or)
    __xor__, __rxor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__ = _operators(np.right_shift)
    __lt__, __gt__ = _operators(np.less)
    __le__, __ge__ = _operators(np.less_equal)
    __neg__, __pos__, __abs__, __invert__ = map(_method, (np.negative, np.positive, np.absolute, np.invert))

    sum, mean, prod, var, std = map(_method, (np.sum, np.mean, np.prod, np.var, np.std))
    max, min, argmax, argmin, argsort = map(_method, (np.max, np.min, np.argmax, np.argmin, np.argsort))
    all, any, nonzero, cumsum, cumprod = map(_method, (np.all, np.any, np.nonzero, np.cumsum, np.cumprod))
    ravel, squeeze, swapaxes = map(_method, (np.ravel, np.squeeze, np.swapaxes))
    take, repeat, diagonal, trace = map(_method, (np.take, np.repeat, np.diagonal, np.trace))
    dot, round, searchsorted = map(_method, (np.dot, np.round, np.searchsorted))
    conj = conjugate = _method(np.conjugate)
    real, imag = property(_method(np.real)), property(_method(np.imag))

    def __eq__(self, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else np.equal(self._array, other)

    def __ne__(self, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else np.not_equal(self._array, other)

    __hash__ = object.__hash__
    __cupy_override_elementwise_kernel__ = cuda.through_numpy

    @property
    def _array(self) -> Any:
        """Itself, where a type checker expects an array."""
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    @property
    def ndim(self) -> int:
        return self.data.ndim

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Any:
        return np.transpose(self._array)

    @property
    def mT(self) -> Any:
        return np.swapaxes(self._array, -1, -2)

    def reshape(self, *shape: Any, order: Any = "C") -> Any:
        return np.reshape(self._array, shape[0] if len(shape) == 1 else shape, order)

    def copy(self, *args: Any, **kwargs: Any) -> Any:
        return np.copy(self._array, *args, **kwargs) if args or kwargs else np.copy(self._array, "C")

    def flatten(self, *args: Any, **kwargs: Any) -> Any:
        return np.ravel(self._array, *args, **kwargs).copy()

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self._array, axes[0] if len(axes) == 1 else axes or None)

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return np.clip(self._array, min, max)

    def compress(self, condition: Any, axis: int | None = None) -> Any:
        return np.compress(condition, self._array, axis)

    def __getitem__(self, index: Any) -> Any:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __module_call__(self, module: Any, x: Any) -> Any:
        """Call a module on `x`, which holds this operand, while no tape is recording."""
        raise NotImplementedError
