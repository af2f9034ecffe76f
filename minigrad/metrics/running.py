"""The running loss and metrics of one pass over the data."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from minigrad.backend.arrays import Array, on_gpu, to_numpy
from minigrad.errors import ConfigError, InputTypeError
from minigrad.metrics.base import MergeableMetric, Metric
from minigrad.metrics.batch_buffer import BatchBuffer

RESERVED_NAMES = ("kind", "epoch", "step", "loss", "lr", "samples_per_second", "memory_mb", "seconds")


class Ranks(Protocol):
    """The part of the trainer's `ProcessGroup` that is needed to divide batches and to combine their metrics."""

    rank: int
    size: int

    def broadcast_arrays(self, arrays: Mapping[str, Array], root: int = 0) -> dict[str, Array]: ...


def as_float64(value: Any) -> Any:
    """One number in double precision, left on its device."""
    return value.astype(np.float64) if on_gpu(value) else float(value)


def _product(value: Any, weight: Any) -> Any:
    """value · weight in double precision. On a GPU that is one launch."""
    if on_gpu(value) or on_gpu(weight):
        value, weight = (x if on_gpu(x) else float(x) for x in (value, weight))
        return np.multiply(value, weight, dtype=np.float64)
    return float(value) * weight


def prepare_metrics(metrics: Sequence[Metric], loss: object) -> None:
    """Check that each is a metric with a name of its own, and let it take its unset options from the loss."""
    names = list(RESERVED_NAMES)
    for metric in metrics:
        if isinstance(metric, type):
            raise InputTypeError(f"`metrics` got the class {metric.__name__}. Call it: {metric.__name__}().")
        if missing := [name for name in ("update", "compute", "reset", "name") if not hasattr(metric, name)]:
            raise InputTypeError(f"{metric!r} is not a metric such as metrics.Accuracy(): it has no `{missing[0]}`.")
        if metric.name in names or metric.name.startswith("valid_"):
            raise ConfigError(f"The name {metric.name!r} is taken. Give that metric another with `name=`.")
        names.append(metric.name)
        if isinstance(metric, MergeableMetric):
            metric._configure_from(loss)


class RunningMetrics:
    """Sums weighted by each batch's denominator, so that their ratio is the loss of one large batch.

    Each rank keeps the sums of its own rows until `combine`. A user's metric has no sums that could be added, so
    the rows travel to rank 0 for it.
    """

    def __init__(self, metrics: Sequence[Metric], group: Ranks, summed: bool) -> None:
        self.metrics, self.group, self.summed = metrics, group, summed
        self._mergeable = [metric for metric in metrics if isinstance(metric, MergeableMetric)]
        self._custom = [metric for metric in metrics if not isinstance(metric, MergeableMetric)]
        self.reset()

    def reset(self) -> None:
        self._reset_sums()
        for metric in self._custom:
            metric.reset()

    def _reset_sums(self) -> None:
        self.rows = 0
        self._buffer = BatchBuffer(self._mergeable)
        self._sums: dict[str, tuple[Any, Any]] = {}  # the loss and the extras: (Σ value · weight, Σ weight)
        for metric in self._mergeable:
            metric.reset()

    def add(self, out: Any, rows: int) -> None:
        """Take in one step's `TrainOutput`. It is None on a rank whose slice of the batch is empty."""
        if out is not None:
            self.rows += rows
            weight = rows if out.denominator is None else out.denominator
            weight = weight if type(weight) is int or on_gpu(weight) else float(weight)
            self._add("loss", _product(out.loss, 1.0 if self.summed else weight), weight)
            for name, value in out.extras.items() if out.extras else ():
                if name not in self._sums and name in (*RESERVED_NAMES, *(metric.name for metric in self.metrics)):
                    raise ConfigError(f"A step returned an extra named {name!r}, but that name is taken.")
                self._add(name, _product(value, weight), weight)
            if out.output is None and self.metrics:
                raise ConfigError("The Learner has metrics, but a step returned no `output` and `target` for them.")
            if self._mergeable:
                self._buffer.add(out.output, out.target)
        if self._custom:
            for output, target in self._rows_of_all_ranks(out):
                for metric in self._custom:
                    metric.update(output, target)

    def _add(self, name: str, value: Any, weight: Any) -> None:
        total, weights = self._sums.get(name, (0.0, 0.0))
        weights = np.float64(weights) if on_gpu(weight) and not on_gpu(weights) else weights  # or float32 would win
        self._sums[name] = total + value, weights + weight

    def _rows_of_all_ranks(self, out: Any) -> list[tuple[Any, Any]]:
        if self.group.size == 1:
            return [] if out is None else [(out.output, out.target)]
        own = {} if out is None else {"output": to_numpy(out.output), "target": to_numpy(out.target)}
        parts = [part for root in range(self.group.size) if (part := self.group.broadcast_arrays(own, root))]
        if self.group.rank or not parts:
            return []
        return [(np.concatenate([part["output"] for part in parts]), np.concatenate([p["target"] for p in parts]))]

    def combine(self) -> None:
        """Move every rank's sums to rank 0."""
        for root in range(1, self.group.size):
            theirs = self.group.broadcast_arrays(self._export() if self.group.rank == root else {}, root)
            if self.group.rank == 0:
                self._merge(theirs)
        if self.group.rank:
            self._reset_sums()

    def values(self, quick: bool = False) -> dict[str, Any]:
        """This rank's loss, extras and metrics. With `quick`, only those that cost next to nothing."""
        self._buffer.flush()
        values = {}
        for name, (total, weight) in self._sums.items():
            divisor = 1.0 if self.summed and name == "loss" else float(weight)
            values[name] = float(total) / divisor if divisor else math.nan
        shown: Sequence[Metric] = [metric for metric in self._mergeable if metric._is_cheap] if quick else self.metrics
        return values | {metric.name: _on_host(metric.compute()) for metric in shown}

    def result(self) -> dict[str, Any]:
        """The values over the rows of all ranks."""
        self.combine()
        if self.group.size == 1:
            return self.values()
        values = {} if self.group.rank else {name: to_numpy(value) for name, value in self.values().items()}
        return {name: _on_host(value) for name, value in self.group.broadcast_arrays(values).items()}

    def to_record(self) -> dict[str, Array]:
        """The state, as flat arrays. Of a user's metric it holds the attributes that are numbers, arrays or lists."""
        record = self._export()
        for metric in self._custom:
            for name, value in getattr(metric, "__dict__", {}).items():
                if (parts := _numeric_parts(value)) is not None:
                    kind = "list" if isinstance(value, list) else "array" if hasattr(value, "dtype") else "number"
                    record |= {f"{self._prefix(metric)}{name}:{kind}:{index}": part for index, part in enumerate(parts)}
        return record

    def load_record(self, record: Mapping[str, Array]) -> None:
        self.reset()
        self._merge(record)
        for metric in self._custom:
            lists: dict[str, dict[int, Any]] = {}
            for key, value in _under(self._prefix(metric), record).items():
                name, kind, index = key.split(":")
                if kind == "list":
                    lists.setdefault(name, {})[int(index)] = value[()]
                else:
                    setattr(metric, name, value.item() if kind == "number" else value[()])
            for name, items in lists.items():
                setattr(metric, name, [items[index] for index in sorted(items)])

    def _prefix(self, metric: Metric) -> str:
        return f"metric{self.metrics.index(metric)}:"

    def _export(self) -> dict[str, Array]:
        self._buffer.flush()
        record = {"rows": np.array(self.rows)}
        for name, sums in self._sums.items():
            record[f"sum:{name}"] = np.array([float(part) for part in sums])
        for metric in self._mergeable:
            record |= {self._prefix(metric) + name: value for name, value in metric._export().items()}
        return record

    def _merge(self, record: Mapping[str, Array]) -> None:
        self.rows += int(record["rows"])
        for name, (total, weight) in _under("sum:", record).items():
            self._add(name, float(total), float(weight))
        for metric in self._mergeable:
            metric._merge(_under(self._prefix(metric), record))


def _under(prefix: str, record: Mapping[str, Array]) -> dict[str, Array]:
    return {key.removeprefix(prefix): value for key, value in record.items() if key.startswith(prefix)}


def _numeric_parts(value: Any) -> list[Array] | None:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, int | float) or hasattr(item, "dtype") for item in items):
        return None
    parts = [to_numpy(item) for item in items]
    return parts if all(part.dtype.kind in "biuf" for part in parts) else None


def _on_host(value: Any) -> Any:
    array = to_numpy(value)
    if array.dtype.kind not in "biuf":
        raise InputTypeError(f"A metric must compute a number or an array of numbers, not {value!r}.")
    return array if array.ndim else float(array)
