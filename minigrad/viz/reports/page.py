"""`viz.report`: one self-contained HTML page about one or several runs."""

import base64
import hashlib
import math
import re
from collections.abc import Iterable, Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

import minigrad
from minigrad.errors import ConfigError, DataError, FileError, MinigradError
from minigrad.records.atomic import PathLike, as_path, write_atomic
from minigrad.train.run.reader import MISTAKES, Run, read_run
from minigrad.train.summary import duration, format_metric
from minigrad.viz.plots.canvas import COLOURS, colour, offscreen, require_matplotlib
from minigrad.viz.plots.charts import curves_of, gradients_of
from minigrad.viz.plots.logs import History, as_logs, by_parameter, metric_names, plottable, series
from minigrad.viz.reports.gallery import mistakes_section
from minigrad.viz.reports.markup import Html, svg, table, tag
from minigrad.viz.reports.slider import weights_section
from minigrad.viz.text import NOTHING, number

NAME = "report.html"
MOST_RUNS = len(COLOURS)

_START = '<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><meta name="generator" content="minigrad'
_ARGUMENT = re.compile(r"\b\w+=(?:\([^()]*\)|[^(),=]+(?=[,)]))")
_SETTINGS = ("optimizer", "loss", "parameters", "epochs", "batch_size", "accumulate", "backend", "ranks", "started")


def report(*directories: PathLike, file: PathLike | None = None) -> Path:
    """Write one self-contained HTML page about a run, or comparing up to 12, and return its path.

    It has the curves, the rate, each layer's gradient norms and update-to-weight ratios, a slider over the snapshots
    of the weights, and the worst mistakes. A run that is under way or was killed gives as much as it holds.
    By default the page is report.html: in the run's directory, or for several runs in the current one.
    """
    require_matplotlib("A report")
    if not 1 <= len(directories) <= MOST_RUNS:
        raise ConfigError(f"A report is about 1 to {MOST_RUNS} run directories, not {len(directories)}.")
    runs = list(map(read_run, directories))
    path = _default_path(runs) if file is None else as_path(file)
    if path.suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"The name of a report ends in .html, and {file} does not.")
    with offscreen():
        write_atomic(path, _page(runs))
    return path


def _default_path(runs: list[Run]) -> Path:
    path = runs[0].directory / NAME if len(runs) == 1 else Path(NAME)
    if path.is_file():
        with path.open("rb") as earlier:
            if earlier.read(len(_START)) != _START.encode():
                raise FileError(f"{path} is not a report of minigrad's, and stays. Name the file with --out (file=).")
    return path


def _page(runs: list[Run]) -> str:
    logs = as_logs(runs)
    title = logs[0].name if len(runs) == 1 else f"{len(runs)} runs"
    body = [
        tag("h1", title),
        _scores(runs, logs),
        *_endings(runs, logs),
        *_differences(runs, logs),
        tag("h2", "Curves"),
    ]
    try:
        body.append(svg(curves_of(logs), "Learning curves"))
    except DataError as error:
        body.append(tag("p", error, class_="missing"))
    body += [tag("section", _about_one(run, logs[i], i, len(runs) > 1), id=f"run-{i}") for i, run in enumerate(runs)]

    style, script = ((resources.files(__package__) / f"report.{kind}").read_text("utf-8") for kind in ("css", "js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    # Should some text ever slip past the escaping, the browser would still run no other script and fetch nothing.
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = [
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title} · minigrad report"),
        tag("style", Html(style)),
    ]
    page = tag("body", tag("main", body), tag("script", Html(script)))
    return f'{_START} {minigrad.__version__}">{"".join(head)}</head>{page}</html>\n'


def _named(log: History, index: int) -> Html:
    return tag("span", tag("span", class_="swatch", style=f"background:{colour(index)}"), log.name, class_="name")


def _scores(runs: list[Run], logs: list[History]) -> Html:
    """One row for each run: how it ended, and the last and best value of each metric."""
    logged = {name for log in logs for epoch in log.epochs for name in epoch}
    names = [f"valid_{name}" if f"valid_{name}" in logged else name for name in metric_names(logs)]
    rows = []
    for i, (run, log) in enumerate(zip(runs, logs, strict=True)):
        steps = max((record["step"] for record in (*run.steps, *run.epochs)), default=0)
        seconds = np.nansum(series(run.epochs, "seconds")[1])
        status = tag("span", run.status, class_=None if run.status in ("finished", "stopped early") else "wrong")
        facts = [status, len(run.epochs), f"{steps:,}", duration(seconds) if run.epochs else NOTHING]
        rows.append([tag("a", _named(log, i), href=f"#run-{i}"), *facts, *(_score(run, name) for name in names)])
    return table(["Run", "Status", "Epochs", "Steps", "Time", *names], rows)


def _score(run: Run, name: str) -> list[Any]:
    found = [(plottable(epoch[name]), epoch["epoch"]) for epoch in run.epochs if name in epoch]
    finite = [pair for pair in found if not math.isnan(pair[0])]
    if not finite:
        return [NOTHING]
    directions = run.settings.get("higher_is_better")
    higher = isinstance(directions, dict) and directions.get(name) is True
    best, epoch = min(finite, key=lambda pair: -pair[0] if higher else pair[0])
    return [tag("b", format_metric(found[-1][0])), " ", tag("small", f"best {format_metric(best)} in epoch {epoch}")]


def _endings(runs: list[Run], logs: list[History]) -> Iterator[Html]:
    for run, log in zip(runs, logs, strict=True):
        unfinished = "This run is under way or was killed, so the report is partial." * (run.status == "unfinished")
        for text in filter(None, [run.message or unfinished]):
            yield tag("p", f"{log.name}: " * (len(runs) > 1), text, class_="warning")


def _settings(run: Run) -> dict[str, str]:
    about = run.about if isinstance(run.about, dict) else {}
    found = {name: run.settings[name] for name in _SETTINGS if run.settings.get(name) is not None}
    found |= {f"about: {name}" if name in found else name: value for name, value in about.items() if value is not None}
    return {name: _as_text(value) for name, value in found.items()}


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value[:30])) + f" and {len(value) - 30:,} more" * (len(value) > 30)
    return str(value)


def _differences(runs: list[Run], logs: list[History]) -> Iterator[Html]:
    settings = list(map(_settings, runs))
    names = dict.fromkeys(name for each in settings for name in each if name != "started")
    if differing := [name for name in names if len({each.get(name) for each in settings}) > 1]:
        yield tag("h2", "What differs")
        columns = [_without_common([each.get(name, NOTHING) for each in settings]) for name in differing]
        yield table(["Run", *differing], zip(map(_named, logs, range(len(logs))), *columns, strict=True))


def _without_common(calls: list[str]) -> list[str]:
    """`Adam(lr=0.1, eps=1e-08)` and `Adam(lr=0.2, eps=1e-08)`, less the arguments that all have alike."""
    common = set.intersection(*(set(_ARGUMENT.findall(call)) for call in calls))
    marked = (_ARGUMENT.sub(lambda found: "…" if found[0] in common else found[0], call) for call in calls)
    return [re.sub("…(, …)+", "…", call) for call in marked]


def _about_one(run: Run, log: History, index: int, among_others: bool) -> Iterator[Any]:
    if among_others:
        yield tag("h2", _named(log, index), class_="run")
    heading = "h3" if among_others else "h2"
    yield tag(heading, "Layers"), _layers(log)
    yield tag(heading, "Weights"), weights_section(run)
    yield tag(heading, "Mistakes")
    try:
        with np.errstate(all="ignore"):
            yield mistakes_section(run)
    except (MinigradError, LookupError, TypeError, ValueError):  # arrays that are missing, or do not fit each other
        yield tag("p", f"{MISTAKES} does not hold what a run writes there.", class_="missing")
    yield tag(heading, "Settings")
    yield tag("dl", ([tag("dt", name), tag("dd", value)] for name, value in _settings(run).items()))
    yield tag("pre", str(run.settings.get("model", "")), class_="scrolls")
    yield (tag("p", f"Note: {note}", class_="note") for note in dict.fromkeys(run.notes))


def _layers(log: History) -> Iterable[Html]:
    try:
        chart = svg(gradients_of(log), "Gradient norms and update-to-weight ratios")
    except DataError:
        return [tag("p", "No gradients have been logged.", class_="missing")]
    norms, ratios = (by_parameter(log, name)[1] for name in ("gradient_norm", "update_ratio"))
    rows = ([path, *_key_values(norms.get(path)), *_key_values(ratios.get(path))] for path in norms | ratios)
    headings = ["Parameter", "Gradient norm: first", "median", "last", "Ratio: first", "median", "last"]
    meaning = (
        "The ratio is ‖update‖ / ‖weight‖ in one step. A rule of thumb is 0.001; far below, a layer hardly learns."
    )
    return [
        chart,
        tag("p", meaning, class_="note"),
        tag("details", tag("summary", "As numbers"), table(headings, rows)),
    ]


def _key_values(values: Any) -> list[str]:
    """The first, the median and the last of the finite values."""
    finite = [] if values is None else values[np.isfinite(values)]
    return [number(float(v)) for v in (finite[0], np.median(finite), finite[-1])] if len(finite) else [NOTHING] * 3
