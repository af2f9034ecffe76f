"""Replacing a model's arrays. Everything is matched and checked first, and only then assigned."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from minigrad.backend.arrays import Array, asarray, beside, to_numpy
from minigrad.backend.choice import resolve
from minigrad.core.parameter import Owned
from minigrad.errors import ConfigError, InputTypeError, StateError

IGNORED = "num_batches_tracked"  # PyTorch's BatchNorm saves it; nothing here uses it


class LoadReport(NamedTuple):
    """What a partial load left out."""

    missing: list[str]  # in the model, and left as it was
    unused: list[str]  # given, but the model has no such path


def match(
    members: Iterable[tuple[str, object]], values: Mapping[str, Any], strict: bool
) -> tuple[list[tuple[Owned, Array]], LoadReport]:
    """Pair each of a model's arrays with its new value, or raise one error that lists all that does not fit."""
    if not isinstance(values, Mapping):
        raise InputTypeError(
            f"Weights are a dict of arrays by path, not a {type(values).__name__}. For a file: mg.load."
        )
    paths_of: dict[int, tuple[Owned, list[str]]] = {}
    for path, member in members:
        if isinstance(member, Owned):
            paths_of.setdefault(id(member), (member, []))[1].append(path)

    assignments, missing, faults = [], [], []
    for owned, paths in paths_of.values():
        given = {path: to_numpy(values[path]) for path in paths if path in values}
        if not given:
            missing.append(paths[0])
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


def assign(assignments: list[tuple[Owned, Array]]) -> None:
    """Carry out what `match` found."""
    # A value may be another parameter's own array, as when two are swapped.
    targets = {id(owned.data) for owned, _ in assignments}
    safe = [(owned, new.copy() if {id(new), id(new.base)} & targets else new) for owned, new in assignments]
    for owned, new in safe:
        owned.data[...] = beside(new, owned.data)


def _fault(owned: Owned, given: dict[str, Array]) -> str | None:
    (path, value), *others = given.items()
    if value.dtype.kind not in ("biuf" if owned.dtype.kind == "f" else "biu"):
        return f"{path} holds {value.dtype}, but the model needs {owned.dtype}"
    if value.shape != owned.shape:
        return f"{path} has shape {value.shape}, but the model needs {owned.shape}"
    if owned.dtype.kind == "f" and value.dtype.itemsize > owned.dtype.itemsize:
        largest = np.abs(value[np.isfinite(value)]).max(initial=0)
        if largest > np.finfo(owned.dtype).max:
            return f"{path} holds {largest:g}, which is too large for {owned.dtype}"
    for other_path, other in others:
        if other.dtype.kind not in "biuf" or not np.array_equal(value, other, equal_nan=True):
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
