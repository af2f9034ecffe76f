"""An array that remembers how it was made."""

from __future__ import annotations

import operator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from minigrad.autodiff.counterparts import advice
from minigrad.autodiff.graph import DIFFERENTIATED, FOLLOWED, LEAF, Node, accumulate, as_array, backpropagate, strict
from minigrad.autodiff.overrides import OVERRIDES, run_override
from minigrad.backend.arrays import Array, as_features, is_float, on_gpu, to_numpy, xp
from minigrad.core.module import Module
from minigrad.core.operand import CREATORS, Operand, create_beside, recorder
from minigrad.errors import InputTypeError, ShapeError, StateError, UnsupportedError
from minigrad.ops.arithmetic import astype, stop_gradient
from minigrad.ops.op import Op


class Tensor(Operand):
    """An array on which NumPy's functions and operators are recorded, so that they can be differentiated.

        t = Tensor([1.0, 2.0], requires_grad=True)
        (t * t).sum().backward()
        t.grad                                      # [2, 4]

    `data` is the array. `op` names the op that made it, and `parents` are the Tensors that went into that op.
    """

    __slots__ = ("data", "grad", "node", "slot", "sources")

    data: Array
    grad: Any  # an array or None, and after `backward(create_graph=True)` a Tensor
    sources: int
    node: Node | None
    slot: int  # which of its node's outputs it is

    def __init__(self, data: Any, requires_grad: bool = False) -> None:
        array = data if on_gpu(data) else to_numpy(data)
        if array.dtype.kind not in "biufc":
            raise InputTypeError(f"A Tensor holds complex or real numbers, not {array.dtype}.")
        if is_float(array) and not hasattr(data, "dtype"):
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.complex64)
        self.data = as_features(array) if requires_grad and not is_float(array) else array
        self.sources = LEAF if requires_grad else 0
        self.grad, self.node, self.slot = None, None, 0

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
        seed = xp(self.data).ones_like(self.data) if dy is None else dy
        free = not (retain_graph or retain_grads or create_graph)
        found = backpropagate([(self, seed)], None, create_graph=create_graph, free=free, between=retain_grads)
        for tensor, grad in found.items():
            grad = made(grad, 0) if create_graph and not isinstance(grad, Tensor) else grad
            tensor.grad = grad.copy() if tensor.grad is None else accumulate(tensor.grad, grad)

    def detach(self) -> Tensor:
        """The same numbers with no history: no gradient flows through it."""
        return stop_gradient(self) if self.sources & FOLLOWED else made(self.data, 0)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> Any:
        return self if self.dtype == dtype and not copy else astype(self, np.dtype(dtype))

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
            raise UnsupportedError(f"A Tensor cannot become a plain array: its gradient would be lost. {advice()}")
        return np.array(self.data, dtype, copy=copy)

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
        return format(self.data, spec) if spec else repr(self)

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

    def __operand__(self) -> Any:
        return self if self.sources else self.data

    def __module_call__(self, module: Module, x: Any) -> Any:
        return OVERRIDES[Module](module, x)


def made(data: Any, sources: int, node: Node | None = None, slot: int = 0) -> Tensor:
    """A Tensor that the tape makes itself, with no checks or conversions."""
    tensor = Tensor.__new__(Tensor)
    tensor.data, tensor.grad, tensor.sources, tensor.node, tensor.slot = as_array(data), None, sources, node, slot
    return tensor
