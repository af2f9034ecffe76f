"""`mg.compare`: your own function, layer or kernel, timed on each backend and at each size."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minigrad.backend.arrays import asarray, to_numpy
from minigrad.backend.choice import get_backend, resolve, use_backend
from minigrad.core.arguments import real_number, whole_number
from minigrad.core.module import Module
from minigrad.core.trees import arrays_in, leaves
from minigrad.errors import ConfigError, InputTypeError, ShapeError
from minigrad.nn.taped import Taped
from minigrad.timing import Timing, timeit
from minigrad.viz.layers.summary import summary
from minigrad.viz.plots.roofline import roofline
from minigrad.viz.text import UNKNOWN, TextTable, number, scaled

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["Comparison", "Measurement", "compare"]


class Measurement(NamedTuple):
    """One subject at one size on one backend."""

    name: str
    size: Any
    backend: str
    timing: Timing
    flops: float | None  # None if they could not be counted
    bytes: int  # of the inputs, parameters and outputs: the least that must be moved
    difference: float  # from the first backend's result, as a share of its largest value


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `mg.compare` measured. Print it, or leave it at the end of a Jupyter cell."""

    rows: list[Measurement]
    _table: TextTable

    def __repr__(self) -> str:
        return self._table.text()

    def _repr_html_(self) -> str:
        return self._table.html()

    def roofline(self) -> Figure:
        """FLOPs a second against FLOPs a byte, under this machine's peaks, which it measures first."""
        lines: dict[str, list[tuple[str, float, float]]] = {}
        for row in self.rows:
            if not row.flops or not row.bytes:
                raise ConfigError(f"The FLOPs of {row.name} are unknown. Give `compare` a function as `flops=`.")
            point = (str(row.size), row.flops / row.bytes, row.flops / row.timing.median)
            lines.setdefault(f"{row.name} on {row.backend}", []).append(point)
        roofs = {}
        for device in dict.fromkeys("cuda" if row.backend == "cuda" else "cpu" for row in self.rows):
            with use_backend(device):
                roofs[device] = importlib.import_module("minigrad.bench.peak").measure()
        return roofline(lines, roofs)


def compare(
    subject: Callable[..., Any] | Mapping[str, Callable[..., Any]],
    sizes: Sequence[Any],
    inputs: Callable[[Any], Any] | None = None,
    *,
    backends: Sequence[str] | None = None,
    flops: Callable[[Any], float] | None = None,
    seconds: float = 0.2,
) -> Comparison:
    """Time a function, an op or a module's forward on each backend at each size, and check that the results agree.

    Args:
        subject: What to time, or a dict of several by name.
        sizes: Shapes of one random float32 input, or whatever `inputs` takes.
        inputs: From a size to the argument, or a tuple of arguments. Arrays are moved to each backend.
        backends: By default `numpy`, `cpu` and the one in force. The first is the reference for speed and results.
        flops: From a size to the FLOPs of one call. By default those of the products, as in `mg.summary`,
            or one for each number of the largest array if that is more.
        seconds: For each row of the table.
    """
    named = subject if isinstance(subject, Mapping) else {getattr(subject, "__name__", type(subject).__name__): subject}
    if not named or not all(callable(each) and not isinstance(each, type) for each in named.values()):
        raise InputTypeError("`compare` takes a function or a module first, or a dict of them.")
    if not isinstance(sizes, list | tuple | range) or not sizes:
        raise InputTypeError(f"`compare` takes a list of sizes, such as [1000, (64, 512)], not {sizes!r}.")
    asked = ["numpy", "cpu", get_backend()] if backends is None else backends
    if isinstance(asked, str) or not asked:
        raise InputTypeError(f'`compare` takes a list of backends, such as ["numpy", "cpu"], not {backends!r}.')
    chosen, rows, cells = list(dict.fromkeys(map(resolve, asked))), [], []
    for size in sizes:
        made = (inputs or _random)(size)
        args = made if isinstance(made, tuple) else (made,)
        count = None if flops is None else real_number(compare, "flops", flops(size), least=0)
        group = [row for name in named for row in _measure(str(name), named[name], size, args, chosen, count, seconds)]
        rows += group
        cells += [_cells(row, group[0]) for row in group]
    headings = ["Size", "Subject", "Backend", "Time", "Spread", "Speed-up", "GFLOP/s", "GB/s", "Difference"]
    notes = ["Speed-up is over each size's first row. Difference is from the first backend's result, and relative."]
    declined = dict.fromkeys(f"{name} on {row.backend}" for row in rows for name in row.timing.fallbacks)
    notes += [f"No kernel ran for {', '.join(declined)}."] * bool(declined)
    return Comparison(rows, TextTable(headings, "<<<>>>>>>", cells, notes))


def _measure(
    name: str, fn: Any, size: Any, args: tuple[Any, ...], backends: list[str], flops: float | None, seconds: float
) -> list[Measurement]:
    rows: list[Measurement] = []
    weights = [parameter.data for parameter in fn.parameters().values()] if isinstance(fn, Module) else []
    for backend in backends:
        with use_backend(backend):
            # Copies, since a kernel may write to its arguments.
            own = [asarray(arg).copy() if getattr(arg, "ndim", 0) else arg for arg in args]
            result = [to_numpy(leaf).copy() for leaf in leaves(fn(*own)) if leaf is not None]
            if not rows:
                expected, arrays = result, [*arrays_in(args), *weights, *result]
                flops = _count_flops(fn, own, arrays) if flops is None else flops
            if [array.shape for array in result] != [array.shape for array in expected]:
                raise ShapeError(f"At size {size}, {name} gives other shapes on {backend} than on {backends[0]}.")
            timing = timeit(lambda own=own: fn(*own), seconds=seconds)  # type: ignore[misc]
        difference = float(np.max([0.0, *map(_difference, result, expected)]))
        rows.append(Measurement(name, size, backend, timing, flops, sum(a.nbytes for a in arrays), difference))
    return rows


def _random(size: Any) -> Any:
    shape = [whole_number(compare, "a size", n) for n in (size if isinstance(size, tuple | list) else [size])]
    return np.random.default_rng(0).standard_normal(shape, np.float32)


class _Function(Taped):
    """A function as a module, so that `summary` reads its products from the tape."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn = fn

    def call(self, args: Any) -> Any:
        return self.fn(*args)


def _count_flops(fn: Any, args: list[Any], arrays: list[Any]) -> float | None:
    try:
        products = summary(_Function(fn), tuple(args)).flops
    except Exception:  # it ran on arrays, so it is code that takes no Tensors, such as a compiled loop
        return None
    return None if products is None else max([products, *(array.size for array in arrays)])


def _difference(found: Any, expected: Any) -> float:
    differs = (found != expected) & ((found == found) | (expected == expected))  # NaN in both is agreement
    if not differs.any():
        return 0.0
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return float(np.abs(found[differs] * 1.0 - expected[differs]).max()) / (largest or 1)


def _cells(row: Measurement, first: Measurement) -> list[str]:
    time = row.timing.median
    return [
        *(str(row.size), row.name, row.backend, scaled(time, "s"), f"{row.timing.spread / time:.0%}"),
        f"{number(first.timing.median / time)}×",
        UNKNOWN if row.flops is None else number(row.flops / time / 1e9),
        *(number(row.bytes / time / 1e9), number(row.difference)),
    ]
