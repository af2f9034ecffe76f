"""The numbers of one or several runs, ready to draw. A log may be half written, or edited by hand."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from minigrad.backend.arrays import Array, to_numpy
from minigrad.errors import ConfigError, InputTypeError
from minigrad.metrics.running import RESERVED_NAMES
from minigrad.train.run.reader import Run, read_run
from minigrad.train.summary import Summary

Records = Sequence[Mapping[str, Any]]


class History(NamedTuple):
    name: str
    epochs: Records
    steps: Records = ()
    layers: Records = ()


def as_logs(sources: Sequence[Any]) -> list[History]:
    """The logs of run directories, `train.Run`s, what `fit` returns and lists of losses, or of one dict of them."""
    given = sources[0] if len(sources) == 1 and isinstance(sources[0], Mapping) else None
    runs = [_read(source) for source in (sources if given is None else given.values())]
    if not runs:
        raise ConfigError("There is no run to draw. Pass a run's directory, or what `fit` returned.")
    names = run_names(runs) if given is None else list(map(str, given))
    return [_history(name, run) for name, run in zip(names, runs, strict=True)]


def _history(name: str, run: Run | Summary | list[float]) -> History:
    if isinstance(run, list):
        return History(name, (), [{"step": step, "loss": loss} for step, loss in enumerate(run)])
    return History(name, run.history) if isinstance(run, Summary) else History(name, run.epochs, run.steps, run.layers)


def _read(source: Any) -> Run | Summary | list[float]:
    if isinstance(source, Run | Summary):
        return source
    if isinstance(source, str | os.PathLike):
        return read_run(source)
    try:
        return [float(to_numpy(loss).item()) for loss in source]
    except (TypeError, ValueError):
        expected = "a run's directory, what `fit` returned, or a list with one loss for each step"
        raise InputTypeError(f"Expected {expected}, but got this {type(source).__name__}.") from None


def run_names(runs: Sequence[Run | Summary | list[float]]) -> list[str]:
    """The ends of the runs' paths, as short as will tell them apart."""
    paths = [
        Path(os.path.abspath(run.directory)).parts if isinstance(run, Run) else (f"run {i + 1}",)
        for i, run in enumerate(runs)
    ]
    length = 1
    while len({path[-length:] for path in paths}) < len(set(paths)):
        length += 1
    return ["/".join(path[-length:]) for path in paths]


def plottable(value: Any) -> float:
    """A value of the log as a number that can be drawn, or else NaN."""
    return float(value) if isinstance(value, int | float) and abs(value) < 1e100 else math.nan


def series(records: Records, name: str) -> tuple[Array, Array]:
    """The steps at which a value was logged, and the values."""
    found = [(plottable(record["step"]), plottable(record[name])) for record in records if name in record]
    steps, values = np.array(found, float).reshape(-1, 2).T
    return steps, values


def metric_names(logs: Iterable[History]) -> list[str]:
    """`loss` and the other single numbers that the epochs hold, without `valid_`."""
    names = (
        name.removeprefix("valid_")
        for log in logs
        for epoch in log.epochs
        for name, value in epoch.items()
        if name not in RESERVED_NAMES and not math.isnan(plottable(value))
    )
    return list(dict.fromkeys(["loss", *names]))


def by_parameter(log: History, name: str) -> tuple[Array, dict[str, Array]]:
    """The steps at which `gradient_norm` or `update_ratio` was logged, and each parameter's values."""
    records = [record for record in log.layers if isinstance(record[name], dict)]
    paths = dict.fromkeys(path for record in records for path in record[name])
    values = {path: np.array([plottable(record[name].get(path)) for record in records]) for path in paths}
    return np.array([plottable(record["step"]) for record in records]), values
