"""Gradient trees: nested dicts that mirror a model's attribute names."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

Grads: TypeAlias = dict[str, Any]

BRANCHES = (dict, list, tuple)


def entries(branch: Any) -> Iterable[tuple[str, Any]]:
    """The items of a dict, list or tuple, each under the name that it has in a path."""
    return ((str(key), item) for key, item in (branch.items() if isinstance(branch, Mapping) else enumerate(branch)))


def join(prefix: str, name: str) -> str:
    """A dotted path. A wrapper's child has no name, and adds nothing."""
    return f"{prefix}.{name}" if prefix and name else prefix or name


def flatten(tree: Any) -> dict[str, Any]:
    """The leaves of a tree by dotted path: `{"0": {"weight": w}}` gives `{"0.weight": w}`. None is no leaf."""
    flat = {}
    for name, item in entries(tree):
        if isinstance(item, BRANCHES):
            flat.update({join(name, path): leaf for path, leaf in flatten(item).items()})
        elif item is not None:
            flat[name] = item
    return flat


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
