"""Scaling arrays and their labels for a network. Statistics are gathered in chunks, so data can stay on disk."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from minigrad.backend.arrays import beside
from minigrad.data import targets
from minigrad.data.tables.layout import some
from minigrad.data.tables.text import tidy
from minigrad.data.tables.values import LARGEST
from minigrad.data.targets import Target
from minigrad.errors import DataError

Inputs: TypeAlias = dict[str, Any]

CHUNK_SIZE = 2**19
CHANNELS = (1, 3, 4)


class Moments(NamedTuple):
    mean: np.ndarray
    std: np.ndarray
    low: float
    high: float


def _chunks(array: Any, name: str) -> Iterator[np.ndarray]:
    """An array a few megabytes at a time, checked for NaN and for numbers too large for float32 arithmetic."""
    step = max(1, CHUNK_SIZE // math.prod(array.shape[1:]))
    for start in range(0, array.shape[0], step):
        chunk = np.asarray(array[start : start + step])
        if chunk.dtype.kind == "f" and not (usable := np.abs(chunk) < np.float64(LARGEST)).all():
            raise DataError(f"The array {name!r} holds {chunk[~usable][0]}. Replace such values, or drop their rows.")
        yield chunk


def _moments(parts: Iterator[np.ndarray]) -> Moments:
    """Statistics over all axes but 1, merged as Chan, Golub and LeVeque do, which keeps a small variance exact."""
    count, mean, squares, low, high = 0, np.zeros(1), np.zeros(1), math.inf, -math.inf
    for part in parts:
        axes, added = (0, *range(2, part.ndim)), part.size // part.shape[1]
        shift = part.mean(axes, np.float64) - mean
        squares = squares + added * part.var(axes, np.float64) + shift**2 * count * added / (count + added)
        count += added
        mean = mean + shift * added / count
        low, high = min(low, float(part.min())), max(high, float(part.max()))
    std = np.sqrt(squares / count)
    return Moments(mean, np.where(std > 1e-12 * np.abs(mean), std, 1), low, high)


def fit_inputs(x: Any, name: str, scaling: bool = True) -> Inputs:
    """Describe an array of inputs. Images become (C, H, W); each channel or feature gets mean 0 and deviation 1."""
    shape = list(x.shape[1:])
    channels_last = scaling and len(shape) == 3 and shape[2] in CHANNELS and shape[0] not in CHANNELS
    if scaling:
        shape = [shape[2], *shape[:2]] if channels_last else [1, *shape] if len(shape) == 2 else shape
    inputs: Inputs = {"kind": "array", "name": name, "shape": shape or [1]}
    found = _input_moments(inputs, x, name)
    inputs |= {"low": found.low, "high": found.high, "mean": None, "std": None}
    return inputs | {"mean": found.mean.tolist(), "std": found.std.tolist()} if scaling else inputs


def _input_moments(inputs: Inputs, x: Any, name: str) -> Moments:
    if x.dtype.kind not in "biuf" or 0 in x.shape or not x.shape:
        raise DataError(f"The inputs must be real numbers, but {name!r} holds {x.dtype} in shape {x.shape}.")
    return _moments(_arrange(inputs, chunk) for chunk in _chunks(x, name))


def _arrange(inputs: Inputs, x: np.ndarray) -> np.ndarray:
    """`x` with the axes that the model takes."""
    shape, given = tuple(inputs["shape"]), x.shape[1:]
    if given == shape:
        return x
    if len(shape) == 3 and given == (*shape[1:], shape[0]):
        return x.transpose(0, 3, 1, 2)
    if shape[0] == 1 and given in (shape[1:], (math.prod(shape),)):
        return x.reshape(len(x), *shape)
    raise DataError(f"The model takes samples of shape {shape}, but these have shape {given}.")


def check_inputs(inputs: Inputs, x: Any, name: str, notes: list[str]) -> None:
    """Refuse new inputs that do not fit, and note values on another scale than the model knows."""
    found, low, high = _input_moments(inputs, x, name), inputs["low"], inputs["high"]
    ranges = f"{name!r} lies from {found.low:g} to {found.high:g}, but the model was trained on {low:g} to {high:g}"
    if len(inputs["shape"]) == 3 and high <= 1 and found.high > 2:
        raise DataError(f"{ranges}. Divide the pixels by their largest value.")
    if found.high - low > 10 * (high - low) or (len(inputs["shape"]) == 3 and found.high <= 1 and high > 10):
        notes.append(f"{ranges}.")


def encode_inputs(inputs: Inputs, x: np.ndarray) -> np.ndarray:
    """Some rows as the network takes them."""
    x = _arrange(inputs, x)
    if inputs["mean"] is None:
        return x.astype(np.float32, copy=False) if x.dtype.kind == "f" else x
    # Float32 is enough for pixels, but would round away the differences between large numbers.
    dtype = np.result_type(x.dtype, np.float32)
    mean, std = (np.array(inputs[key], dtype).reshape(-1, *[1] * (x.ndim - 2)) for key in ("mean", "std"))
    centred = x - beside(mean, x)
    centred /= beside(std, x)
    return centred.astype(np.float32, order="C", copy=False)


def _labels(y: np.ndarray) -> np.ndarray:
    """One label a row, from a column or from one-hot rows."""
    return y if y.ndim == 1 else y[:, 0] if y.shape[1] == 1 else y.argmax(axis=1)


def _is_one_hot(y: np.ndarray) -> bool:
    return y.dtype.kind in "biuf" and bool(np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all())


def _label_name(label: Any) -> str:
    if isinstance(label, float):
        return f"{label:.15g}"
    return tidy(label.decode("utf-8", "replace") if isinstance(label, bytes) else str(label))


def fit_target(parts: list[Any], name: str, task: str | None) -> Target:
    """Describe the targets. Classes come from all `parts`; the scale of numbers from the first, the training part."""
    y = parts[0]
    numeric, several = y.dtype.kind in "biuf", math.prod(y.shape[1:]) != 1
    if len(y.shape) > 2 or 0 in y.shape or y.dtype.kind not in "biufOSU":
        raise DataError(f"The targets must be labels or rows of numbers, but {name!r} holds {y.dtype} in {y.shape}.")
    if task != "regression" and (not several or all(map(_is_one_hot, _chunks(y, name)))):
        distinct: set[Any] = set()
        for chunk in (chunk for part in parts for chunk in _chunks(part, name)):
            if len(distinct) <= targets.MAX_CLASSES:
                distinct.update(np.unique(_labels(chunk))[: targets.MAX_CLASSES + 1].tolist())
        if task or several or not numeric or _are_labels(np.array(sorted(distinct), float), y):
            return targets.classification_target(name, list(dict.fromkeys(map(_label_name, sorted(distinct)))))
    if task == "classification" or not numeric:
        needs = "one label a row, or one-hot rows" if task == "classification" or several else "numbers"
        raise DataError(f"This task needs {needs}, but {name!r} holds {y.dtype} in shape {y.shape}.")
    found = _moments(chunk.reshape(len(chunk), -1) for chunk in _chunks(y, name))
    return targets.regression_target(name, found.mean, found.std)


def _are_labels(distinct: np.ndarray, y: Any) -> bool:
    """In an array, integers 0, 1, 2, ... without a gap are labels even where they are many."""
    numbered = y.dtype.kind in "iu" and np.array_equal(distinct, np.arange(len(distinct)))
    repeated = len(distinct) <= min(targets.MAX_CLASSES, y.shape[0] / 4)
    return (numbered and repeated) or targets.looks_like_classes(distinct, y.shape[0])


def encode_targets(target: Target, y: np.ndarray) -> np.ndarray:
    """Some rows' targets as the loss takes them."""
    if target["task"] == "regression":
        if y.dtype.kind not in "biuf" or math.prod(y.shape[1:]) != targets.output_count(target):
            raise DataError(f"The model predicts {len(target['mean'])} number(s) a row, not {y.dtype} in {y.shape}.")
        return targets.scale(target, y)
    distinct, inverse = np.unique(_labels(y), return_inverse=True)
    names = list(map(_label_name, distinct.tolist()))
    numbers = targets.class_indices(target, names)
    if (numbers < 0).any():
        raise DataError(f"The label {names[numbers.argmin()]!r} is none of the classes {some(target['classes'])}.")
    return numbers[inverse]
