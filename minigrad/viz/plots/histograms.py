"""`viz.histograms`: how activations and gradients are spread, layer by layer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from minigrad.backend.arrays import Array, to_numpy
from minigrad.core.module import Module
from minigrad.core.patterns import matching
from minigrad.core.trees import arrays_in
from minigrad.errors import InputTypeError
from minigrad.train.step.functions import checked_loss
from minigrad.viz.layers.recording import check_model, kind, record
from minigrad.viz.plots.canvas import FAINT, INK, RULE, colour, escape_label, new_figure, require_matplotlib
from minigrad.viz.plots.grids import subsample
from minigrad.viz.text import number

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BINS = 60
MOST_LAYERS = 40
TAIL = 0.1  # the percentage at each end that may lie outside the chart


def histograms(
    model: Module,
    x: Any,
    target: Any = None,
    loss: Callable[[Any, Any], tuple[Any, Any]] | None = None,
    *,
    only: str | Sequence[str] | None = None,
) -> Figure:
    """One row for each layer in a training pass: its output and, given a loss, its `dy` and its parameters' gradients.

    A column has one scale, so values that shrink or grow with depth show as a funnel. `only` takes patterns of the
    layers' paths, such as "blocks.*.linear1". The model and the random stream do not change.
    """
    require_matplotlib()
    check_model("histograms", model)
    if (target is not None or loss is not None) and (isinstance(loss, type | Module) or not callable(loss)):
        raise InputTypeError(f"`histograms(model, x, target, loss)` needs a loss such as losses.MSE(), not {loss!r}.")
    with np.errstate(all="ignore"):  # what is not finite is counted in the picture
        root = record(model, x, None if loss is None else lambda y: checked_loss(loss, y, target)[1])
    visits = [visit for visit in root.descend() if not visit.children]
    chosen = set(matching(dict.fromkeys(visit.path for visit in visits), only))
    visits = [visit for visit in visits if visit.path in chosen]
    shown = subsample(visits, MOST_LAYERS)
    columns = {"Activations, y": [visit.y for visit in shown]}
    if loss is not None:
        columns["Their gradients, dy"] = [visit.dy for visit in shown]
        columns["Parameters' gradients"] = [visit.grads for visit in shown]

    with new_figure(1.4 + 3.1 * len(columns), 0.8 + 0.42 * len(shown)) as figure:
        charts = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
        for i, (axes, (title, values)) in enumerate(zip(charts, columns.items(), strict=True)):
            _column(axes, list(map(_numbers, values)), colour(i))
            axes.set_title(title)
        labels = [escape_label(f"{visit.path} {kind(visit.modules)}".strip()) for visit in shown]
        charts[0].set_yticks(0.3 - np.arange(len(shown)), labels, color=INK)
        charts[0].set_ylim(1 - len(shown), 1)
        charts[0].set_ylabel(f"{len(shown)} of the {len(visits)} layers" * (len(shown) < len(visits)))
    return figure


def _numbers(tree: Any) -> Array:
    arrays = [to_numpy(array).ravel() for array in arrays_in(tree) if array.dtype.kind == "f"]
    return np.concatenate([np.empty(0), *arrays])


def _column(axes: Axes, rows: list[Array], shade: str) -> None:
    """Histograms one under the other, each as tall as its row. Zeros would dwarf it, so they are only counted."""
    from matplotlib import ticker

    ranges = [np.zeros(2)]
    for i, values in enumerate(rows):
        finite = values[np.isfinite(values)]
        if (drawn := finite[finite != 0]).size:
            ranges.append(np.percentile(drawn, [TAIL, 100 - TAIL], method="nearest"))
            counts, edges = np.histogram(drawn, _edges(*ranges[-1]))
            axes.stairs(0.85 * counts / counts.max() - i, edges, baseline=-i, fill=True, fc=shade, ec=shade, lw=0.8)
        axes.axhline(-i, color=RULE, lw=0.8, zorder=0)
        facts = [f"std {number(finite.std())}"] if finite.size else []
        if finite.size < values.size:
            facts.append(f"{values.size - finite.size:,} not finite")
        elif values.size and (zeros := 1 - drawn.size / values.size) >= 0.01:
            facts.append(f"{zeros:.0%} zeros")
        beside = axes.get_yaxis_transform()
        axes.text(1.01, 0.3 - i, "\n".join(facts), transform=beside, va="center", color=FAINT, fontsize=7.5)
    reach = 1.04 * np.abs(ranges).max() or 1
    axes.set_xlim(-reach, reach)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(4, symmetric=True))
    axes.xaxis.set_major_formatter(ticker.FuncFormatter(lambda value, _: number(value)))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def _edges(low: float, high: float) -> Array:
    """Those of the bins. Values that are all the same get a narrow one."""
    room = 1e-6 * max(abs(low), abs(high))
    return np.linspace(low - room, high + room, BINS + 1)
