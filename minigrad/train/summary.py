"""What `fit` returns."""

import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

from minigrad.core.console import for_stdout
from minigrad.train.stopping import best_epoch


class Best(NamedTuple):
    epoch: int
    value: float


@dataclass(frozen=True)
class Summary:
    """How a run went. Printed, it is a table of each metric's last value and best epoch."""

    status: str  # "finished", "stopped early" or "interrupted"
    history: list[dict[str, Any]]  # one entry for each epoch: epoch, step, loss, the metrics, valid_loss, ...
    steps: int
    seconds: float  # of the whole run, over all its resumptions
    best: dict[str, Best]  # by the name in the history

    def __repr__(self) -> str:
        done = f"{_counted(len(self.history), 'epoch')} and {_counted(self.steps, 'step')}"
        lines = [f"{self.status.capitalize()} after {done}, in {duration(self.seconds)}."]
        if self.best:
            width = max(map(len, self.best))
            lines.append(f"  {'':{width}}  {'last':>9}  {'best':>9}  at epoch")
            for name, (epoch, value) in self.best.items():
                last = format_metric(self.history[-1].get(name, float("nan")))
                lines.append(f"  {name:{width}}  {last:>9}  {format_metric(value):>9}  {epoch:>8}")
        return for_stdout("\n".join(lines))

    def _print(self) -> None:
        print(self, flush=True)
        vars(self)["_printed_in"] = _cell_number()

    def _ipython_display_(self) -> None:
        """Jupyter shows a cell's last value, but a summary that this very cell has printed needs no second showing."""
        if _cell_number() is None or _cell_number() != vars(self).get("_printed_in"):
            raise NotImplementedError  # which tells IPython to use the `repr`


def _cell_number() -> int | None:
    ipython = sys.modules.get("IPython")
    return getattr(ipython and ipython.get_ipython(), "execution_count", None)


def best_values(history: list[dict[str, Any]], higher_is_better: dict[str, bool]) -> dict[str, Best]:
    """Each metric's best epoch."""
    epochs = {name: best_epoch(history, name, higher) for name, higher in higher_is_better.items()}
    return {name: Best(epoch["epoch"], epoch[name]) for name, epoch in epochs.items() if epoch is not None}


def format_metric(value: float) -> str:
    """A metric in at most nine characters, or ten with a sign."""
    size = abs(value)
    return f"{value:.4f}" if 1e-3 <= size < 1e3 or not size else f"{value:.1f}" if 1e3 <= size < 1e7 else f"{value:.2e}"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{1e3 * seconds:.{int(0 < seconds < 0.01)}f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest:02d} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02d} min"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
