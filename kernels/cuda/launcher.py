"""The one way from Python into a kernel.

CuPy hands a raw kernel whatever it is given: a Python int goes in as 64 bits whatever the kernel expects, and an
array goes in as its address whatever its dtype and strides. So the launcher reads each kernel's parameter list from
its source, and converts or refuses every argument by the type that stands there:

    int, i64, u64, float, bool     a number, cast; an integer that does not fit is an error
    const float*, const i64*, ...  a device array of just that dtype, copied if it is not in C order; or None
    float*, i64*, ...              the same, but a copy would lose what is written, so other orders are an error
    Strided                        a float32 device array of four axes in any order, which is not copied; or None
    Window                         a struct of that source, as a tuple of its fields
    const Slot*                    a list of such tuples, uploaded as one table
"""

import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import cupy
import numpy as np

Array: TypeAlias = Any  # a cupy.ndarray
Convert: TypeAlias = Callable[[Any, list[Array]], Any]  # may add to the list what must live until the launch

NUMBERS: dict[str, Any] = {
    "bool": np.bool_,
    "int": np.int32,
    "i64": np.int64,
    "u64": np.uint64,
    "float": np.float32,
    "double": np.float64,
}
FLOAT32 = np.dtype(np.float32)

WARP = 32
THREADS = 256  # in a block, unless a kernel has reason for another number
MOST_BLOCKS = 65534  # fills any GPU, and one more still fits any axis of a grid; kernels loop over what lies beyond


class Grid(NamedTuple):
    blocks: tuple[int, ...]
    threads: tuple[int, ...]


def blocks_for(count: int, per_block: int) -> int:
    """How many blocks to launch for `count` pieces of work."""
    return min(-(-count // per_block), MOST_BLOCKS)


def each(count: int) -> Grid:
    """For `FOR_EACH`: a thread for each item."""
    return Grid((blocks_for(count, THREADS),), (THREADS,))


def each_row(rows: int, length: int) -> Grid:
    """For `FOR_EACH_ROW`: a warp for each short row, which needs no barrier, or a block for each long one."""
    across = WARP if length <= 1024 else THREADS
    return Grid((blocks_for(rows, THREADS // across),), (across, THREADS // across))


def suits(*arrays: Array | None) -> bool:
    """Whether these are what the kernels are made for: float32, and not empty. The reference does the rest."""
    return all(array is None or (array.dtype == FLOAT32 and array.size) for array in arrays)


def one_each(channels: int, *arrays: Array | None) -> bool:
    """Whether these have one number for each channel. A kernel would read past the end of a shorter one."""
    return all(array is None or array.shape == (channels,) for array in arrays)


def new(*shape: int) -> Array:
    """A float32 array in C order, for a kernel to fill."""
    return cupy.empty(shape, FLOAT32)


class Source:
    """A .cu file. `launch` runs one of its kernels; the first launch compiles it, or finds it in CuPy's cache."""

    def __init__(self, name: str) -> None:
        self.code = _with_headers(name, set())
        bare = re.sub(r"//.*", "", self.code)
        self._structs = dict(re.findall(r"struct (\w+) \{([^{}]*)\};", bare))
        self.kernels = dict(re.findall(r'extern "C" __global__ void (\w+)\(([^)]*)\)', bare))
        self._prepared = functools.cache(self._prepare)

    def launch(self, name: str, grid: Grid, *arguments: Any) -> None:
        """Queue the kernel `name`, and return without waiting for it."""
        kernel, converters = self._prepared(name)
        alive: list[Array] = []
        values = tuple([convert(value, alive) for convert, value in zip(converters, arguments, strict=True)])
        if all(grid.blocks):
            kernel(grid.blocks, grid.threads, values)

    def layout(self, c_type: str) -> np.dtype[Any]:
        """How a value of a C type lies in memory."""
        if c_type.endswith("*"):
            return np.dtype(np.uint64)
        if c_type in NUMBERS:
            return np.dtype(NUMBERS[c_type])
        fields = declarations(self._structs[c_type], ";")
        return np.dtype([(name, self.layout(kind)) for kind, name in fields], align=True)

    def _prepare(self, name: str) -> tuple[Any, list[Convert]]:
        parameters = declarations(self.kernels[name], ",")
        kernel = cupy.RawModule(code=self.code).get_function(name)
        return kernel, [self._argument(kind, f"{parameter} of {name}") for kind, parameter in parameters]

    def _argument(self, c_type: str, label: str) -> Convert:
        target = _target(c_type)
        if target in NUMBERS:
            return _pointer(c_type, label) if c_type.endswith("*") else _number(c_type, label)
        layout, pack = self.layout(target), self._field(target, label)
        if not c_type.endswith("*"):
            # CuPy passes an array of one item by value. As bare bytes, NumPy need not describe each field to it.
            bare = np.dtype((np.void, layout.itemsize))
            return lambda value, alive: np.array([pack(value, alive)], layout).view(bare)
        return lambda rows, alive: cupy.asarray(np.array([pack(row, alive) for row in rows], layout).view(np.uint8))

    def _field(self, c_type: str, label: str) -> Convert:
        """As `_argument`, for a value inside a struct, where an array stands as its address."""
        if c_type in NUMBERS:
            return _number(c_type, label)
        if c_type.endswith("*"):
            return functools.partial(_address, _pointer(c_type, label))
        if c_type == "Strided":
            return functools.partial(_strided, label)
        fields = [self._field(kind, f"{name} in {label}") for kind, name in declarations(self._structs[c_type], ";")]
        return lambda values, alive: tuple([pack(value, alive) for pack, value in zip(fields, values, strict=True)])


def declarations(text: str, separator: str) -> Sequence[tuple[str, str]]:
    """The type and the name of each parameter, or of each field."""
    words = [declaration.split() for declaration in text.split(separator) if declaration.strip()]
    return [(" ".join(kind), name) for *kind, name in words]


def _with_headers(name: str, seen: set[str]) -> str:
    """A file with its headers written out. CuPy's cache goes by the source alone, and would miss a changed header."""
    if name in seen:
        return ""
    seen.add(name)
    text = Path(__file__).with_name(name).read_text(encoding="ascii")
    return re.sub(r'#include "(.+)"', lambda match: _with_headers(match[1], seen), text)


def _target(c_type: str) -> str:
    return c_type.removeprefix("const ").removesuffix("*")


def _number(c_type: str, label: str) -> Convert:
    cast = NUMBERS[c_type]
    whole = issubclass(cast, np.integer)

    def convert(value: Any, alive: list[Array]) -> Any:
        if type(value) is int:
            return cast(value)
        if not isinstance(value, np.integer if whole else (int, float, np.number, np.bool_)):
            raise TypeError(f"{label} must be a number that fits {c_type}, not {type(value).__name__}")
        return cast(int(value) if whole else value)  # NumPy checks the range of Python's integers only

    return convert


def _pointer(c_type: str, label: str) -> Convert:
    dtype, written = np.dtype(NUMBERS[_target(c_type)]), not c_type.startswith("const ")

    def convert(array: Array | None, alive: list[Array]) -> Array | None:
        if array is None:
            return None
        _check_array(array, dtype, label)
        if array.flags.c_contiguous:
            return array
        if written:
            raise ValueError(f"{label} is written to, so it must be in C order")
        # Freed before the launch is queued, the copy's memory could go to the next argument's copy.
        alive.append(array.copy())
        return alive[-1]

    return convert


def _strided(label: str, array: Array | None, alive: list[Array]) -> tuple[int, ...]:
    """The fields of `struct Strided` in strided.cuh."""
    if array is None:
        return (0,) * 9
    _check_array(array, FLOAT32, label)
    sizes = zip(array.shape, array.strides, strict=True)
    return array.data.ptr, *array.shape, *[0 if size == 1 else stride // FLOAT32.itemsize for size, stride in sizes]


def _check_array(array: Array, dtype: np.dtype[Any], label: str) -> None:
    if not isinstance(array, cupy.ndarray) or array.dtype != dtype:
        got = f"{type(array).__module__}.{type(array).__name__} of {getattr(array, 'dtype', 'no dtype')}"
        raise TypeError(f"{label} must be a device array of {dtype}, not {got}")


def _address(pointer: Convert, array: Array | None, alive: list[Array]) -> int:
    checked = pointer(array, alive)
    return 0 if checked is None else checked.data.ptr
