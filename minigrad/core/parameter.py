"""The arrays that a module owns: parameters, which are learned, and buffers, which are only kept."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from minigrad import random
from minigrad.backend.arrays import Array, asarray, beside, to_numpy
from minigrad.core.guards import lacks, no_such_name
from minigrad.core.operand import CREATORS, Operand, create_beside, recorder
from minigrad.core.trees import map_leaves
from minigrad.errors import ConfigError, InputTypeError, UnsupportedError
from minigrad.init import Constant, Initializer

_drawing = ContextVar("drawing", default=True)


class Owned(Operand):
    """An array in `data` that is saved and moved with its module.

    It can stand in any NumPy expression: for a Tensor while a tape is recording, and for its array otherwise.
    """

    data: Array

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return getattr(ufunc, method)(*map(operand, inputs), **map_leaves(operand, kwargs))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in CREATORS:
            return create_beside(self.data, function, map_leaves(operand, args), kwargs)
        return function(*map_leaves(operand, args), **map_leaves(operand, kwargs))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(to_numpy(operand(self)), dtype, copy=copy)

    def __getitem__(self, index: Any) -> Any:
        return operand(self)[map_leaves(operand, index)]

    def astype(self, dtype: DTypeLike, copy: bool = True) -> Any:
        return operand(self).astype(dtype, copy=copy)

    def item(self) -> Any:
        return operand(self).item()

    def __bool__(self) -> bool:
        return bool(self.data)

    def __float__(self) -> float:
        return float(operand(self))

    def __int__(self) -> int:
        return int(operand(self))

    def __eq__(self, other: Any) -> Any:
        """Entry by entry against numbers. Against its own kind by identity, so that `parameter in parameters` works."""
        return self is other if isinstance(other, Owned) else super().__eq__(other)

    def __ne__(self, other: Any) -> Any:
        return self is not other if isinstance(other, Owned) else super().__ne__(other)

    __hash__ = object.__hash__

    def _refuse_writing(self, *_: Any) -> NoReturn:
        raise InputTypeError(f"A {type(self).__name__} cannot be changed in place. Change its `.data`.")

    __setitem__ = __iadd__ = __isub__ = __imul__ = __itruediv__ = _refuse_writing

    def __getstate__(self) -> dict[str, Any]:
        if isinstance(self.data, Operand) and self.data is not vars(self)["data"]:  # the copy would be a constant
            raise UnsupportedError(f"A {type(self).__name__} cannot be copied while a Tensor stands for its data.")
        return vars(self)

    def __op__(self, op: Any, args: tuple[Any, ...]) -> Any:
        return op(*map(operand, args))

    def __operand__(self) -> Any:
        return operand(self)

    def __module_call__(self, module: Any, x: Any) -> Any:
        return module(map_leaves(operand, x))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, dtype={self.dtype})"


def operand(x: Any) -> Any:
    """What `x` stands for in an expression. Anything but a Parameter or a Buffer stands for itself."""
    if not isinstance(x, Owned):
        return x
    tape = recorder.get()
    return x.data if tape is None else tape.operand(x)


class Buffer(Owned):
    """State that is saved and moved but never optimised, such as BatchNorm's running mean."""

    def __init__(self, data: Any) -> None:
        self.data = asarray(np.array(to_numpy(data), order="C"))

    def __setattr__(self, name: str, value: Any) -> None:
        is_tensor = name == "data" and isinstance(value, Operand) and not isinstance(value, Owned)
        super().__setattr__(name, value.__buffer_value__(self) if is_tensor else value)


@lacks("grad", "requires_grad", "requires_grad_")
class Parameter(Owned):
    """A learned array. Give either its starting values, or an initializer and a shape.

        Parameter(np.ones(3, np.float32))                      # `rand_params` restores this start
        Parameter(init=init.uniform(-0.1, 0.1), shape=(3,))    # `rand_params` draws it again

    To tie weights, assign one Parameter to two attributes. To keep one from learning, set its `frozen` to True.
    """

    frozen = False

    def __init__(
        self,
        data: Any = None,
        *,
        init: Initializer | None = None,
        shape: int | tuple[int, ...] | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        if data is not None and init is None and shape is None:
            start = np.array(to_numpy(data))
            if start.dtype.kind not in "biuf":
                raise InputTypeError(f"A Parameter holds real numbers, not {start.dtype}.")
            if dtype is None and hasattr(data, "dtype") and start.dtype.kind == "f":
                dtype = start.dtype
            init, shape = Constant(start), start.shape
        elif data is not None or init is None or shape is None:
            raise ConfigError("A Parameter takes either an array, or both `init=` and `shape=`.")
        self.init = init
        shape = (int(shape),) if isinstance(shape, int | np.integer) else tuple(shape)
        self.built_shape = shape  # for the error that a `data` of another shape causes
        dtype = dtype or np.float32
        if _drawing.get():
            self.data = asarray(self._draw(random.generator(), shape, 1.0, dtype))
        elif isinstance(init, Constant):
            self.data = asarray(np.array(np.broadcast_to(init.value, shape), dtype, order="C"))
        else:
            self.data, self.undrawn = asarray(np.zeros(shape, dtype)), True

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "requires_grad":  # it would be kept, and the parameter would go on learning
            no_such_name("Parameter", name)
        super().__setattr__(name, value)

    def redraw(self, rng: np.random.Generator, scale: float = 1.0) -> None:
        """Start afresh. `scale` multiplies a random draw, never a constant."""
        if not isinstance(rng, np.random.Generator):
            raise InputTypeError(
                f"Parameters are drawn from a generator such as np.random.default_rng(0), not {rng!r}."
            )
        self.data[...] = beside(self._draw(rng, self.shape, scale, self.dtype), self.data)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...], scale: float, dtype: DTypeLike) -> Array:
        values = np.array(self.init(rng, shape), dtype, order="C")
        if values.shape != shape:
            raise ConfigError(f"The initializer of a Parameter of shape {shape} returned shape {values.shape}.")
        if not isinstance(self.init, Constant):
            values *= scale
        return values


class _Substitute:
    """Takes the place of the attribute `data` while any thread is inside `substituted`."""

    users = 0
    lock = threading.Lock()
    values: ContextVar[dict[Owned, Any] | None] = ContextVar("substitutes", default=None)

    def __get__(self, owned: Owned | None, kind: type) -> Any:
        values = self.values.get() or {}
        return self if owned is None else values[owned] if owned in values else vars(owned)["data"]

    def __set__(self, owned: Owned, data: Any) -> None:
        values = self.values.get() or {}
        if owned in values:
            values[owned] = data
        else:
            vars(owned)["data"] = data


class _Thawed:
    """Takes the place of the attribute `frozen` meanwhile."""

    parameters: ContextVar[frozenset[Owned]] = ContextVar("thawed", default=frozenset())

    def __get__(self, owned: Owned | None, kind: type) -> bool:
        return owned is not None and vars(owned).get("frozen", False) and owned not in self.parameters.get()

    def __set__(self, owned: Owned, frozen: bool) -> None:
        vars(owned)["frozen"] = frozen


@contextmanager
def substituted(values: Mapping[Any, Any], thaw: bool = False) -> Iterator[None]:
    """Inside the block, and in this thread alone, these parameters and buffers have another `data`.

    With `thaw` they are not frozen there, since what stands for a frozen parameter may need its gradient.
    """
    with _Substitute.lock:
        if not _Substitute.users:
            Owned.data = _Substitute()  # type: ignore[assignment]
            Parameter.frozen = _Thawed()  # type: ignore[assignment]
        _Substitute.users += 1
    outer = _Substitute.values.get() or {}
    token = _Substitute.values.set(inner := {**outer, **values})
    thawed = _Thawed.parameters.set(_Thawed.parameters.get().union(values if thaw else ()))
    try:
        yield
    finally:
        outer.update({owned: inner[owned] for owned in outer if owned not in values})  # what was assigned meanwhile
        _Substitute.values.reset(token)
        _Thawed.parameters.reset(thawed)
        with _Substitute.lock:
            _Substitute.users -= 1
            if not _Substitute.users:
                del Owned.data
                Parameter.frozen = False


@contextmanager
def undrawn() -> Iterator[None]:
    """Build a model that is about to be loaded, without drawing its weights.

    Inside the block, a parameter that would start at random is zeros, which cost no time and no memory until they are
    written. The first load draws those for which it has no value.
    """
    token = _drawing.set(False)
    try:
        yield
    finally:
        _drawing.reset(token)


def data_of(owned: Owned | None) -> Array | None:
    """The array of an optional parameter, such as a bias."""
    return None if owned is None else owned.data
