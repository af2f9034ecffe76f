"""Following a model at several batch sizes, with inputs made out of the one example."""

from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np

from minigrad.autodiff.graph import value
from minigrad.autodiff.tape import run_on
from minigrad.autodiff.tensor import Tensor
from minigrad.backend.arrays import Array, beside, to_numpy
from minigrad.core.module import Module, walk
from minigrad.core.parameter import Owned
from minigrad.core.trees import leaves, map_leaves
from minigrad.errors import ConfigError, InputTypeError, UnsupportedError
from minigrad.nn.batch_norm import ChannelNorm
from minigrad.onnx.exporter.batch import check_same_nodes
from minigrad.onnx.exporter.following import Follower, agree
from minigrad.onnx.exporter.graph import Graph

SIZES = (2, 3, 1, 4, 7, 6, 8, 12, 16, 24, 32)  # tried in this order; a model need not run at every size
MOST_GUESSES = 256  # at the batch axes of a tuple
ENOUGH = 5  # three sizes fit a rule, and the others test it
LARGEST, LARGEST_BYTES = 1031, 2**27  # one more batch, as large as this allows, shows a limit such as min(B, 256)


class Port(NamedTuple):
    """An input or an output of the graph."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...]


class Probe(NamedTuple):
    size: int
    graph: Graph
    outputs: list[Port]


def port_names(given: Sequence[str] | None, stem: str, count: int) -> list[str]:
    """The names of the inputs or of the outputs."""
    if given is None:
        return [stem] if count == 1 else [f"{stem}_{i}" for i in range(count)]
    names = [given] if isinstance(given, str) else list(given)
    if len(set(names)) != count or len(names) != count or not all(isinstance(name, str) and name for name in names):
        raise ConfigError(f"{stem}_names needs {count} different names, not {given!r}.")
    return names


def _checked_axes(arrays: list[Array], given: Any) -> list[int | None]:
    axes = list(given) if isinstance(given, tuple | list) else [given] * len(arrays)
    if len(axes) != len(arrays) or any(
        axis not in (None, *range(a.ndim)) for axis, a in zip(axes, arrays, strict=True)
    ):
        raise ConfigError(
            f"batch_axes needs an axis or None for each of the input's {len(arrays)} arrays, not {given!r}."
        )
    sizes = {array.shape[axis] for axis, array in zip(axes, arrays, strict=True) if axis is not None}
    if len(sizes) > 1 or 0 in sizes:
        raise ConfigError(f"The example needs one batch size of at least 1, but has {sorted(sizes)}.")
    return axes


class Prober:
    """Makes the graphs of one model."""

    def __init__(self, model: Module, example: Any, batch_axes: Any, input_names: Any, output_names: Any) -> None:
        self.model, self.example, self.output_names = model, example, output_names
        # The example's other items, such as None, are settings that stay as they are.
        given = [leaf for leaf in leaves(example) if hasattr(leaf, "dtype")]
        if not given or any(leaf.dtype.kind not in "biuf" for leaf in given):
            raise InputTypeError("The example input is an array of real numbers, or a tuple that holds such arrays.")
        self.arrays = [to_numpy(leaf) for leaf in given]
        self.names = port_names(input_names, "input", len(given))
        owned = [(path, member) for path, member in walk(model) if isinstance(member, Owned)]
        self.paths = {id(member.data): path for path, member in reversed(owned)}
        norms = [norm for _, norm in walk(model) if isinstance(norm, ChannelNorm) and norm.track_running_stats]
        self.momenta = {id(norm.running_mean.data): norm.momentum for norm in norms if norm.momentum is not None}
        self.like = owned[0][1].data if owned else given[0]
        self.rng = np.random.default_rng(0)
        self.bytes_per_row, self.failure = 1, ""
        self.expected = model.forward(self._input(self.arrays))  # a bad example gets the model's own error
        self.axes = self._guess_axes() if batch_axes == "auto" else _checked_axes(self.arrays, batch_axes)

    def probes(self) -> list[Probe]:
        """The graph of the example, and those that show how it changes."""
        sizes = (array.shape[axis] for array, axis in zip(self.arrays, self.axes, strict=True) if axis is not None)
        own = next(sizes, 0)
        found = [self._follow(own, self.arrays, self.expected)]
        for probe in self._other_sizes(own) if own else self._attempt(0):
            check_same_nodes(found[0].graph, probe.graph, (own, probe.size))
            found.append(probe)
        return found

    def _guess_axes(self) -> list[int | None]:
        """Any axis as long as the first array may be the batch. Take the first choice that the model runs with."""
        first, *others = self.arrays
        if not first.ndim:
            return [None] * len(self.arrays)
        options = [[*(axis for axis, size in enumerate(a.shape) if size == len(first)), None] for a in others]
        choices = [_checked_axes(self.arrays, (0, *axes)) for axes in islice(product(*options), MOST_GUESSES)]
        return next((axes for axes in choices if len(choices) == 1 or self._batch(axes, 2 * len(first))), choices[0])

    def _other_sizes(self, own: int) -> Iterator[Probe]:
        worked = [own]
        for size in (*SIZES, 2 * own, 3 * own, 4 * own, 5 * own):
            if size not in worked and len(worked) < ENOUGH:
                for probe in self._attempt(size):
                    worked.append(size)
                    yield probe
        if len(worked) < ENOUGH:
            raise UnsupportedError(
                f"It does not run at other batch sizes ({self.failure}). The batch axes were taken to be {self.axes}: "
                "pass `batch_axes`, one for each array of the input, or None to fix the batch size."
            )
        # A tape may grow with the square of the batch, so the way up is in steps that measure it again.
        while (size := min(LARGEST, 16 * max(worked), LARGEST_BYTES // self.bytes_per_row)) > 2 * max(worked):
            worked.append(size)
            yield from self._attempt(size)

    def _attempt(self, size: int) -> list[Probe]:
        """The probe at this size, unless the model itself refuses it."""
        arrays = self._batch(self.axes, size)
        return [self._follow(size, arrays, None)] if arrays else []

    def _batch(self, axes: list[int | None], size: int) -> list[Array] | None:
        """An input of this size, if the model runs on it."""
        rows = [
            array if axis is None else array.take(self.rng.integers(array.shape[axis], size=size), axis)
            for array, axis in zip(self.arrays, axes, strict=True)
        ]
        # Other values expose what the model computes from them off the tape. But not all ids and lengths are valid.
        for kinds in ("biuf", "f"):
            arrays = [self._varied(array) if array.dtype.kind in kinds else array for array in rows]
            try:
                self.model.forward(self._input(arrays))
            except Exception as error:  # the user's own code may raise anything
                self.failure = f"at {size}: {error}"
            else:
                return arrays
        return None

    def _varied(self, array: Array) -> Array:
        """Each number moved towards zero at random. Whole numbers that are all zero become zeros and ones."""
        if array.dtype.kind == "f":
            return np.asarray(array * self.rng.uniform(0.5, 1, array.shape), array.dtype)
        return np.asarray(np.rint((array if array.any() else 1) * self.rng.random(array.shape)), array.dtype)

    def _input(self, arrays: Sequence[Any]) -> Any:
        remaining = (array if isinstance(array, Tensor) else beside(array, self.like) for array in arrays)
        return map_leaves(lambda leaf: next(remaining) if hasattr(leaf, "dtype") else leaf, self.example)

    def _follow(self, size: int, arrays: list[Array], expected: Any) -> Probe:
        graph = Graph(self.paths, self.names)
        x = self._input(
            [graph.tensor(name, beside(array, self.like)) for name, array in zip(self.names, arrays, strict=True)]
        )
        graph.momenta = self.momenta
        y = run_on(Follower(), self.model, x)
        if expected is not None and not agree(y, expected):
            raise UnsupportedError("Its `forward` gives other numbers than its ops on the tape. Is it random?")
        results = [leaf for leaf in leaves(y) if leaf is not None]
        named = dict(zip(port_names(self.output_names, "output", len(results)), results, strict=True))
        outputs = [Port(name, to_numpy(value(result)).dtype, np.shape(result)) for name, result in named.items()]
        graph.finish(named)
        self.bytes_per_row = max(graph.bytes_seen // max(size, 1), 1)
        return Probe(size, graph, outputs)
