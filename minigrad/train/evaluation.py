"""Running a model without training it: scores over a data set, and predictions."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from minigrad import random
from minigrad.backend import faults
from minigrad.backend.arrays import to_numpy
from minigrad.core.module import Module
from minigrad.core.trees import arrays_in
from minigrad.data.batch import concatenate, map_arrays
from minigrad.data.loader import Loader
from minigrad.data.sources import as_array
from minigrad.errors import DataError
from minigrad.metrics.running import RunningMetrics
from minigrad.train.batches import batches_of, count_rows, slice_rows
from minigrad.train.step.functions import StepFunctions, input_and_target
from minigrad.train.step.updater import label_error


def evaluate(
    model: Module, steps: StepFunctions, source: Any, running: RunningMetrics, go_on: Callable[[], bool] = lambda: True
) -> dict[str, Any] | None:
    """The loss and the metrics over all batches, or None if `go_on` says to stop.

    The random stream stays where it is, so validating has no effect on training.
    """
    try:
        with random.replay(random.get_state()), closing(batches_of(source, running.group)) as batches:
            for number, batch in enumerate(batches, 1):
                rows = count_rows(batch)
                with faults.deferred(number), faults.explain_out_of_memory(rows):
                    running.add(steps.infer(model, batch) if rows else None, rows)
                if not go_on():
                    return None
    finally:
        fault = faults.read()
    if fault is not None:
        raise label_error(fault)
    values = running.result()
    if "loss" not in values:
        raise DataError("There is nothing to evaluate: the data gave no samples. A generator gives them only once.")
    return values


def predict(model: Module, x: Any, batch_size: int) -> Any:
    """The model's outputs for all rows, on the host."""
    outputs = []
    for part in _inputs(x, batch_size):
        with faults.explain_out_of_memory(count_rows(part)):
            outputs.append(map_arrays(to_numpy, model.forward(part)))
    if not outputs:
        raise DataError("There is nothing to predict: the data gave no batches.")
    return concatenate(outputs)


def _inputs(x: Any, batch_size: int) -> Iterator[Any]:
    if isinstance(x, Loader | Iterator) or _lists_batches(x):
        if getattr(x, "shuffle", False) or getattr(x, "drop_last", False):
            raise DataError("Predictions would not line up with the rows: use a Loader without shuffle and drop_last.")
        for batch in x.batches(0) if isinstance(x, Loader) else x:
            yield batch if not isinstance(batch, tuple) else input_and_target(batch)[0] if len(batch) > 1 else batch[0]
        return
    x = x if isinstance(x, tuple | dict) or hasattr(x, "dtype") else as_array(x)
    first = next(iter(arrays_in(x)), None)
    if first is None or len(first.shape) < 2 or not first.shape[0]:  # a vector may be one sample: do not cut it
        yield x[...] if hasattr(x, "dtype") else x
    else:
        yield from (slice_rows(x, slice(start, start + batch_size)) for start in range(0, count_rows(x), batch_size))


def _lists_batches(x: Any) -> bool:
    """Whether `x` is a list of `(x, target)` batches, as `evaluate` takes, and not a list of rows."""
    first = x[0] if isinstance(x, list) and x else None
    return isinstance(first, tuple) and len(first) > 1 and all(getattr(part, "ndim", 0) for part in first)
