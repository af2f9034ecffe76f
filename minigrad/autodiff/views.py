"""Which Tensors are views of which, and how a Tensor gets a new value without changing what was recorded.

No array is ever written to. A write computes the whole new value and `rebind`s the Tensor to it. The nodes that used
the old value get a Tensor that keeps it, and each view is taken again when it is next read.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from minigrad.autodiff.graph import Node, drop_dead
from minigrad.autodiff.tensor import Tensor, made
from minigrad.backend.arrays import is_float, on_gpu, xp
from minigrad.errors import UnsupportedError
from minigrad.ops.shapes import identity


class View(NamedTuple):
    """A Tensor is `take(base)`. `take` is None if a module made it, and the tape cannot take it again."""

    base: Tensor
    take: Callable[[Any], Any] | None
    basic_index: tuple[Any, ...] | None = None
    writable: bool = True


def link(tensor: Tensor, view: View) -> None:
    """Make `tensor` follow the writes to `view.base`."""
    tensor.view = view
    view.base.users.append(ref(tensor))
    drop_dead(view.base.users)


def copy(x: Tensor, order: Any = "K") -> Tensor:
    """A Tensor with the same history and an array of its own."""
    y = identity(x)
    if not isinstance(y, Tensor):
        return made(x.data.copy(order), 0)
    y.data = x.data.copy(order)
    return y


def copied(x: Any) -> Any:
    """A copy of an array or a Tensor that passes between a tape and its caller. Anything else as it is."""
    if isinstance(x, Tensor):
        return copy(x)
    return x.copy("K") if isinstance(x, np.ndarray) or on_gpu(x) else x


def private(x: Any) -> Any:
    """What a trace may hold of `x`: a Tensor that no write to `x` reaches."""
    return identity(x) if isinstance(x, Tensor) and (x.sources or is_float(x)) else x


def link_outputs(outputs: Sequence[Any], inputs: Sequence[Any]) -> None:
    """Note which of a module's outputs lie in the memory of its inputs, as those of Flatten do."""
    for y in outputs:
        for x in inputs:
            if isinstance(y, Tensor) and isinstance(x, Tensor) and y is not x and shares_memory(y.data, x.data):
                link(y, View(x, None))


def rebind(tensor: Tensor, new: Tensor) -> Tensor:
    """Give a Tensor the value and the history of `new`. Returns what it was."""
    old = _retire(tensor)
    tensor.data, tensor.node, tensor.slot, tensor.sources = new.data, new.node, new.slot, new.sources
    return old


def spoil(tensor: Tensor) -> None:
    """Its memory was written to through a module's output. Any further use is an error."""
    old = _retire(tensor)
    tensor.original = old if tensor.original is None else tensor.original
    tensor.view = View(old, None)
    _outdate(tensor)


def _retire(tensor: Tensor) -> Tensor:
    """Hand the nodes that used `tensor` a stand-in with its present value, and mark its views as outdated."""
    old = made(tensor.data, tensor.sources, tensor.node, tensor.slot)
    users = [user() for user in tensor.users]
    tensor.users.clear()
    for user in users:
        if isinstance(user, Node):
            user.replace(tensor, old)
        elif type(user) is Tensor and user.view is not None and user.view.base is tensor:
            _retire(user)
            _outdate(user)
    return old


def _outdate(tensor: Tensor) -> None:
    del tensor.data, tensor.node, tensor.slot, tensor.sources
    tensor.__class__ = _Outdated


class _Outdated(Tensor):
    """A view whose base has changed. It has no value until one is asked for, so a write costs nothing per view."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name not in ("data", "node", "slot", "sources"):
            raise AttributeError(f"'Tensor' object has no attribute {name!r}")
        if self.view.take is None:
            raise UnsupportedError(
                "A layer returned its input, or a view of it, and one of the two was then changed in place. The tape "
                "cannot follow that into the other. For `a += b`, write `a = a + b`."
            )
        new = self.view.take(self.view.base)
        self.__class__ = Tensor  # type: ignore[assignment]
        self.data, self.node, self.slot, self.sources = new.data, new.node, new.slot, new.sources
        link(self, self.view)
        return getattr(self, name)


def basic_index(index: Any) -> tuple[Any, ...] | None:
    """An index as a tuple, if it has only numbers, slices, None and `...`. Then NumPy gives a view."""
    items = index if isinstance(index, tuple) else (index,)
    for item in items:
        if not (type(item) in (int, slice) or item is None or item is ... or isinstance(item, np.integer)):
            return None
    return items


_WRITABLE = """reshape ravel squeeze expand_dims transpose swapaxes moveaxis rollaxis matrix_transpose flip flipud
    fliplr rot90 split array_split hsplit vsplit dsplit unstack real imag atleast_1d atleast_2d atleast_3d
    broadcast_arrays einsum trim_zeros"""
_READ_ONLY = "broadcast_to diagonal diag sliding_window_view"
_VIEWS = dict.fromkeys(_WRITABLE.split(), True) | dict.fromkeys(_READ_ONLY.split(), False)


def relate(function: Any, args: Sequence[Any], kwargs: dict[str, Any], y: Any) -> Any:
    """The result of a NumPy function: a view where NumPy's is one, and else independent, however it was computed."""
    name, several = getattr(function, "__name__", ""), type(y) in (tuple, list)
    results = list(y) if several else [y]
    for i, result in enumerate(results):
        if not isinstance(result, Tensor):
            continue
        position = 1 if name == "einsum" else i if name.startswith(("atleast", "broadcast_arrays")) else 0
        x = args[position] if position < len(args) else None
        is_view = name in _VIEWS and isinstance(x, Tensor) and _is_view(name, x, result, args, kwargs)
        if any(result is arg for arg in args):
            results[i] = result if is_view or kwargs.get("copy") is False else copy(result)
        elif is_view and x is not None:
            take = _taking(function, args, kwargs, position, i if several else None)
            link(result, View(x, take, None, _VIEWS[name] and result.size <= x.size))
        else:
            result.view = None
    return type(y)(results) if several else results[0]


def _taking(function: Any, args: Sequence[Any], kwargs: Any, position: int, item: int | None) -> Callable[[Any], Any]:
    def take(base: Any) -> Any:
        y = function(*args[:position], base, *args[position + 1 :], **kwargs)
        return y if item is None else y[item]

    return take


def _is_view(name: str, x: Tensor, y: Tensor, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if not x.ndim:  # most stand for NumPy's scalars, which nothing can change
        return False
    if name == "einsum":
        inputs, arrow, output = str(args[0]).replace(" ", "").partition("->")
        return len(args) == 2 and (set(inputs) == set(output) if arrow else y.ndim == x.ndim)
    if name == "ravel":
        order = args[1] if len(args) > 1 else kwargs.get("order", "C")
        return bool(x.data.flags.f_contiguous if order == "F" else x.data.flags.c_contiguous)
    if name == "reshape":
        return not kwargs.get("copy") and shares_memory(x.data, y.data)
    return x.ndim == 2 if name == "diag" else name != "imag" or x.dtype.kind == "c"


def shares_memory(a: Any, b: Any) -> bool:
    """Whether one of two arrays may be a view of the other."""
    return a is b or (on_gpu(a) == on_gpu(b) and bool(xp(a).may_share_memory(a, b)))
