"""An array that remembers how it was made."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from minigrad.autodiff import escapes
from minigrad.autodiff.counterparts import advice
from minigrad.autodiff.graph import DIFFERENTIATED, FOLLOWED, LEAF, Node, accumulate, as_array, backpropagate, strict
from minigrad.autodiff.overrides import OVERRIDES, run_override
from minigrad.backend.arrays import Array, as_features, is_float, on_gpu, to_numpy, xp
from minigrad.core.module import Module
from minigrad.core.operand import CREATORS, Operand, create_beside, recorder
from minigrad.errors import InputTypeError, ShapeError, StateError, UnsupportedError
from minigrad.ops.arithmetic import UFUNCS, astype, stop_gradient
from minigrad.ops.op import Op

IN_PLACE = {
    operator.iadd: np.add,
    operator.isub: np.subtract,
    operator.imul: np.multiply,
    operator.itruediv: np.divide,
    operator.ifloordiv: np.floor_divide,
    operator.imod: np.remainder,
    operator.ipow: np.power,
    operator.imatmul: np.matmul,
    operator.iand: np.bitwise_and,
    operator.ior: np.bitwise_or,
    operator.ixor: np.bitwise_xor,
    operator.ilshift: np.left_shift,
    operator.irshift: np.right_shift,
}


def _in_place(function: Any) -> Any:
    return lambda self, other: OVERRIDES[function](self, other)


def _operators(ufunc: np.ufunc) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """An operator and its reflection. With a number, or a Tensor of its shape, there is nothing to convert or check."""
    op = UFUNCS[ufunc]

    def is_plain(x: Tensor, other: Any) -> bool:
        return other.data.shape == x.data.shape if type(other) is Tensor else type(other) in (float, int)

    return (
        lambda x, other: OVERRIDES[Op](op, (x, other)) if is_plain(x, other) else ufunc(x, other),
        lambda x, other: OVERRIDES[Op](op, (other, x)) if is_plain(x, other) else ufunc(other, x),
    )


class Tensor(Operand):
    """An array on which NumPy's functions and operators are recorded, so that they can be differentiated.

        t = Tensor([1.0, 2.0], requires_grad=True)
        (t * t).sum().backward()
        t.grad                                      # [2, 4]

    `data` is the array. `op` names the op that made it, and `parents` are the Tensors that went into that op.
    """

    __slots__ = ("__weakref__", "data", "grad", "node", "original", "slot", "sources", "successor", "users", "view")

    data: Array
    grad: Any  # an array or None, and after `backward(create_graph=True)` a Tensor
    sources: int
    node: Node | None
    slot: int  # which of its node's outputs it is
    # For writes in place (see views.py):
    users: list[Any]  # weak references to the nodes that it went into, and to its views
    view: Any  # what it is a view of
    original: Tensor | None  # what it was before the first write
    successor: Tensor | None  # the Tensor with requires_grad=True that it is an old value of

    def __init__(self, data: Any, requires_grad: bool = False) -> None:
        array = data if on_gpu(data) else to_numpy(data)
        if array.dtype.kind not in "biufc":
            raise InputTypeError(f"A Tensor holds complex or real numbers, not {array.dtype}.")
        if is_float(array) and not hasattr(data, "dtype"):
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.complex64)
        self.data = as_features(array) if requires_grad and not is_float(array) else array
        self.sources = LEAF if requires_grad else 0
        self.grad, self.node, self.slot = None, None, 0
        self.users, self.view, self.original, self.successor = [], None, None, None

    @property
    def requires_grad(self) -> bool:
        return bool(self.sources & DIFFERENTIATED)

    @property
    def op(self) -> str | None:
        return None if self.node is None else self.node.name

    @property
    def parents(self) -> tuple[Tensor, ...]:
        return () if self.node is None else tuple(arg for arg in self.node.args if isinstance(arg, Tensor))

    def backward(
        self, dy: Any = None, retain_graph: bool = False, retain_grads: bool = False, create_graph: bool = False
    ) -> None:
        """Add this Tensor's gradient to the `grad` of each Tensor that it was computed from. `dy` defaults to 1.

        The graph is freed on the way, unless `retain_graph` is set. `retain_grads` keeps it too, and also fills
        the `grad` of the Tensors in between. `create_graph` keeps it, and makes each `grad` a Tensor with a history.
        """
        if recorder.get() is not None:
            raise UnsupportedError("Inside mg.grad or an nn.Taped, take a gradient of a gradient with mg.grad.")
        if not self.sources:
            raise StateError("This Tensor was computed from no Tensor with requires_grad=True, so it has no gradient.")
        if dy is None and self.size != 1:
            raise ShapeError(f"`backward()` needs one number, but got shape {self.shape}. Sum it, or pass `dy`.")
        if dy is None and self.dtype.kind == "c":
            raise InputTypeError("`backward()` needs a real number, not a complex one. Take its `real` or its `abs`.")
        escapes.refuse_escaped(self.sources, escapes.depth.get())
        seed = xp(self.data).ones_like(self.data) if dy is None else dy
        free = not (retain_graph or retain_grads or create_graph)
        found = backpropagate([(self, seed)], None, create_graph=create_graph, free=free, between=retain_grads)
        for tensor, grad in found.items():
            tensor = tensor if tensor.successor is None else tensor.successor
            grad = made(grad, 0) if create_graph and not isinstance(grad, Tensor) else grad
            tensor.grad = grad.copy() if tensor.grad is None else accumulate(tensor.grad, grad)

    def detach(self) -> Tensor:
        """The same numbers with no history: no gradient flows through it."""
        return stop_gradient(self) if self.sources & FOLLOWED else made(self.data, 0)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> Any:
        if self.dtype != dtype:
            return astype(self, np.dtype(dtype))
        return np.copy(self._array) if copy else self

    def conj(self, *args: Any, **kwargs: Any) -> Any:
        return np.conjugate(self._array, *args, **kwargs) if self.dtype.kind == "c" or args or kwargs else self

    def fill(self, value: Any) -> None:
        self[...] = value

    def __getitem__(self, index: Any) -> Any:
        return run_override(operator.getitem, (self, index), {})

    def __setitem__(self, index: Any, value: Any) -> None:
        run_override(operator.setitem, (self, index, value), {})

    __iadd__, __isub__, __imul__, __itruediv__, __ifloordiv__, __imod__, __ipow__ = map(_in_place, [*IN_PLACE][:7])
    __imatmul__, __iand__, __ior__, __ixor__, __ilshift__, __irshift__ = map(_in_place, [*IN_PLACE][7:])

    # The commonest operators go straight to their ops, which is where NumPy would send them.
    __add__, __radd__ = _operators(np.add)
    __sub__, __rsub__ = _operators(np.subtract)
    __mul__, __rmul__ = _operators(np.multiply)
    __truediv__, __rtruediv__ = _operators(np.divide)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs and ufunc in OVERRIDES:
            return run_override(ufunc, inputs, kwargs)
        return OVERRIDES[Tensor](ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in CREATORS:
            return create_beside(self.data, function, args, kwargs)
        return OVERRIDES[Tensor](function, args, kwargs)

    def __getstate__(self) -> Any:
        """A copy of it is no view, and has no users yet."""
        kept = {name: getattr(self, name) for name in ("data", "grad", "node", "slot", "sources")}
        return None, {**kept, "users": [], "view": None, "original": None, "successor": None}

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if self.sources & FOLLOWED:
            raise UnsupportedError(
                "It makes a plain array of a value that depends on the input, or fills or indexes one with it. "
                "Make an array to fill with np.zeros_like(x), and keep a table to index in a Buffer."
            )
        if self.sources:
            raise UnsupportedError(f"A Tensor cannot become a plain array: its gradient would be lost. {advice()}")
        return np.array(to_numpy(self.data), dtype, copy=copy)

    def item(self) -> Any:
        """The one number that it holds, off the tape."""
        return self._leave().item()

    def tolist(self) -> Any:
        """Its numbers as nested lists, off the tape."""
        return self._leave().tolist()

    def __float__(self) -> float:
        if self.sources and recorder.get() is not None:
            raise UnsupportedError("float(tensor) would lose its gradient. Use np.exp for math.exp, or `.item()`.")
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __bool__(self) -> bool:
        return bool(self._read())

    def __format__(self, spec: str) -> str:
        return format(self._read(), spec) if spec else repr(self)

    def __repr__(self) -> str:
        origin = f", op={self.op!r}" if self.node else ", requires_grad=True" if self.sources else ""
        return f"Tensor({self.data}{origin})"

    def _leave(self) -> Array:
        if self.requires_grad and strict.get():
            raise UnsupportedError("It makes Python numbers of a Tensor, which would lose their derivatives.")
        return self._read()

    def _read(self) -> Array:
        if self.sources & FOLLOWED:
            raise UnsupportedError("It makes a Python number, or an `if`, of the input's values. Use np.where.")
        return self.data

    def __op__(self, op: Op, args: tuple[Any, ...]) -> Any:
        return OVERRIDES[Op](op, args)

    def __buffer_value__(self, buffer: Any) -> Any:
        """What a Buffer keeps when it is assigned this. A tape that can replay the write has `assign_buffer`."""
        if not self.sources & FOLLOWED:
            return self.data.copy()
        tape: Any = recorder.get()
        while tape is not None and not hasattr(tape, "assign_buffer"):
            tape = getattr(tape, "outer", None)
        if tape is None:
            raise UnsupportedError("It assigns a Buffer a value that depends on the input, which cannot be recorded.")
        return tape.assign_buffer(buffer, self)

    def __operand__(self) -> Any:
        return self if self.sources else self.data

    def __module_call__(self, module: Module, x: Any) -> Any:
        return OVERRIDES[Module](module, x)


def made(data: Any, sources: int, node: Node | None = None, slot: int = 0) -> Tensor:
    """A Tensor that the tape makes itself, with no checks or conversions."""
    tensor = Tensor.__new__(Tensor)
    tensor.data, tensor.grad, tensor.sources, tensor.node, tensor.slot = data, None, sources, node, slot
    if type(data) is not np.ndarray:
        tensor.data = as_array(data)
    tensor.users, tensor.view, tensor.original, tensor.successor = [], None, None, None
    return tensor
