"""Micro-benchmarks of your own code: `mg.timeit` for a function, and `mg.profile` for each layer of a model."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from minigrad.backend.arrays import is_float, on_gpu, xp
from minigrad.backend.choice import get_backend
from minigrad.backend.cuda import synchronize
from minigrad.backend.kernels import kernels
from minigrad.core.arguments import real_number, whole_number
from minigrad.core.console import for_stdout
from minigrad.core.module import Module
from minigrad.core.trees import leaves, map_leaves
from minigrad.errors import ConfigError, InputTypeError
from minigrad.train.step.replay import describe_replay
from minigrad.viz.layers.costs import trace_bytes
from minigrad.viz.layers.outline import Line, label, missing_flops_note, outline
from minigrad.viz.layers.recording import check_model, kind, preserving_state, record
from minigrad.viz.text import NOTHING, TextTable, amount, number, scaled, shape_of, shape_text

__all__ = ["LayerProfile", "Profile", "Timing", "profile", "timeit"]

SHORTEST_SAMPLE = 2e-4  # seconds; a quicker function is timed in a loop, so that the clock's own cost does not show
FEWEST_SAMPLES = 5


@dataclass(frozen=True, repr=False)
class Timing:
    """The time of one call, in seconds."""

    median: float
    spread: float  # between the quartiles
    best: float
    compile: float  # what the first call took beyond the median: compiling, loading kernels, filling caches
    samples: tuple[float, ...]
    loops: int  # calls in each sample
    fallbacks: tuple[str, ...] = ()  # the ops that ran without their kernels, as "linear (float64)"

    def __repr__(self) -> str:
        median, spread, best, first = (scaled(t, "s") for t in (self.median, self.spread, self.best, self.compile))
        calls = f"{len(self.samples):,}" + f" × {self.loops:,}" * (self.loops > 1)
        text = f"{median} a call (median of {calls}; spread {spread}, best {best}). The first call took {first} more."
        return for_stdout(" ".join([text, *_fallback_note(self.fallbacks)]))


def timeit(fn: Callable[[], Any], *, repeat: int | None = None, seconds: float = 0.5, warmup: int = 2) -> Timing:
    """Time `fn()`: the median and the spread of many calls, each waited for on the GPU.

    The first call is timed apart, since it may compile, and `warmup` more are not counted. Then come `repeat` calls;
    by default as many as fit in `seconds`, and at least five.
    """
    if not callable(fn):
        raise InputTypeError(f"`timeit` takes a function, not a {type(fn).__name__}: timeit(lambda: model(x)).")
    whole_number(timeit, "warmup", warmup, least=0)
    whole_number(timeit, "repeat", 1 if repeat is None else repeat)
    real_number(timeit, "seconds", seconds, least=0)

    def sample(loops: int) -> float:
        synchronize()
        start = time.perf_counter()
        for _ in range(loops):
            fn()
        synchronize()
        return (time.perf_counter() - start) / loops

    first, fallbacks = _first_call(fn)
    quickest = min([first, *(sample(1) for _ in range(warmup))])
    loops = 1 if repeat is not None else math.ceil(SHORTEST_SAMPLE / max(quickest, 1e-7))
    samples: list[float] = []
    end = time.perf_counter() + seconds
    while len(samples) < (repeat or FEWEST_SAMPLES) or (repeat is None and time.perf_counter() < end):
        samples.append(sample(loops))
    low, median, high = np.quantile(samples, [0.25, 0.5, 0.75]).tolist()
    return Timing(median, high - low, min(samples), max(first - median, 0.0), tuple(samples), loops, fallbacks)


def _first_call(fn: Callable[[], Any]) -> tuple[float, tuple[str, ...]]:
    """Its seconds, and the ops that ran without their kernels."""
    table = kernels(get_backend())
    synchronize()
    start = time.perf_counter()
    with _noting_declines(table) as declined:
        result = fn()
    if any(map(on_gpu, leaves(result))):
        kernels("cuda")  # `synchronize` waits only once they are loaded, and `fn` may use CuPy alone
    synchronize()
    return time.perf_counter() - start, tuple(sorted(declined))


@contextmanager
def _noting_declines(table: dict[str, Callable[..., Any]]) -> Iterator[set[str]]:
    """Collect the calls that these kernels leave to the reference. Outside the block, that costs an op nothing."""
    originals, declined = dict(table), set()

    def noting(name: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            result = kernel(*args)
            if result is NotImplemented and (array := next(filter(is_float, leaves(args)), None)) is not None:
                declined.add(f"{name} ({array.dtype})")
            return result

        return call

    table.update({name: noting(name, kernel) for name, kernel in originals.items()})
    try:
        yield declined
    finally:
        table.update(originals)


def _fallback_note(fallbacks: tuple[str, ...]) -> list[str]:
    if not fallbacks:
        return []
    names = ", ".join(fallbacks[:6]) + f" and {len(fallbacks) - 6} more" * (len(fallbacks) > 6)
    advice = " The kernels are for float32." * any(not name.endswith("(float32)") for name in fallbacks)
    return [f"These ops ran as plain array code, without the backend's kernels: {names}.{advice}"]


class LayerProfile(NamedTuple):
    """One line of a profile. Its figures include the layer's children, and all of its calls."""

    path: str
    kind: str
    depth: int
    calls: int
    forward: float  # seconds
    backward: float
    forward_flops: int | None  # None where they cannot be counted
    backward_flops: int | None  # twice as many, for dx and for the parameters; 0 where no gradient arrived
    trace_bytes: int


@dataclass(frozen=True, repr=False)
class Profile:
    """What `mg.profile` measured. Print it, or leave it at the end of a Jupyter cell."""

    layers: list[LayerProfile]  # the model itself comes first
    step: Timing  # forward and backward as training runs them: fused, without dx; no backward if nothing learns
    _table: TextTable

    def __repr__(self) -> str:
        return self._table.text()

    def _repr_html_(self) -> str:
        return self._table.html()


def profile(model: Module, x: Any, *, repeat: int = 9, depth: int | None = None) -> Profile:
    """Each layer's time and FLOPs, forward and backward, and the memory that its trace holds, for the batch `x`.

    Times are medians of `repeat` passes in which each layer runs by itself, after one that compiles.
    A note says whether a Learner replays the model's step, and if not, why.
    `depth` limits how many levels of layers are listed. The model and the random stream do not change.
    """
    check_model("profile", model)
    whole_number(profile, "repeat", repeat)
    root = record(model, x, _ones)
    learns = any(map(is_float, leaves(root.grads)))
    dy, kept, lines = root.dy, trace_bytes(root), outline(root, depth)
    counted = [_counts(line, sum(kept[visit] for visit in line.inside())) for line in lines]
    notes, shape = missing_flops_note(root), shape_text(shape_of(x))
    del root, kept, lines  # free their arrays, so that the timed passes can reuse that memory

    passes = [[_seconds(line) for line in outline(record(model, x, lambda y: dy), depth)] for _ in range(repeat)]
    if any(len(each) != len(counted) for each in passes):
        raise ConfigError("`profile` needs a model that calls the same layers each time that it gets the same input.")
    medians = np.median(passes, axis=0).tolist()
    layers = [layer._replace(forward=f, backward=b) for layer, (f, b) in zip(counted, medians, strict=True)]

    def as_in_training() -> Any:
        y, trace = model.traced_forward(x)
        return model.backprop_params(trace, dy) if learns else y

    with preserving_state(model):
        step = timeit(as_in_training, repeat=repeat)

    whole = layers[0].forward + layers[0].backward
    total = f"Forward and backward for input {shape} take {scaled(whole, 's')} layer by layer"
    if learns:
        total += f", and {scaled(step.median, 's')} as training runs them."
    else:
        total += f". Nothing here learns, so training runs no backward: the forward takes {scaled(step.median, 's')}."
    notes = [total, *notes, *_fallback_note(step.fallbacks)]
    notes += [describe_replay(model, x, dy)] if learns else []
    headings = ["Layer", "Kind", "Forward", "Backward", "Share", "FLOPs fwd", "FLOPs back", "GFLOP/s", "Trace"]
    return Profile(layers, step, TextTable(headings, "<<>>>>>>>", [_cells(layer, whole) for layer in layers], notes))


def _ones(y: Any) -> Any:
    return map_leaves(lambda a: xp(a).ones_like(a) if is_float(a) else None, y)


def _counts(line: Line, trace: int) -> LayerProfile:
    visit = line.visits[0]
    back = Line([each for each in line.visits if each.ran_backward], line.depth, line.opened).flops()
    name = (visit.path, kind(visit.modules), line.depth, len(line.visits))
    return LayerProfile(*name, 0.0, 0.0, line.flops(), back and 2 * back, trace)


def _seconds(line: Line) -> tuple[float, float]:
    return sum(visit.forward_seconds for visit in line.visits), sum(visit.backward_seconds for visit in line.visits)


def _cells(layer: LayerProfile, whole: float) -> list[str]:
    seconds, flops = layer.forward + layer.backward, (layer.forward_flops or 0) + (layer.backward_flops or 0)
    return [
        *(label(layer.path, layer.depth, layer.calls), layer.kind),
        *(amount(layer.forward, "s"), amount(layer.backward, "s"), f"{seconds / whole:.0%}" if whole else NOTHING),
        *(amount(layer.forward_flops), amount(layer.backward_flops)),
        number(flops / seconds / 1e9) if flops and seconds else NOTHING,
        amount(layer.trace_bytes, "B"),
    ]
