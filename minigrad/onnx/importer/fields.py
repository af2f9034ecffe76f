"""The constructor of the generated model: its layers, parameters and buffers, and where their numbers come from."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from minigrad.backend.arrays import Array
from minigrad.onnx.importer import naming
from minigrad.onnx.importer.graph import Value, is_float, is_native
from minigrad.onnx.importer.literals import is_short, literal

AS_IS, TRANSPOSED, STATISTIC = "as is", "transposed", "statistic"
BLOCK = 2**20  # bytes
HUGE = 1e30  # what masks use for −∞; no weight is this large


class Weight(NamedTuple):
    """An array of a layer, and the constant that it is made from."""

    value: Value
    layout: str = AS_IS  # two weights can be tied only if they have the same one; a STATISTIC is never tied
    convert: Callable[[Array], Array] = np.asarray


class Fields:
    """Each constant becomes at most one Parameter, however many nodes read it."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.weights: dict[str, Callable[[], Array]] = {}  # by path; nothing is read until the file is written
        self.parameters: dict[Value, tuple[str, str]] = {}  # the path and layout of the Parameter that holds a constant
        self._names = naming.Names(naming.RESERVED_FIELDS, naming.LONGEST_FIELD)
        self._buffers: dict[Value, str] = {}
        self._layers: dict[Any, str] = {}

    def layer(self, name_hints: list[str], constructor: str, weights: Mapping[str, Weight]) -> str:
        """`self.name` for a layer. One that the model calls twice is built once."""
        untied = {role for role, weight in weights.items() if weight.value.is_zeros_or_ones()}
        key = (constructor, *((role, weight.value, weight.layout) for role, weight in weights.items()))
        if key in self._layers and len(untied) < len(weights):
            return self._layers[key]
        name = self._names.take(*name_hints)
        double = any(weight.value.dtype == np.float64 for weight in weights.values())
        self.lines.append(f"self.{name} = {constructor}" + ".astype(np.float64)" * double)
        for role, weight in weights.items():
            path, shared = f"{name}.{role}", weight.layout != STATISTIC and role not in untied
            if shared and self.parameters.get(weight.value, ("", ""))[1] == weight.layout in (AS_IS, TRANSPOSED):
                self.lines.append(f"self.{path} = self.{self.parameters[weight.value][0]}")
                continue
            self._store(path, weight.value, weight.convert)
            if shared:
                self.parameters[weight.value] = path, weight.layout
        self._layers[key] = f"self.{name}"
        return f"self.{name}"

    def constant(self, value: Value, fixed: bool = False) -> tuple[str, Any]:
        """Source for a constant that a node reads as it is, and the dtype of that source."""
        dtype = stored_dtype(value.dtype)
        if not fixed and value not in self.parameters and value not in self._buffers and _is_weight(value):
            name = self._names.take(value.name, "weight")
            extra = ", dtype=np.float64" * (dtype == np.float64)
            self.lines.append(f"self.{name} = mg.Parameter(init=mg.init.normal(std=0.02), shape={value.shape}{extra})")
            self._store(name, value)
            self.parameters[value] = name, AS_IS
        if not fixed and value in self.parameters:
            path, layout = self.parameters[value]
            return f"self.{path}" + ".T" * (layout == TRANSPOSED), dtype
        if value not in self._buffers:
            name = self._buffers[value] = self._names.take(
                "" if naming.is_auto_name(value.name) else value.name, "constant"
            )
            zeros = f"np.zeros({value.shape}, {literal(dtype)})"
            start = literal(value.array().astype(dtype)) if is_short(value.shape) else zeros
            self.lines.append(f"self.{name} = mg.Buffer({start})")
            self._store(name, value)
        return f"self.{self._buffers[value]}.data", dtype

    def _store(self, path: str, value: Value, convert: Callable[[Array], Array] = np.asarray) -> None:
        self.weights[path] = lambda: _read(value, convert)


def _read(value: Value, convert: Callable[[Array], Array]) -> Array:
    """A weight in an array of its own. It is filled a few rows at a time, so that no weight is ever held twice."""
    dtype, shape = stored_dtype(value.dtype), tuple(size or 0 for size in value.shape or ())
    if value.read_rows is None or convert not in (np.asarray, np.transpose):
        return np.array(convert(value.array()), dtype, order="C")
    weight = np.empty(shape[::-1] if convert is np.transpose else shape, dtype)
    as_in_file, step = convert(weight), max(1, BLOCK * shape[0] // weight.nbytes)
    for start in range(0, shape[0], step):
        as_in_file[start : start + step] = value.read_rows(start, start + step)
    return weight


def stored_dtype(dtype: Any) -> np.dtype[Any]:
    """The dtype in which a module holds such numbers. It loses none of them."""
    if is_native(dtype) and dtype != np.float16:
        return np.dtype(dtype)
    return np.dtype(np.int8 if "int" in np.dtype(dtype).name else np.float32)


def _is_weight(value: Value) -> bool:
    """A mask is no weight: decay would turn its infinities into NaN."""
    if not value.learned or not is_float(value.dtype):
        return False
    array = value.array()
    return float(array.min()) > -HUGE and float(array.max()) < HUGE
