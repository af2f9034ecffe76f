"""Feeding metrics many small batches at once. Beside a small model's step, each NumPy call is a cost that shows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.backend.arrays import Array
from minigrad.metrics.base import Pooled

MOST_BATCHES = 32
LARGEST_OUTPUT = 2**13  # numbers; for more, the copy costs more than the calls


class Backlog:
    """Holds batches back only if every metric counts in whole numbers, which no regrouping can change by a bit."""

    def __init__(self, metrics: Sequence[Pooled]) -> None:
        self.metrics = metrics
        self._allowed = all(metric._counts_rows for metric in metrics)
        self._layout: Any = None
        self._waiting: list[tuple[Array, Array]] = []

    def add(self, output: Any, target: Any) -> None:
        small = self._allowed and type(output) is type(target) is np.ndarray and output.size <= LARGEST_OUTPUT
        layout = (output.shape, target.shape, target.dtype) if small and target.ndim else None
        if layout is not None and layout == self._layout:
            self._waiting.append((output.copy(), target.copy()))  # a generator may fill the same arrays again
            if len(self._waiting) == MOST_BATCHES:
                self.flush()
        else:  # the first of its kind goes straight in, so that a shape that does not fit is refused at once
            self.flush()
            self._layout = layout
            self._update(output, target)

    def flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        if waiting:
            self._update(*(np.concatenate(arrays) for arrays in zip(*waiting, strict=True)))

    def _update(self, output: Any, target: Any) -> None:
        for metric in self.metrics:
            metric.update(output, target)
