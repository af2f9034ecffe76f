"""Replacing a model's arrays. Everything is matched and checked first, and only then assigned."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from minigrad import random
from minigrad.backend.arrays import Array, asarray, beside, to_numpy
from minigrad.backend.choice import resolve
from minigrad.core.parameter import Owned, Parameter
from minigrad.errors import ConfigError, InputTypeError, StateError
from minigrad.records.deferred import Deferred, blocks

IGNORED = "num_batches_tracked"  # PyTorch's BatchNorm saves it; nothing here uses it


class LoadReport(NamedTuple):
    """What a partial load left out."""

    missing: list[str]  # in the model, and left as it was
    unused: list[str]  # given, but the model has no such path


def match(
    members: Iterable[tuple[str, object]], values: Mapping[str, Any], strict: bool
) -> tuple[list[tuple[Owned, Any]], LoadReport]:
    """Pair each of a model's arrays with its new value, or raise one error that lists all that does not fit."""
    if not isinstance(values, Mapping):
        raise InputTypeError(
            f"Weights are a dict of arrays by path, not a {type(values).__name__}. For a file: mg.load."
        )
    paths_of: dict[int, tuple[Owned, list[str]]] = {}
    for path, member in members:
        if isinstance(member, Owned):
            paths_of.setdefault(id(member), (member, []))[1].append(path)

    assignments: list[tuple[Owned, Any]] = []
    missing, faults = [], []
    for owned, paths in paths_of.values():
        given = {path: _as_value(values[path]) for path in paths if path in values}
        if not given:
            missing.append(paths[0])
            assignments.append((owned, None))
        elif fault := _fault(owned, given):
            faults.append(fault)
        else:
            assignments.append((owned, next(iter(given.values()))))

    known = {path for _, paths in paths_of.values() for path in paths}
    unused = [path for path in values if path not in known and str(path).rpartition(".")[2] != IGNORED]
    if strict and missing:
        faults.append(f"no value for {_some(missing)}")
    if strict and unused:
        faults.append(f"the model has no {_some(unused)}")
    if faults:
        hint = " Pass strict=False to load only the paths that both have." if strict and (missing or unused) else ""
        raise StateError(f"The weights do not fit the model, which is unchanged: {_some(faults, '; ')}.{hint}")
    return assignments, LoadReport(missing, unused)


def assign(assignments: list[tuple[Owned, Any]]) -> None:
    """Carry out what `match` found. A parameter without a value is drawn now, if `undrawn` put that off."""
    # A value may be another parameter's own array, as when two are swapped.
    targets = {id(owned.data) for owned, _ in assignments}
    safe = [
        (owned, new.copy() if {id(new), id(getattr(new, "base", 0))} & targets else new) for owned, new in assignments
    ]
    for owned, new in safe:
        if new is not None:
            for rows in blocks(new):
                owned.data[rows] = beside(new[rows], owned.data)
        if isinstance(owned, Parameter) and vars(owned).pop("undrawn", False) and new is None and not owned.data.any():
            owned.redraw(random.generator())


def _as_value(value: Any) -> Array | Deferred:
    """An array on the host, or one that is converted as it is read. PyTorch's tensors are known by their methods."""
    if isinstance(value, Deferred):
        return value
    is_bfloat16 = str(getattr(value, "dtype", "")).endswith("bfloat16")
    if hasattr(value, "detach") and hasattr(value, "cpu"):
        if is_bfloat16:
            return Deferred(tuple(value.shape), np.dtype(np.float32), lambda rows: _as_value(value[rows].float())[...])
        return value.detach().cpu().numpy()
    value = to_numpy(value)
    if is_bfloat16:
        return Deferred(value.shape, np.dtype(np.float32), lambda rows: value[rows].astype(np.float32))
    return value


def _fault(owned: Owned, given: dict[str, Any]) -> str | None:
    (path, value), *others = given.items()
    if value.dtype.kind not in ("biuf" if owned.dtype.kind == "f" else "biu"):
        return f"{path} holds {value.dtype}, but the model needs {owned.dtype}"
    if value.shape != owned.shape:
        return f"{path} has shape {value.shape}, but the model needs {owned.shape}"
    if owned.dtype.kind == "f" and value.dtype.itemsize > owned.dtype.itemsize:
        parts = (value[rows] for rows in blocks(value))
        largest = max(np.abs(part[np.isfinite(part)]).max(initial=0) for part in parts)
        if largest > np.finfo(owned.dtype).max:
            return f"{path} holds {largest:g}, which is too large for {owned.dtype}"
    for other_path, other in others:
        equal = (np.array_equal(value[rows], other[rows], equal_nan=True) for rows in blocks(value, other))
        if other.dtype.kind not in "biuf" or other.shape != value.shape or not all(equal):
            return f"{path} and {other_path} are tied in the model, but their values differ"
    return None


def _some(items: list[str], separator: str = ", ", most: int = 8) -> str:
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return separator.join(map(str, items[:most])) + rest


def move(arrays: Iterable[Owned], backend: str) -> None:
    """Put parameters and buffers on the device of a backend: all of them, or none if one does not fit."""
    backend = resolve(backend)
    for owned, data in [(owned, asarray(owned.data, backend=backend)) for owned in arrays]:
        owned.data = data


def convert(arrays: Iterable[Owned], dtype: Any) -> None:
    """Give the floating-point ones among parameters and buffers another dtype."""
    if dtype not in (np.float32, np.float64, float, "float32", "float64"):
        raise ConfigError(f"A model computes in float32 or float64, not {dtype!r}.")
    for owned in arrays:
        if owned.dtype.kind == "f":
            owned.data = owned.data.astype(dtype, copy=False)
