"""`t += v`, `t[i] = v` and `out=` on Tensors. Each means what it means in NumPy, or is refused."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from minigrad.autodiff.elementwise import array_like, astype, where
from minigrad.autodiff.graph import FOLLOWED, LEAF, value
from minigrad.autodiff.indexing import put
from minigrad.autodiff.overrides import OVERRIDES, override, run_override
from minigrad.autodiff.recording import sources_of
from minigrad.autodiff.tensor import IN_PLACE, Tensor, made
from minigrad.autodiff.views import View, basic_index, copy, link, rebind, relate, spoil
from minigrad.backend.arrays import beside, xp
from minigrad.core.operand import recorder
from minigrad.core.parameter import operand
from minigrad.core.trees import leaves, map_leaves
from minigrad.errors import InputTypeError, ShapeError, UnsupportedError
from minigrad.ops import indexing as ops


def write(target: Tensor, new: Any, given: Sequence[Any]) -> None:
    """Give `target` the values of `new`, and its base and its views too. `given` is what the user wrote into it."""
    path = [target]
    while (view := path[-1].view) is not None and view.take is not None:
        if not view.writable:
            raise UnsupportedError("This view is read-only, as it is in NumPy. Write to a `.copy()` of it.")
        path.append(view.base)
    root = owner = path.pop()
    while owner.view is not None:
        owner = owner.view.base
    is_leaf = _check(owner, owner is not root or bool(sources_of([*map(operand, leaves(given))])))

    new = _fitted(new, target)
    for tensor in path:
        new = _written_back(tensor.view, new)
    data = xp(root.data).empty_like(root.data)  # the old layout, which decides whether a reshape is a view
    data[...] = beside(value(new), data)
    if is_leaf:  # a step of descent: it stays a variable, and gradients by its old value still reach its `grad`
        rebind(root, made(data, root.sources)).successor = root
        return
    old = rebind(root, made(data, new.sources, new.node, new.slot) if isinstance(new, Tensor) else made(data, 0))
    root.original = old if root.original is None else root.original
    if owner is not root:
        root.view = None
        spoil(owner)


def _check(owner: Tensor, has_history: bool) -> bool:
    """Refuse what the tape cannot follow. Says whether `owner` was made with requires_grad=True."""
    tape: Any = recorder.get()
    while tape is not None:
        if owner in set(getattr(tape, "tensors", {}).values()):
            raise UnsupportedError(
                "This would change a Parameter or a Buffer, or a view of one. For `a += b`, write `a = a + b`."
            )
        tape = getattr(tape, "outer", None)
    if owner.node is None and owner.sources & FOLLOWED:
        raise UnsupportedError("This would change the caller's array. Write to a `.copy()` of the input.")
    is_leaf = owner.node is None and bool(owner.sources & LEAF)
    if is_leaf and has_history:
        raise UnsupportedError(
            "A Tensor with requires_grad=True cannot take values that have a history. To step it, compute with "
            "`.data`, as in `w.data -= rate * (w.grad + decay * w.data)`. To record `a += b`, write `a = a + b`."
        )
    return is_leaf


def _fitted(new: Any, target: Tensor) -> Any:
    new = array_like(new, target)
    if new.dtype != target.dtype:
        new = astype(new, target.dtype)
    extra = new.ndim - target.ndim
    if extra > 0 and set(new.shape[:extra]) == {1}:
        new = new.reshape(new.shape[extra:])
    if new.shape == target.shape and not (isinstance(new, Tensor) and new.sources and new.node is None):
        return new
    return run_override(np.broadcast_to, (new, target.shape), {})  # also gives a variable a node to be reached by


def _written_back(view: Any, new: Any) -> Any:
    """The base, with `new` where the view lies."""
    base = view.base
    if view.basic_index is not None:
        return put(base, view.basic_index, new)
    if base.dtype != new.dtype:
        raise UnsupportedError("The real or imaginary part of a complex Tensor cannot be changed in place.")
    places = view.take(np.arange(base.size).reshape(base.shape)).ravel()
    if np.array_equal(places, np.arange(base.size)):
        return new.reshape(base.shape)
    return put(base.reshape(-1), places, new.reshape(-1)).reshape(base.shape)


def _store(target: Any, new: Any, given: Sequence[Any], name: str) -> Any:
    """Write a result as `out=` does: it may be rounded, but keeps its kind."""
    if not np.can_cast(new.dtype, target.dtype, "same_kind"):
        raise InputTypeError(f"The result of {name} is {new.dtype}, and cannot be written into {target.dtype}.")
    if new.ndim > target.ndim or np.broadcast_shapes(new.shape, target.shape) != target.shape:
        raise ShapeError(
            f"The result of {name} has shape {new.shape}, and cannot be written into shape {target.shape}. "
            "For `a += b`, write `a = a + b`."
        )
    write(target, new, given)
    return target


def _update(ufunc: np.ufunc, target: Tensor, other: Any) -> Any:
    new = ufunc(target, other)
    if not target.ndim and target.view is None:  # it stands for a NumPy scalar, unless it is a weight
        is_weight = target.node is None and target.sources & LEAF
        if not is_weight or (target.grad is None and sources_of([other])):
            return new
    return _store(target, new, [other], ufunc.__name__)


OVERRIDES.update({in_place: partial(_update, ufunc) for in_place, ufunc in IN_PLACE.items()})


@override(operator.getitem)
def _getitem(x: Tensor, index: Any, getitem: Any = OVERRIDES[operator.getitem]) -> Any:
    y = getitem(x, index)
    if isinstance(y, Tensor) and x.ndim and (items := basic_index(index)) is not None and (y.ndim or ... in items):
        link(y, View(x, lambda base: ops.getitem(base, *items), items))
    return y


@override(operator.setitem)
def _setitem(x: Tensor, index: Any, values: Any) -> None:
    items, view = basic_index(index), values.view if isinstance(values, Tensor) else None
    if items is not None and view is not None and view.base is x and view.basic_index == items:
        return  # the last step of `x[i] += v`, whose second has written through the view
    new = array_like(values, x)
    if items is not None:
        shape = x.data[items].shape
        if new.ndim > len(shape) and new.size == np.prod(new.shape[new.ndim - len(shape) :]):
            new = new.reshape(new.shape[new.ndim - len(shape) :])
        if shape != x.shape or any(isinstance(item, slice) and (item.step or 1) < 0 for item in items):
            new = put(x, index, new)
    elif getattr(index, "dtype", None) == np.bool_ and index.shape == x.shape and not new.ndim:
        new = where(index, astype(new, x.dtype), x)  # no shape depends on the mask, so this can be exported
    else:
        new = put(x, index, new)
    write(x, new, [values])


def _at(reduce: str, a: Tensor, indices: Any, b: Any) -> None:
    write(a, put(a, indices, b, reduce), [b])


def _fill_diagonal(a: Tensor, val: Any, wrap: bool = False) -> None:
    marked = np.zeros(a.shape, bool)
    np.fill_diagonal(marked, True, wrap)
    index = np.nonzero(marked)
    _setitem(a, index, np.resize(array_like(val, a), len(index[0])))


def _put_along_axis(arr: Tensor, indices: Any, values: Any, axis: int | None) -> None:
    if axis is None or indices.ndim != arr.ndim:
        raise ShapeError("put_along_axis on a Tensor needs an axis, and indices with as many axes as the Tensor.")
    index = list(np.indices(arr.shape, sparse=True))
    index[axis] = indices
    _setitem(arr, tuple(index), values)


def _putmask(a: Tensor, mask: Any, values: Any) -> None:
    write(a, np.where(np.reshape(mask, a.shape), np.resize(array_like(values, a), a.shape), a), [values])


# These return nothing, and write into their first argument.
_WRITERS: dict[Any, Any] = {getattr(np, name).at: partial(_at, reduce) for reduce, name in ops.COMBINERS.items()}
_WRITERS[np.copyto] = lambda dst, src: operator.setitem(dst, ..., src)
_NAMED_WRITERS: dict[Any, Any] = {
    np.fill_diagonal: _fill_diagonal,
    np.put_along_axis: _put_along_axis,
    np.putmask: _putmask,
}

OVERRIDES[np.copy] = lambda a, order="K": copy(a, order)

_INTO_ARRAY = (
    "A Tensor cannot be written into a plain array: its gradient would be lost. For `a += b`, write `a = a + b`, "
    "or make the array with np.zeros_like(tensor)."
)


@override(Tensor)
def _call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A NumPy function of Tensors, with its `out`."""
    if function in _WRITERS and not kwargs and isinstance(args[0], Tensor):
        return _WRITERS[function](*args)
    if function in _NAMED_WRITERS and args and isinstance(args[0], Tensor):
        return _NAMED_WRITERS[function](*args, **kwargs)
    out = kwargs.get("out")
    out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    if function is np.nan_to_num and not kwargs.get("copy", args[1] if len(args) > 1 else True):
        out = args[0]
    if isinstance(out, Tensor):
        settings = {name: setting for name, setting in kwargs.items() if name != "out"}
        new = run_override(function, args, settings)
        if "where" in settings and isinstance(function, np.ufunc):  # what it leaves out keeps its value
            new = np.where(settings["where"], new, out)
        return _store(out, new, [arg for arg in args if arg is not out], function.__name__)
    try:
        if out is not None:
            raise UnsupportedError(_INTO_ARRAY)
        return relate(function, args, kwargs, run_override(function, args, kwargs))
    except UnsupportedError:
        if sources_of([*map(operand, leaves([args, kwargs]))]):
            raise
    return function(*map_leaves(value, args), **map_leaves(value, kwargs))  # constants have no gradient to lose
