"""Following a model at several batch sizes and lengths, with inputs made out of the one example."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, islice, product
from typing import Any, NamedTuple, TypeAlias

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
from minigrad.onnx.exporter.following import Follower, agree
from minigrad.onnx.exporter.free_sizes import BATCH, check_same_nodes
from minigrad.onnx.exporter.graph import Graph

SIZES = (2, 3, 1, 4, 7, 6, 8, 12, 16, 24, 32)  # tried in this order; a model need not run at every size
MOST_GUESSES = 256  # at the batch axes of a tuple
ENOUGH = 5  # three sizes fit a rule, and the others test it
LARGEST, LARGEST_BYTES = 1031, 2**27  # one more batch, as large as this allows, shows a limit such as min(B, 256)

Axes: TypeAlias = list[tuple[int, ...]]  # for each array of the input, its axes of one free size


class Port(NamedTuple):
    """An input or an output of the graph."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...]


class Probe(NamedTuple):
    sizes: dict[str, int]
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


def _checked_axes(arrays: list[Array], given: Any, argument: str = "batch_axes", name: str = BATCH) -> Axes:
    each = list(given) if isinstance(given, tuple | list) else [given] * len(arrays)
    axes = [tuple(item) if isinstance(item, tuple | list) else () if item is None else (item,) for item in each]
    if len(axes) != len(arrays) or any(
        axis not in range(a.ndim) for own, a in zip(axes, arrays, strict=True) for axis in own
    ):
        raise ConfigError(
            f"{argument} needs an axis or None for each of the input's {len(arrays)} arrays, not {given!r}."
        )
    axes = [tuple(map(int, own)) for own in axes]
    sizes = {array.shape[axis] for own, array in zip(axes, arrays, strict=True) for axis in own}
    if len(sizes) > 1 or 0 in sizes:
        raise ConfigError(f"The example needs one {name} size of at least 1, but has {sorted(sizes)}.")
    return axes


def _free_axes(arrays: list[Array], given: Any) -> dict[str, Axes]:
    """One number stands for that axis of the first array, and of all others in which it is as long."""
    if not isinstance(given, Mapping) or not all(isinstance(name, str) and name not in ("", BATCH) for name in given):
        raise ConfigError(
            f'free_axes is a dict of axes by name, such as {{"time": 1}}, without "batch". Got {given!r}.'
        )
    free = {}
    for name, axes in given.items():
        if isinstance(axes, int) and 0 <= axes < arrays[0].ndim:
            axes = [axes if array.shape[axes : axes + 1] == (arrays[0].shape[axes],) else None for array in arrays]
        free[name] = _checked_axes(arrays, axes, f"free_axes[{name!r}]", name)
        if not any(free[name]):
            raise ConfigError(f"free_axes[{name!r}] names no axis.")
    return free


class Prober:
    """Makes the graphs of one model."""

    def __init__(
        self, model: Module, example: Any, batch_axes: Any, free_axes: Any, input_names: Any, output_names: Any
    ) -> None:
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
        self.last_bytes, self.failure = 0, ""
        self.last_sizes: dict[str, int] = {}
        self.expected = model.forward(self._input(self.arrays))  # a bad example gets the model's own error
        self.free = _free_axes(self.arrays, {} if free_axes is None else free_axes)
        batch = self._guess_axes() if batch_axes == "auto" else _checked_axes(self.arrays, batch_axes)
        self.free = {BATCH: batch, **self.free} if any(batch) else self.free
        taken = [(i, axis) for axes in self.free.values() for i, own in enumerate(axes) for axis in own]
        if len(set(taken)) < len(taken):
            raise ConfigError(f"An axis of the input has two names: {self.free}. Change free_axes or batch_axes.")
        self.own = {name: self.arrays[i].shape[axis] for name in self.free for i, axis in [self.first_axis(name)]}

    def first_axis(self, name: str) -> tuple[int, int]:
        """The number of the first array that has a free size, and the axis."""
        return next((i, own[0]) for i, own in enumerate(self.free[name]) if own)

    def probes(self) -> list[Probe]:
        """The graph of the example, and those that show how it changes."""
        found = [self._follow(self.own, self.arrays, self.expected)]
        for probe in self._others() if self.free else self._attempt({}):
            check_same_nodes(found[0].graph, probe.graph, self.own, probe.sizes)
            found.append(probe)
        return found

    def _guess_axes(self) -> Axes:
        """Any axis as long as the first array may be the batch. Take the first choice that the model runs with."""
        first, *others = self.arrays
        named = {(i, axis) for axes in self.free.values() for i, own in enumerate(axes) for axis in own}
        if not first.ndim or (0, 0) in named:
            return [()] * len(self.arrays)
        options = [
            [*(axis for axis, size in enumerate(a.shape) if size == len(first) and (i, axis) not in named), None]
            for i, a in enumerate(others, 1)
        ]
        choices = [_checked_axes(self.arrays, (0, *axes)) for axes in islice(product(*options), MOST_GUESSES)]
        working = (axes for axes in choices if len(choices) == 1 or self._resized([(axes, 2 * len(first))]))
        return next(working, choices[0])

    def _others(self) -> Iterator[Probe]:
        """Each size is changed alone, and then each two together."""
        worked: dict[str, list[int]] = {name: [size] for name, size in self.own.items()}
        for name in self.free:
            yield from self._other_sizes(name, worked[name])
        for a, b in combinations(self.free, 2):
            pairs = zip(worked[a][1:ENOUGH], worked[b][ENOUGH - 1 : 0 : -1], strict=True)
            together = [probe for first, second in pairs for probe in self._attempt({a: first, b: second})]
            if len(together) < 2:
                raise UnsupportedError(f"It does not run when both the {a} and the {b} change ({self.failure}).")
            yield from together

    def _other_sizes(self, name: str, worked: list[int]) -> Iterator[Probe]:
        own = self.own[name]
        near = () if name == BATCH else (own + 1, 1, own + 2)  # a model may treat odd lengths apart, or one token
        for size in (*near, *SIZES, 2 * own, 3 * own, 4 * own, 5 * own):
            if size not in worked and len(worked) < ENOUGH:
                for probe in self._attempt({name: size}):
                    worked.append(size)
                    yield probe
        if len(worked) < ENOUGH:
            axes = [own[0] if len(own) == 1 else own or None for own in self.free[name]]
            raise UnsupportedError(
                f"It does not run at other {name} sizes ({self.failure}). The {name} axes were taken to be {axes}: "
                f"pass `{'batch_axes' if name == BATCH else 'free_axes'}`, one for each array of the input, or None to "
                f"fix the {name} size."
            )
        # A tape may grow with the square of a size, so the way up is in steps that measure it again.
        growth = 16 if name == BATCH else 4
        while (size := min(LARGEST, growth * max(worked), self._affordable(name))) > 2 * max(worked):
            worked.append(size)
            yield from self._attempt({name: size})

    def _affordable(self, name: str) -> int:
        return LARGEST_BYTES * self.last_sizes[name] // max(self.last_bytes, 1)

    def _attempt(self, changes: dict[str, int]) -> list[Probe]:
        """The probe at these sizes, unless the model itself refuses them."""
        sizes = self.own | changes
        arrays = self._resized([(self.free[name], size) for name, size in sizes.items() if name in (BATCH, *changes)])
        return [self._follow(sizes, arrays, None)] if arrays else []

    def _resized(self, changes: list[tuple[Axes, int]]) -> list[Array] | None:
        """An input with these sizes along these axes, if the model runs on it."""
        rows = list(self.arrays)
        for axes, size in changes:
            for i, own in enumerate(axes):
                for axis in own:
                    rows[i] = rows[i].take(self.rng.integers(rows[i].shape[axis], size=size), axis)
        # Other values expose what the model computes from them off the tape. But not all ids and lengths are valid.
        for kinds in ("biuf", "f"):
            arrays = [self._varied(array) if array.dtype.kind in kinds else array for array in rows]
            try:
                self.model.forward(self._input(arrays))
            except Exception as error:  # the user's own code may raise anything
                self.failure = f"at {' and '.join(str(size) for _, size in changes)}: {error}"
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

    def _follow(self, sizes: dict[str, int], arrays: list[Array], expected: Any) -> Probe:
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
        self.last_bytes, self.last_sizes = graph.bytes_seen, sizes
        return Probe(sizes, graph, outputs)
