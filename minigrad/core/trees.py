"""Trees: nested dicts, lists and tuples. A gradient tree mirrors a model's attribute names."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

Grads: TypeAlias = dict[str, Any]

BRANCHES = (dict, list, tuple)


def leaves(tree: Any) -> list[Any]:
    """Everything inside nested tuples, lists and dicts, in order."""
    if isinstance(tree, (tuple, list, dict)):
        return [leaf for item in (tree.values() if isinstance(tree, dict) else tree) for leaf in leaves(item)]
    return [tree]


def arrays_in(tree: Any) -> list[Any]:
    """The leaves that are arrays or NumPy scalars."""
    return [leaf for leaf in leaves(tree) if hasattr(leaf, "dtype")]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same nesting, with `function` applied to each leaf. A NamedTuple keeps its class."""
    if not isinstance(tree, BRANCHES):
        return function(tree)
    if isinstance(tree, dict):
        return {key: map_leaves(function, item) for key, item in tree.items()}
    return getattr(tree, "_make", type(tree))([map_leaves(function, item) for item in tree])


def with_leaves(tree: Any, new: Any) -> Any:
    """The nesting of `tree` around other leaves: the inverse of `leaves`."""
    remaining = iter(new)
    return map_leaves(lambda _: next(remaining), tree)


def entries(branch: Any) -> Iterable[tuple[str, Any]]:
    """The items of a dict, list or tuple, each under the name that it has in a path."""
    return ((str(key), item) for key, item in (branch.items() if isinstance(branch, Mapping) else enumerate(branch)))


def lookup(branch: Mapping[str, Any], key: Any) -> Any:
    """The item that one step of a path leads to, or None. A key with a dot in it, such as "a.b", takes two steps."""
    if str(key) in branch:
        return branch[str(key)]
    return {name.removeprefix(f"{key}."): item for name, item in branch.items() if name.startswith(f"{key}.")} or None


def find(tree: Any, kinds: type | tuple[type, ...], prefix: str = "") -> list[tuple[str, Any]]:
    """The leaves of these kinds, each with its dotted path."""
    found = []
    for key, item in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
        if isinstance(item, BRANCHES):
            found += find(item, kinds, join(prefix, str(key)))
        elif isinstance(item, kinds):
            found.append((join(prefix, str(key)), item))
    return found


def join(prefix: str, name: str) -> str:
    """A dotted path. A wrapper's child has no name, and adds nothing."""
    return f"{prefix}.{name}" if prefix and name else prefix or name


def flatten(tree: Any) -> dict[str, Any]:
    """The leaves of a tree by dotted path: `{"0": {"weight": w}}` gives `{"0.weight": w}`. None is no leaf."""
    return {path: leaf for path, leaf in find(tree, object) if leaf is not None}


def unflatten(flat: Mapping[str, Any]) -> Grads:
    """The tree whose leaves are given by dotted path: the inverse of `flatten`."""
    tree: Grads = {}
    for path, leaf in flat.items():
        *parents, name = path.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = leaf
    return tree
