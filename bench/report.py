"""Results as a table, a JSON file and a chart."""

import json
import platform
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

import minigrad as mg
from minigrad.backend import cuda
from minigrad.backend.info import describe
from minigrad.errors import import_extra

from .contest import CONTESTANTS, BenchError

COLOURS = {"minigrad": "#0072B2", "torch": "#E69F00", "jax": "#009E73"}


@dataclass
class Results:
    suite: str
    ours: str  # the backend that the peers are compared with
    machine: dict[str, Any]
    seconds: dict[str, dict[str, float]] = field(default_factory=dict)  # by case, then by contestant
    rates: dict[str, dict[str, Any]] = field(default_factory=dict)  # by case: ours, its unit, its share of the peak
    notes: list[str] = field(default_factory=list)
    spread: dict[str, float] = field(default_factory=dict)  # by case: how far our middle round is above our best

    def speedup(self, case: str) -> float | None:
        """The fastest peer's time over ours."""
        peers = [time for name, time in self.seconds[case].items() if CONTESTANTS[name][0] != "minigrad"]
        return min(peers) / self.seconds[case][self.ours] if peers else None


def machine(backend: str) -> dict[str, Any]:
    facts = {name: value for name, value in describe().items() if name in ("cpu", "vectors", "threads")}
    if backend == "cuda":
        facts["gpu"] = cuda.require().cuda.runtime.getDeviceProperties(0)["name"].decode()
        facts["cupy"] = cuda.require().__version__
    installed = {each.name.lower(): each.version for each in metadata.distributions()}
    versions: dict[str, str] = {
        name: installed[name] for name in ("numpy", "numba", "torch", "jax") if name in installed
    }
    return {**facts, "python": platform.python_version(), "minigrad": mg.__version__, **versions}


def read_earlier(path: Path, suite: str) -> Results:
    try:
        earlier = Results(**json.loads(path.read_text(encoding="utf-8-sig")))
    except (OSError, ValueError, TypeError) as error:
        raise BenchError(f"{path} is not a file that --json wrote: {error}") from error
    if earlier.suite != suite:
        raise BenchError(f"{path} holds the results of `{earlier.suite}`, not of `{suite}`.")
    return earlier


def write_json(results: Results, path: Path) -> None:
    path.write_text(json.dumps(asdict(results), indent=2) + "\n")


def show(results: Results, earlier: Results | None) -> None:
    rows = []
    for case, seconds in results.seconds.items():
        row = {"ms": case, **{name: f"{1e3 * time:.3g}" for name, time in seconds.items()}}
        if speedup := results.speedup(case):
            row[f"fastest peer / {results.ours}"] = f"{speedup:.2f}"
        if "beside" in seconds:
            row[f"beside / {results.ours}"] = f"{seconds['beside'] / seconds[results.ours]:.2f}"
        if case in results.spread:
            row["spread"] = f"{results.spread[case]:.0%}"
        if rate := results.rates.get(case):
            row |= {"rate": f"{rate['rate']:.0f} {rate['unit']}", "of peak": f"{rate['share']:.0%}"}
        if earlier:
            before = earlier.seconds.get(case, {}).get(results.ours)
            row["earlier / now"] = f"{before / seconds[results.ours]:.2f}" if before else "-"
        rows.append(row)
    show_rows(rows, results.machine, results.notes)


def show_rows(rows: list[dict[str, str]], facts: dict[str, Any], notes: list[str]) -> None:
    """A table whose first column names the rows, and under it the machine's facts and the notes."""
    table = Table(box=None)
    for column, heading in enumerate(rows[0]):
        table.add_column(heading, justify="right" if column else "left")
    for row in rows:
        table.add_row(*row.values())
    console = Console(width=120, highlight=False)
    console.print(table)
    for line in [", ".join(f"{name} {value}" for name, value in facts.items()), *notes]:
        console.print(Text(line))


def draw(results: Results, path: Path) -> None:
    """A small panel for each case, since their times differ a thousandfold."""
    cases = results.seconds
    columns = min(len(cases), 5)
    rows, bars = -(-len(cases) // columns), len(next(iter(cases.values())))
    figure_class = import_extra("matplotlib.figure", "viz", "A chart").Figure
    figure = figure_class((1.2 + 2.2 * columns, 0.4 + rows * (0.6 + 0.3 * bars)), layout="constrained")
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for panel, (case, seconds) in zip(panels, cases.items(), strict=False):
        libraries = [CONTESTANTS[name][0] for name in seconds]
        labels = [f"minigrad ({name})" if CONTESTANTS[name][0] == "minigrad" else name for name in seconds]
        times = [1e3 * time for time in seconds.values()]
        panel.bar_label(panel.barh(labels, times, color=[COLOURS[name] for name in libraries]), fmt="%.3g", padding=3)
        speedup = results.speedup(case)
        panel.set_title(f"{case}: {speedup:.1f}×" if speedup else case, loc="left", fontsize=11)
        panel.set(xlim=(0, 1.35 * max(times)), xticks=[], ylim=(bars - 0.5, -0.5))
        panel.tick_params(left=False)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    for panel in panels[len(cases) :]:
        panel.set_visible(False)
    facts = results.machine
    where = facts.get("gpu") or f"{facts['cpu']}, {facts['threads']} threads"
    figure.suptitle(f"Milliseconds, and the fastest peer's time over ours ({where})", fontsize=11)
    figure.savefig(path, dpi=110)
