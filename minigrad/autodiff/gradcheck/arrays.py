"""Naming, copying and comparing the arrays in a tree."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from minigrad.backend.arrays import Array, ArrayProxy, beside, is_float, to_numpy, xp
from minigrad.core.trees import BRANCHES, leaves, map_leaves


def is_array(leaf: Any) -> bool:
    """Whether a leaf is an array or a NumPy scalar. A Parameter and a Tensor are not."""
    return hasattr(leaf, "dtype") and hasattr(leaf, "copy") and not isinstance(leaf, ArrayProxy)


def floats(tree: Any) -> list[Array]:
    """The floating-point arrays in a tree."""
    return [leaf for leaf in leaves(tree) if is_array(leaf) and is_float(leaf)]


def map_arrays(change: Callable[[Array], Array], tree: Any) -> Any:
    """`tree` with each array changed."""
    return map_leaves(lambda leaf: change(leaf) if is_array(leaf) else leaf, tree)


def copied(tree: Any) -> Any:
    """`tree` with a copy of each array."""
    return map_arrays(lambda array: array.copy(), tree)


def item_name(name: str, key: Any) -> str:
    """`x[0]` or `x['w']`. The items of a nameless dict go by their keys."""
    return f"{name}[{key!r}]" if name else str(key)


def items(branch: Any) -> list[tuple[Any, Any]]:
    """The keys or positions of a dict, list or tuple, each with its item."""
    return list(branch.items() if isinstance(branch, Mapping) else enumerate(branch))


def named(name: str, tree: Any) -> dict[str, Any]:
    """The leaves of a tree, in order, under the names that a message gives them."""
    if not isinstance(tree, BRANCHES):
        return {name: tree}
    return {path: leaf for key, item in items(tree) for path, leaf in named(item_name(name, key), item).items()}


def on_host(name: str, tree: Any) -> dict[str, Array]:
    """Host copies of a tree's arrays, by name."""
    return {path: to_numpy(leaf).copy() for path, leaf in named(name, tree).items() if is_array(leaf)}


def first_difference(a: dict[str, Array], b: dict[str, Array], exact: bool = False) -> str | None:
    """The name of an array that one side lacks, or that differs: at all if `exact`, and else by more than rounding."""
    size = max((np.abs(array[np.isfinite(array)]).max(initial=0) for array in floats(a)), default=0)
    for name in a | b:
        if name not in a or name not in b or a[name].shape != b[name].shape:
            return name
        if is_float(a[name]) and is_float(b[name]):
            rounding = 0 if exact else size * max(np.finfo(side[name].dtype).eps for side in (a, b)) ** 0.5
            if not np.allclose(a[name], b[name], rtol=0, atol=rounding, equal_nan=True):
                return name
        elif not np.array_equal(a[name], b[name]):
            return name
    return None


def random_gradient(y: Any, rng: np.random.Generator) -> Any:
    """A random dy, with None for what has no gradient. All ones would hide a sum over the wrong axis."""
    if isinstance(y, BRANCHES):
        drawn = [random_gradient(item, rng) for _, item in items(y)]
        if all(item is None for item in drawn):
            return None
        return dict(zip(y, drawn, strict=True)) if isinstance(y, dict) else getattr(y, "_make", type(y))(drawn)
    if not is_float(y):
        return None
    # An infinite output, such as a masked score, has no slope and so gets no weight.
    return xp(y).asarray(beside(rng.standard_normal(y.shape), y) * ~xp(y).isinf(y))
