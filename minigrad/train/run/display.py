"""Showing a run: a live bar on a terminal, one line that renews itself in Jupyter, and plain lines anywhere else."""

import importlib
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from minigrad.core.console import for_stdout
from minigrad.metrics.running import RESERVED_NAMES
from minigrad.train.callbacks import Progress
from minigrad.train.summary import duration, format_metric

PLAIN_SECONDS = 30  # between the plain lines of a long epoch

Running = Callable[[], Mapping[str, Any]]  # the epoch's values so far; a call may wait for the GPU


class Display:
    """Shows nothing."""

    def refresh(self, progress: Progress, running: Running, validating: bool = False) -> None:
        """Called a few times a second."""

    def line(self, text: str) -> None:
        """Print a permanent line."""

    def close(self) -> None:
        """Remove the progress bar."""


class PlainDisplay(Display):
    """A line for each epoch, and one now and then within a long one."""

    def __init__(self) -> None:
        self._last_line = time.monotonic()
        self._first: tuple[float, int] | None = None

    def refresh(self, progress: Progress, running: Running, validating: bool = False) -> None:
        position = self._position(progress, validating)
        if time.monotonic() - self._last_line >= PLAIN_SECONDS:
            self.line(f"{_epoch(progress.epoch, progress)}  {position}  {_values(running())}")

    def line(self, text: str) -> None:
        self._last_line = time.monotonic()
        print(for_stdout(text), flush=True)

    def _position(self, progress: Progress, validating: bool) -> str:
        """The batch, and the time that the whole run has left at the pace so far."""
        if not progress.batches:
            return "validating" if validating else f"batch {progress.batch}"
        now, done = time.monotonic(), (progress.epoch - 1) * progress.batches + progress.batch
        then, done_then = self._first = self._first or (now, done)
        text = "validating" if validating else f"{progress.batch:>{len(str(progress.batches))}}/{progress.batches}"
        if done > done_then:
            left = max(0, progress.epochs * progress.batches - done) * (now - then) / (done - done_then)
            text += f"  {duration(left)} left"
        return text


class TerminalDisplay(PlainDisplay):
    """A bar for the epoch, and under it the running values. Finished epochs scroll past above."""

    def __init__(self, console: Any) -> None:
        from rich.live import Live

        super().__init__()
        self._live = Live(console=console, auto_refresh=False, transient=True)
        self._waiting: list[str] = []  # drawing takes longer than a small model's epoch, so lines are printed in groups
        self._live.start()

    def refresh(self, progress: Progress, running: Running, validating: bool = False) -> None:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        row = Table.grid(padding=(0, 2))
        bar = ProgressBar(progress.batches, progress.batch, width=min(30, self._live.console.width // 4))
        row.add_row(Text(_epoch(progress.epoch, progress), "bold"), bar, Text(self._position(progress, validating)))
        self._live.update(Group(row, Text(_values(running()), "cyan")))
        self._print_waiting()
        self._live.refresh()

    def line(self, text: str) -> None:
        self._waiting.append(text)
        if time.monotonic() - self._last_line > 0.1:
            self._print_waiting()

    def close(self) -> None:
        self._live.stop()
        self._print_waiting()

    def _print_waiting(self) -> None:
        if self._waiting:
            self._live.console.print("\n".join(self._waiting), markup=False, highlight=False, emoji=False)
            self._waiting, self._last_line = [], time.monotonic()


class NotebookDisplay(PlainDisplay):
    """Plain lines, under one line of output that is replaced in place. It needs no widgets."""

    def __init__(self) -> None:
        super().__init__()
        display = importlib.import_module("IPython.display").display
        self._handle = display({"text/plain": "Training..."}, raw=True, display_id=True)

    def refresh(self, progress: Progress, running: Running, validating: bool = False) -> None:
        filled = min(20, 20 * progress.batch // progress.batches) if progress.batches else 0
        bar = "█" * filled + "░" * (20 - filled)
        self._show(
            f"{_epoch(progress.epoch, progress)}  {bar}  {self._position(progress, validating)}  {_values(running())}"
        )

    def close(self) -> None:
        self._show("")

    def _show(self, text: str) -> None:
        self._handle.update({"text/plain": text}, raw=True)


def display_for_stdout() -> Display:
    """The best display for wherever standard output goes."""
    ipython = sys.modules.get("IPython")
    if ipython is not None and hasattr(ipython.get_ipython(), "kernel"):
        return NotebookDisplay()
    if sys.stdout is not None and sys.stdout.isatty():
        from rich.console import Console

        if (console := Console()).is_interactive:
            return TerminalDisplay(console)
    return PlainDisplay()


def epoch_line(epoch: Mapping[str, Any], progress: Progress) -> str:
    """`epoch 2/5  loss 0.3100  accuracy 0.8900 | valid loss 0.3500  accuracy 0.8700 | 1.2 s`"""
    valid = {name.removeprefix("valid_"): value for name, value in epoch.items() if name.startswith("valid_")}
    train = {name: value for name, value in epoch.items() if not name.startswith("valid_")}
    parts = [f"{_epoch(epoch['epoch'], progress)}  {_values(train)}", f"valid {_values(valid)}" * bool(valid)]
    return " | ".join(filter(None, [*parts, duration(epoch["seconds"])]))


def _epoch(epoch: int, progress: Progress) -> str:
    return f"epoch {epoch:>{len(str(progress.epochs))}}/{progress.epochs}"


def _values(values: Mapping[str, Any]) -> str:
    scores = {name: value for name, value in values.items() if name == "loss" or name not in RESERVED_NAMES}
    parts = [f"{name} {format_metric(value)}" for name, value in scores.items() if isinstance(value, float)]
    if "epoch" not in values and "lr" in values:
        parts += [f"lr {values['lr']:.2g}", f"{values['samples_per_second']:,.0f} samples/s"]
        parts.append(f"{values['memory_mb']:,.0f} MB")
    return "  ".join(parts)
