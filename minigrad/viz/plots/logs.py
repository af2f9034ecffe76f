"""The numbers of one or several runs, ready to draw. A log may be half written, or edited by hand."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from minigrad.backend.arrays import Array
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
    """The logs of run directories, `train.Run`s and what `fit` returns, or of one dict that names them."""
    given = sources[0] if len(sources) == 1 and isinstance(sources[0], Mapping) else None
    runs = [_read(source) for source in (sources if given is None else given.values())]
    if not runs:
        raise ConfigError("There is no run to draw. Pass a run's directory, or what `fit` returned.")
    names = run_names(runs) if given is None else list(map(str, given))
    return [
        History(name, run.history) if isinstance(run, Summary) else History(name, run.epochs, run.steps, run.layers)
        for name, run in zip(names, runs, strict=True)
    ]


def _read(source: Any) -> Run | Summary:
    if not isinstance(source, Run | Summary | str | os.PathLike):
        raise InputTypeError(f"Expected a run's directory, or what `fit` returned, but got a {type(source).__name__}.")
    return source if isinstance(source, Run | Summary) else read_run(source)


def run_names(runs: Sequence[Run | Summary]) -> list[str]:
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
