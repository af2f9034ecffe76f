"""Feeding metrics many small batches at once. With a small model, the overhead of their calls matters."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.backend.arrays import Array, on_gpu
from minigrad.metrics.base import MergeableMetric

MOST_BATCHES = 32
LARGEST_OUTPUT = 2**13  # numbers; for more, the copy costs more than the calls
LARGEST_ON_GPU = 2**18  # where each call is a launch


class BatchBuffer:
    """Collects batches, but only if every metric counts in integers, so that the result is exactly the same."""

    def __init__(self, metrics: Sequence[MergeableMetric]) -> None:
        self.metrics = metrics
        self._allowed = all(metric._can_concatenate for metric in metrics)
        self._layout: Any = None
        self._waiting: list[tuple[Array, Array]] = []

    def add(self, output: Any, target: Any) -> None:
        largest = LARGEST_OUTPUT if type(output) is np.ndarray else LARGEST_ON_GPU if on_gpu(output) else None
        small = self._allowed and largest and type(output) is type(target) and output.size <= largest
        layout = (type(output), output.shape, target.shape, target.dtype) if small and target.ndim else None
        if layout is not None and layout == self._layout:
            self._waiting.append((output.copy(), target.copy()))  # a generator may fill the same arrays again
            if len(self._waiting) == MOST_BATCHES:
                self.flush()
        else:  # the first batch of a new shape is not delayed, so that a wrong shape raises at once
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
