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


class Pooled:
    """A metric that is a function of sums over samples.

    Sums do not care how the samples were cut into batches or shared among machines, so a short last batch gets
    its due weight. They stay on the device of the outputs until `compute` reads them.
    """

    name: str
    higher_is_better = True
    _quick = True  # whether `compute` is cheap enough for a live display
    _counts_rows = False  # whether batches joined along their first axis give exactly the same

    def __init__(self, *, name: str | None = None) -> None:
        self.name = name or self.name
        self.reset()

    def reset(self) -> None:
        """Forget every batch."""
        self._sums: dict[str, Any] = {}

    def update(self, output: Any, target: Any) -> None:
        """Take in one batch."""
        output = output if on_gpu(output) else to_numpy(output)
        self._absorb(self._measure(output, beside(target, output)))

    def compute(self) -> Any:
        """The value over all batches since `reset`. NaN if there were no samples."""
        sums = self._export()
        return self._finish(**sums) if sums and sums["count"].any() else float("nan")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r})"

    def _measure(self, output: Array, target: Array) -> dict[str, Any]:
        """One batch's sums by name. `count` is among them."""
        raise NotImplementedError

    def _finish(self, *args: Any, **sums: Any) -> Any:
        """The metric, from host arrays of the sums."""
        raise NotImplementedError

    def _adapt(self, loss: object) -> None:
        """Take from a Learner's loss whatever settings were left open."""

    def _export(self) -> dict[str, Array]:
        """The state on the host, for a checkpoint or another machine."""
        return {name: to_numpy(value) for name, value in self._sums.items()}

    def _absorb(self, sums: Mapping[str, Any]) -> None:
        """Add a batch's sums, or what `_export` gave."""
        totals = self._sums
        totals |= {name: self._add(totals[name], new) if name in totals else new for name, new in sums.items()}

    def _add(self, total: Any, new: Any) -> Any:
        if getattr(total, "shape", ()) != getattr(new, "shape", ()):
            raise ShapeError(f"{type(self).__name__} got another number of outputs than before. Call `reset` first.")
        return add(total, new)


def add(total: Any, new: Any) -> Any:
    """`total + new`, where one may be on a GPU and the other, from a checkpoint or another rank, on the host."""
    if type(total) is not type(new):
        if type(total) is np.ndarray and on_gpu(new):
            return beside(total, new) + new
        if type(new) is np.ndarray and on_gpu(total):
            return total + beside(new, total)
    return total + new
