"""What a metric is, and the running sums that most metrics are made of."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from minigrad.backend.arrays import Array, beside, on_gpu, to_numpy
from minigrad.errors import ShapeError


class Metric(Protocol):
    """Anything with these five members is a metric. It need not inherit from this class."""

    name: str
    higher_is_better: bool = True

    def update(self, output: Any, target: Any) -> None:
        """Take in one batch."""

    def compute(self) -> Any:
        """The value over all batches since `reset`."""

    def reset(self) -> None:
        """Forget every batch."""


class MergeableMetric:
    """A metric that is a function of sums over samples.

    Sums do not depend on how the samples were divided among batches or machines, so a short last batch gets the
    right weight. They stay on the device of the outputs until `compute` reads them.
    """

    name: str
    higher_is_better = True
    _is_cheap = True  # whether `compute` is cheap enough for a live display
    _can_concatenate = False  # whether batches joined along their first axis give exactly the same

    def __init__(self, *, name: str | None = None) -> None:
        self.name = name or self.name
        self.reset()

    def reset(self) -> None:
        """Forget every batch."""
        self._sums: dict[str, Any] = {}

    def update(self, output: Any, target: Any) -> None:
        """Take in one batch."""
        output = output if on_gpu(output) else to_numpy(output)
        if output.dtype == np.float16:  # whose sums overflow at 65,504
            output = output.astype(np.float32)
        self._merge(self._measure(output, beside(target, output)))

    def compute(self) -> Any:
        """The value over all batches since `reset`. NaN if there were no samples."""
        sums = self._export()
        return self._finish(**sums) if sums and sums["count"].any() else float("nan")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r})"

    def _measure(self, output: Array, target: Array) -> dict[str, Any]:
        """One batch's sums by name. `count` is among them. Checkpoints hold these names, so they must not change."""
        raise NotImplementedError

    def _finish(self, *args: Any, **sums: Any) -> Any:
        """The metric, from host arrays of the sums."""
        raise NotImplementedError

    def _configure_from(self, loss: object) -> None:
        """Take the options that were left as None from a Learner's loss."""

    def _export(self) -> dict[str, Array]:
        """The state on the host, for a checkpoint or another machine."""
        return {name: to_numpy(value) for name, value in self._sums.items()}

    def _merge(self, sums: Mapping[str, Any]) -> None:
        """Add a batch's sums, or what `_export` gave."""
        totals = self._sums
        totals |= {name: self._add(totals[name], new) if name in totals else new for name, new in sums.items()}

    def _add(self, total: Any, new: Any) -> Any:
        if getattr(total, "shape", ()) != getattr(new, "shape", ()):
            raise ShapeError(f"{type(self).__name__} got another number of outputs than before. Call `reset` first.")
        # One may be on a GPU and the other, from a checkpoint or another rank, on the host.
        if type(total) is np.ndarray and on_gpu(new):
            return beside(total, new) + new
        if type(new) is np.ndarray and on_gpu(total):
            return total + beside(new, total)
        return total + new
