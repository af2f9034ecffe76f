"""A moving average of the weights, which often predicts better than the weights themselves."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from minigrad.backend.arrays import Array, as_features, to_numpy
from minigrad.core.arguments import child_module, real_number
from minigrad.core.module import Module
from minigrad.core.parameter import Parameter
from minigrad.errors import StateError
from minigrad.records.recorded import Recorded
from minigrad.records.tags import Record, check_tag, count, field

VERSION = 1


class MovingAverage(Recorded):
    """a ← decay · a + (1 − decay) · w for each parameter, starting from the weights as they are now.

    With `warmup=True` update n uses min(decay, n / (n + 9)), so that the random start is soon forgotten.
    Buffers are not averaged: BatchNorm's statistics are moving averages already.
    """

    _section = "average"

    def __init__(self, model: Module, decay: float = 0.999, warmup: bool = False) -> None:
        self.model = child_module(self, model)
        self.decay = real_number(self, "decay", decay, 0, 1)
        self.warmup = warmup
        self.updates = 0
        self._averages: dict[str, tuple[Parameter, Array]] = {}
        self._follow()

    def _follow(self) -> dict[str, tuple[Parameter, Array]]:
        """Keep up with the model's device, dtype and layers. A new parameter starts from its own values."""
        known = {(id(parameter), average.shape): average for parameter, average in self._averages.values()}
        self._averages = {}
        for path, parameter in self.model.parameters().items():
            average = known.get((id(parameter), parameter.shape))
            average = parameter.data.copy() if average is None else as_features(average, parameter.data)
            self._averages[path] = parameter, average
        return self._averages

    def update(self) -> None:
        """Take in the present weights. An optimizer that was given this as `average=` calls it after each step."""
        self.updates += 1
        decay = min(self.decay, self.updates / (self.updates + 9)) if self.warmup else self.decay
        for parameter, average in self._follow().values():
            average += (1 - decay) * (parameter.data - average)  # in this form a frozen weight's average is exact

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Inside the block the model has the averaged weights, to evaluate or to save."""
        before = [(parameter, parameter.data.copy()) for parameter, _ in self._follow().values()]
        try:
            for parameter, average in self._averages.values():
                parameter.data[...] = average
            yield
        finally:
            for parameter, weight in before:
                parameter.data[...] = as_features(weight, parameter.data)

    def to_record(self) -> Record:
        """The count of updates, and each average by its parameter's path."""
        averages = {path: to_numpy(average).copy() for path, (_, average) in self._follow().items()}
        return {"kind": "average", "version": VERSION, "updates": self.updates, "parameters": averages}

    def load_record(self, record: Record) -> None:
        self.prepare_load(record)()

    def prepare_load(self, record: Record) -> Callable[[], None]:
        """Check a record, changing nothing. What this returns loads it, and cannot fail."""
        check_tag(record, "average", VERSION, "the moving average")
        updates = count(record, "updates", "the moving average")
        given = field(record, "parameters", Mapping, "the moving average")
        parameters = self.model.parameters()
        if unknown := given.keys() - parameters.keys():
            raise StateError(f"The record of the moving average has {min(unknown)!r}, but the model has not.")
        averages = {}
        for path, parameter in parameters.items():
            average = field(given, path, np.ndarray, "the moving average")
            if average.shape != parameter.shape:
                raise StateError(f"The average of {path!r} has shape {average.shape}, not {parameter.shape}.")
            averages[path] = parameter, as_features(average.copy(), parameter.data)

        def load() -> None:
            self.updates, self._averages = updates, averages

        return load
