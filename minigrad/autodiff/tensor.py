"""An array that remembers how it was made, and the chain rule as a walk back through those memories."""

from __future__ import annotations

import heapq
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from minigrad.autodiff.overrides import OVERRIDES, run_override
from minigrad.backend.arrays import Array, as_features, beside, on_gpu, xp
from minigrad.core.operand import CREATORS, Operand, create_beside, recorder
from minigrad.errors import InputTypeError, ShapeError, StateError, UnsupportedError
from minigrad.ops.linear import add
from minigrad.ops.shapes import broadcast_backward, broadcasts

# What a Tensor was computed from, as bits. A walk for one kind skips every step that has only the other.
INPUT, PARAMETER = 1, 2
FOLLOWED = 4  # for export: steps without a derivative, such as comparisons, are recorded too

Backward = Callable[[list[Any], int], Iterable[tuple[Any, Any]]]

_clock = itertools.count()


class Step:
    """One recorded call. `backward(dys, wanted)` turns its outputs' gradients into (Tensor, gradient) pairs."""

    __slots__ = ("args", "backward", "maker", "name", "outputs", "time")

    def __init__(self, name: str, maker: Any, args: Sequence[Any], backward: Backward, outputs: int) -> None:
        self.name = name
        self.maker = maker  # the pair or the module
        self.args = args
        self.backward: Backward | None = backward
        self.outputs = outputs
        self.time = next(_clock)


class Tensor(Operand):
    """An array on which NumPy's functions and operators are recorded, so that they can be differentiated.

        t = Tensor([1.0, 2.0], requires_grad=True)
        (t * t).sum().backward()
        t.grad                                      # [2, 4]

    `data` is the array. `op` names the step that made it, and `parents` are the Tensors that went into that step.
    """

    __slots__ = ("data", "grad", "slot", "sources", "step")

    data: Array
    grad: Array | None
    sources: int
    step: Step | None
    slot: int  # which of its step's outputs it is

    def __init__(self, data: Any, requires_grad: bool = False) -> None:
        array = data if on_gpu(data) else np.asarray(data)
        if array.dtype.kind not in "biuf":
            raise InputTypeError(f"A Tensor holds real numbers, not {array.dtype}.")
        if array.dtype.kind == "f" and not hasattr(data, "dtype"):
            array = array.astype(np.float32)
        self.data = as_features(array) if requires_grad else array
        self.sources = INPUT if requires_grad else 0
        self.grad, self.step, self.slot = None, None, 0

    @property
    def requires_grad(self) -> bool:
        return bool(self.sources)

    @property
    def op(self) -> str | None:
        return None if self.step is None else self.step.name

    @property
    def parents(self) -> tuple[Tensor, ...]:
        return () if self.step is None else tuple(arg for arg in self.step.args if isinstance(arg, Tensor))

    def backward(self, dy: Any = None, retain_graph: bool = False, retain_grads: bool = False) -> None:
        """Add this Tensor's gradient to the `grad` of each Tensor that it was computed from. `dy` defaults to 1.

        The graph is freed on the way, unless `retain_graph` is set. `retain_grads` keeps it too, and also fills
        the `grad` of the Tensors in between.
        """
        refuse_nesting()
        if not self.sources:
            raise StateError("This Tensor was computed from no Tensor with requires_grad=True, so it has no gradient.")
        if dy is None and self.size != 1:
            raise ShapeError(f"`backward()` needs one number, but got shape {self.shape}. Sum it, or pass `dy`.")
        seed = xp(self.data).ones_like(self.data) if dy is None else dy
        found = backpropagate([(self, seed)], INPUT, free=not (retain_graph or retain_grads), between=retain_grads)
        for tensor, grad in found.items():
            tensor.grad = grad.copy() if tensor.grad is None else as_array(tensor.grad + grad)

    def detach(self) -> Tensor:
        """The same numbers with no history: no gradient flows through it."""
        return OVERRIDES["stop_gradient"](self)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> Any:
        return OVERRIDES[np.astype](self, dtype)

    def __getitem__(self, index: Any) -> Any:
        return run_override(operator.getitem, (self, index), {})

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise UnsupportedError(
            "A Tensor cannot be changed in place. Use np.where, or functional.put(x, index, values)."
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        if kwargs.get("out") is not None:
            raise UnsupportedError(
                f"np.{ufunc.__name__} cannot write a Tensor into an array. For `a += b`, write `a = a + b`."
            )
        return run_override(function, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in CREATORS:
            return create_beside(self.data, function, args, kwargs)
        return run_override(function, args, kwargs)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if self.sources & FOLLOWED:
            raise UnsupportedError(
                "It makes a plain array of a value that depends on the input, or indexes a plain array with one. "
                "Keep such a table in a Buffer, or use functional.embedding."
            )
        if self.sources:
            raise UnsupportedError(
                "A Tensor cannot become a plain array: its gradient would be lost. Write np.stack, not np.array; "
                "`a @ x`, not `a.dot(x)`; `layer(x)`, not one of its methods; or take `.data` to leave the tape."
            )
        return np.array(self.data, dtype, copy=copy)

    def item(self) -> Any:
        """The one number that it holds, off the tape."""
        return self._read().item()

    def tolist(self) -> Any:
        """Its numbers as nested lists, off the tape."""
        return self._read().tolist()

    def __float__(self) -> float:
        if self.sources and recorder.get() is not None:
            raise UnsupportedError("float(tensor) would lose its gradient. Use np.exp for math.exp, or `.item()`.")
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __bool__(self) -> bool:
        return bool(self._read())

    def __format__(self, spec: str) -> str:
        return format(self.data, spec) if spec else repr(self)

    def __repr__(self) -> str:
        origin = f", op={self.op!r}" if self.step else ", requires_grad=True" if self.sources else ""
        return f"Tensor({self.data}{origin})"

    def _read(self) -> Array:
        if self.sources & FOLLOWED:
            raise UnsupportedError("It makes a Python number, or an `if`, of the input's values. Use np.where.")
        return self.data

    def _enter(self, module: Any, x: Any) -> Any:
        return OVERRIDES["module"](module, x)


def made(data: Any, sources: int, step: Step | None = None, slot: int = 0) -> Tensor:
    """A Tensor that the tape makes itself, with no checks or conversions."""
    tensor = Tensor.__new__(Tensor)
    tensor.data, tensor.grad, tensor.sources, tensor.step, tensor.slot = as_array(data), None, sources, step, slot
    return tensor


def as_array(x: Any) -> Any:
    """NumPy gives a scalar where a result has no axes. Ops expect an array."""
    return np.asarray(x) if isinstance(x, (np.generic, float)) else x


def value(x: Any) -> Any:
    """The array inside a Tensor or a Parameter; anything else as it is."""
    return x.data if isinstance(x, Operand) else x


def refuse_nesting() -> None:
    """Backward passes run on plain arrays and are not recorded, so nothing can differentiate them."""
    if recorder.get() is not None:
        raise UnsupportedError("minigrad cannot take a gradient of a gradient, or inside an nn.Taped's `call`.")


def backpropagate(
    seeds: Iterable[tuple[Tensor, Any]], wanted: int, free: bool = False, between: bool = False
) -> dict[Tensor, Array]:
    """The chain rule: from the gradients of some results, those of the `wanted` Tensors that they were made from.

    A step is younger than all that went into it. So if the youngest waiting step always goes next, every use of
    its outputs has already added its share. That takes a heap and no recursion.
    """
    found: dict[Tensor, Array] = {}
    waiting: dict[Step, list[Any]] = {}
    youngest: list[tuple[int, Step]] = []

    def receive(tensor: Tensor, grad: Array) -> None:
        step = tensor.step
        if step is None or between:
            found[tensor] = _accumulate(found.get(tensor), grad)
        if step is not None:
            if step not in waiting:
                waiting[step] = [None] * step.outputs
                heapq.heappush(youngest, (-step.time, step))
            waiting[step][tensor.slot] = _accumulate(waiting[step][tensor.slot], grad)

    for tensor, dy in seeds:
        dy = as_features(value(dy), tensor.data)
        if dy.shape != tensor.shape:
            raise ShapeError(f"A gradient needs the shape of its output, {tensor.shape}, but got shape {dy.shape}.")
        if tensor.sources & wanted:
            receive(tensor, dy)

    while youngest:
        step = heapq.heappop(youngest)[1]
        if step.backward is None:
            raise StateError("An earlier `backward` has freed this graph. Pass it retain_graph=True.")
        for parent, grad in step.backward(waiting.pop(step), wanted):
            if grad is not None:
                receive(parent, _fit(grad, parent.data, step))
        if free:
            step.backward, step.args = None, ()
    return found


def _accumulate(total: Array | None, grad: Array) -> Array:
    return grad if total is None else as_array(add(total, grad))


def _fit(grad: Any, x: Array, step: Step) -> Array:
    """The gradient of `x` with its shape and dtype: this undoes NumPy's broadcasting and promotion for every op."""
    if type(grad) is not type(x):
        grad = beside(grad, x)
    if grad.shape != x.shape:
        if not broadcasts(x.shape, grad.shape):
            raise ShapeError(f"The backward of {step.name} gave shape {grad.shape} for an input of shape {x.shape}.")
        grad = broadcast_backward(grad, x.shape)
    return grad if grad.dtype == x.dtype else grad.astype(x.dtype)
