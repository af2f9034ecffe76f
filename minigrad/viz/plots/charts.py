"""Numbers against steps: learning curves, each layer's gradients, schedules, and the search for a rate."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from minigrad.backend.arrays import Array
from minigrad.core.arguments import whole_number
from minigrad.errors import DataError, InputTypeError
from minigrad.schedule import Schedule
from minigrad.train.lr_finder import RateSearch
from minigrad.viz.plots.canvas import DASHES, FAINT, RULE, colour, escape_label, finish_chart, label_powers, new_figure
from minigrad.viz.plots.grids import subsample
from minigrad.viz.plots.logs import History, as_logs, by_parameter, metric_names, series
from minigrad.viz.text import number

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_METRICS = 11
MOST_PARAMETERS = 120
MOST_POINTS = 2000

_OF_LAYERS = {"gradient_norm": "Gradient norm", "update_ratio": "Update-to-weight ratio"}


def curves(*runs: Any) -> Figure:
    """The loss, each metric and the learning rate against the step, for training and validation.

    A run is its directory, a `train.Run`, what `fit` returned, which has the epochs alone, or a list of losses,
    one for each step. Several are compared; one dict of them gives them names.
    """
    return curves_of(as_logs(runs))


def curves_of(logs: list[History]) -> Figure:
    if not any(log.epochs or log.steps for log in logs):
        raise DataError("No step has been logged yet, so there is no curve to draw.")
    names = metric_names(logs)[:MOST_METRICS]
    has_rate = any("lr" in record for log in logs for record in log.steps or log.epochs)
    charts = len(names) + has_rate
    columns = 2 if charts == 4 else min(charts, 3)
    rows = math.ceil(charts / columns)
    with new_figure(10.6 if charts > 1 else 6.4, 3.0 * rows + 0.22 * math.ceil((len(logs) + 2) / 4)) as figure:
        from matplotlib.lines import Line2D

        for i, name in enumerate(names):
            _metric(figure.add_subplot(rows, columns, i + 1), logs, name)
        if has_rate:
            axes = figure.add_subplot(rows, columns, charts)
            for i, log in enumerate(logs):
                _line(axes, *series(log.steps or log.epochs, "lr"), color=colour(i), dots=0)
            axes.set_ylim(bottom=0)
            finish_chart(axes, "learning rate", "step")

        validated = any("valid_loss" in epoch for log in logs for epoch in log.epochs)
        key: list[tuple[str, dict[str, Any]]]
        if len(logs) == 1:
            key = [("training, one batch", {"color": colour(0), "alpha": 0.3})] * bool(logs[0].steps and has_rate)
            key += [("training, mean of the epoch", {"color": colour(0)})] * bool(logs[0].epochs)
            key += [("validation", {"color": colour(1)})] * validated
        else:
            key = [(escape_label(log.name, 28), {"color": colour(i), "lw": 4}) for i, log in enumerate(logs)]
            key += [("training", {"color": FAINT, "ls": ":"}), ("validation", {"color": FAINT})] * validated
        handles = [Line2D([], [], label=label, **look) for label, look in key]
        if handles:
            figure.legend(handles=handles, loc="outside upper left", ncols=min(len(key), 4 if len(key) > 5 else 5))
    return figure


def _metric(axes: Axes, logs: list[History], name: str) -> None:
    drawn, alone = [], len(logs) == 1
    for i, log in enumerate(logs):
        batches, train, valid = series(log.steps, name), series(log.epochs, name), series(log.epochs, f"valid_{name}")
        if alone or len(log.epochs) < 2:
            _line(
                axes, *batches, color=colour(i), alpha=0.3 if log.epochs else 0.9, lw=0.8 if log.epochs else 1.2, dots=0
            )
            drawn.append(batches[1])
        _line(axes, *train, color=colour(i), ls="-" if alone or not valid[0].size else ":")
        _line(axes, *valid, color=colour(1 if alone else i))
        drawn += [train[1], valid[1]]
    finish_chart(axes, name, "step", drawn if "loss" in name else ())
    axes.update_datalim([(0, 1)], updatey=False)  # all charts start at step 0


def _line(axes: Axes, steps: Array, values: Array, dots: int = 15, **look: Any) -> None:
    """A curve. Its points are marked if there are at most `dots`, or only one, which a line would not show."""
    if steps.size:
        axes.plot(steps, values, marker="o" if steps.size <= max(dots, 1) else "", markersize=3.5, **look)


def gradients(run: Any) -> Figure:
    """Each parameter's gradient norm, and ‖update‖ / ‖weight‖, against the step. `run` is a directory or a `Run`.

    A few layers are drawn as lines. Many are rows of colour, since so many lines could not be told apart.
    """
    return gradients_of(as_logs([run])[0])


def gradients_of(log: History) -> Figure:
    tables = {title: by_parameter(log, name) for name, title in _OF_LAYERS.items()}
    paths = list(dict.fromkeys(path for _, table in tables.values() for path in table))
    if not paths:
        raise DataError("No gradients have been logged. A Learner logs them only if it has a `directory`.")
    layers: dict[str, list[str]] = {}
    for path in paths:
        layers.setdefault(path.rpartition(".")[0], []).append(path)
    as_lines = len(layers) <= 7 and len(paths) <= 14 and max(map(len, layers.values())) <= len(DASHES)
    shown = subsample(paths, MOST_PARAMETERS)

    with new_figure(10.6, 3.3 if as_lines else 1.5 + 0.17 * len(shown)) as figure:
        both = figure.subplots(1, 2)
        for axes, (title, (steps, table)) in zip(both, tables.items(), strict=True):
            missing = np.full(len(steps), np.nan)
            if as_lines:
                for i, own in enumerate(layers.values()):
                    for path, dash in zip(own, DASHES, strict=False):
                        look = {"color": colour(i), "ls": dash, "lw": 1.5 if dash == "-" else 1.0}
                        _line(axes, steps, table.get(path, missing), dots=4, label=escape_label(path), **look)
                finish_chart(axes, title, "step", list(table.values()))
            else:
                _rows(axes, title, steps, np.array([table.get(path, missing) for path in shown]))
        if as_lines:
            figure.legend(handles=both[0].lines or both[1].lines, loc="outside right center")
        else:
            both[0].set_yticks(range(len(shown)), [escape_label(path) for path in shown], fontsize=8)
            both[0].set_ylabel(f"{len(shown)} of the {len(paths)} parameters" * (len(shown) < len(paths)))
    return figure


def _rows(axes: Axes, title: str, steps: Array, values: Array) -> None:
    """One row for each parameter and one column for each logged step, on a logarithmic scale of colour."""
    from matplotlib import colormaps, colors

    axes.set(title=title, xlabel="step", yticks=[])
    positive = values[values > 0]
    if not positive.size:
        return
    high = positive.max()
    # Show at most six decades: the gradient of a bias before a norm layer is only rounding noise.
    low = min(max(positive.min(), high / 1e6), high / 10)
    shades = colormaps["viridis"].with_extremes(bad=RULE)
    look: dict[str, Any] = {"norm": colors.LogNorm(low, high), "aspect": "auto", "interpolation": "none"}
    image = axes.imshow(np.where(values >= 0, np.maximum(values, low), np.nan), shades, **look)
    columns = subsample(range(len(steps)), 6)
    axes.set_xticks(columns, [f"{steps[column]:,.0f}" for column in columns])
    axes.set_yticks([])
    bar = axes.figure.colorbar(image, location="top", aspect=45, pad=0.01, fraction=0.5 / len(values))
    label_powers(bar.ax.xaxis)
    bar.ax.set_title(title)
    axes.set_title("")


def schedules(*given: Schedule | Mapping[str, Schedule], steps: int | None = None) -> Figure:
    """The rate of each schedule over `steps` steps. One dict of them gives them names. No schedule is advanced.

    By default `steps` is the longest `num_iters` among them, or else 1,000.
    """
    named = given[0] if len(given) == 1 and isinstance(given[0], Mapping) else None
    pairs = [(repr(each), each) for each in given] if named is None else list(named.items())
    chosen = [(name, each) for name, each in pairs if isinstance(each, Schedule)]
    if not pairs or len(chosen) < len(pairs):
        raise InputTypeError("`schedules` draws schedules, as in schedules(schedule.Cosine(0.1, 100), steps=100).")
    if steps is None:
        steps = max(_length(each) for _, each in chosen) or 1000
    whole_number(schedules, "steps", steps, most=10**15)
    at = subsample(range(steps), MOST_POINTS)
    with new_figure(7.0, 3.0 + 0.2 * len(chosen)) as figure:
        axes = figure.add_subplot()
        for i, (name, each) in enumerate(chosen):
            rates = np.array([each.rate(step) for step in at], float)
            _line(axes, np.array(at), rates, color=colour(i), ls=DASHES[i % len(DASHES)], label=escape_label(name, 80))
        axes.set_ylim(bottom=0)
        finish_chart(axes, "learning rate", "step")
        figure.legend(loc="outside lower left")
    return figure


def _length(schedule: Schedule) -> int:
    """How many steps it takes to show the whole schedule. 0 if it has no natural end."""
    parts = list(map(_length, getattr(schedule, "schedulers", ())))
    if milestones := getattr(schedule, "milestones", None):
        return milestones[-1] + (parts[-1] or 4 * milestones[-1])
    return max([getattr(schedule, "num_iters", 0), 4 * getattr(schedule, "warmup_steps", 0), *parts])


def rate_search(search: RateSearch) -> Figure:
    """The smoothed loss against the rate, from `Learner.find_lr`, with its suggestion marked."""
    if not isinstance(search, RateSearch):
        raise InputTypeError(f"`rate_search` draws what `learner.find_lr` returns, not a {type(search).__name__}.")
    with new_figure(5.6, 3.2) as figure:
        axes = figure.add_subplot()
        axes.plot(search.rates, search.losses, color=colour(0))
        axes.axvline(search.suggestion, color=colour(1), ls="--", label=f"suggestion: {number(search.suggestion)}")
        finish_chart(axes, "loss", "learning rate", search.losses)
        axes.set_xscale("log")
        label_powers(axes.xaxis)
        axes.legend()
    return figure
