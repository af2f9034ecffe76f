"""What `fit` was asked to do, checked before anything is trained or written."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from minigrad.data.loader import Loader
from minigrad.errors import ConfigError, InputTypeError
from minigrad.metrics.base import Metric
from minigrad.metrics.running import RESERVED_NAMES
from minigrad.train.batches import check_source, count_batches
from minigrad.train.callbacks import Callback
from minigrad.train.run.checkpoints import Checkpoints
from minigrad.train.run.directory import as_json
from minigrad.train.stopping import EarlyStopping, Interrupter


@dataclass(frozen=True)
class FitConfig:
    """The arguments of `Learner.fit`, and the Learner's own that bear on them."""

    train: Iterable[Any]
    valid: Iterable[Any] | None
    epochs: int
    resume: bool
    overwrite: bool
    early_stopping: EarlyStopping | None
    checkpoints: Checkpoints
    callbacks: Sequence[Callback]
    interrupter: Interrupter
    show: bool
    about: Mapping[str, Any] | None
    directory: Path | None
    metrics: Sequence[Metric]
    accumulate: int
    compile: Any

    def __post_init__(self) -> None:
        for name, source in {"train": self.train, "valid": self.valid}.items():
            if source is not None or name == "train":
                check_source(name, source)
            if isinstance(source, Iterator) and self.epochs > 1:
                raise ConfigError(f"`{name}` is an iterator, which one epoch uses up. Pass a Loader or a list.")
        if self.resume and self.overwrite:
            raise ConfigError("Choose either resume or overwrite: one goes on with a run, the other deletes it.")
        if self.resume and self.directory is None:
            raise ConfigError("There is nothing to resume from. Give the Learner the `directory` of the run.")
        _check_kind("early_stopping", self.early_stopping or EarlyStopping(1), EarlyStopping)
        _check_kind("checkpoints", self.checkpoints, Checkpoints)
        _check_kind("interrupter", self.interrupter, Interrupter)
        for callback in self.callbacks:
            _check_kind("callbacks", callback, Callback)
        try:
            json.dumps(as_json(dict(self.about or {})))
        except (TypeError, ValueError) as error:
            raise InputTypeError(f"`about` must be a dict of what JSON can hold: {error}.") from None

    @property
    def stopping_metric(self) -> str:
        named = self.early_stopping and self.early_stopping.metric
        return named or ("loss" if self.valid is None else "valid_loss")

    @property
    def watched(self) -> str:
        """The metric that says which epoch is best."""
        return self.checkpoints.best if isinstance(self.checkpoints.best, str) else self.stopping_metric

    def directions(self, logged: Iterable[str] = ()) -> dict[str, bool]:
        """Whether higher is better, for each name in the history. A step's `extras` count as losses."""
        own = {"loss": False} | {metric.name: getattr(metric, "higher_is_better", True) for metric in self.metrics}
        both = own if self.valid is None else own | {f"valid_{name}": higher for name, higher in own.items()}
        return {name: both.get(name, False) for name in logged if name in both or name not in RESERVED_NAMES} or both

    def higher_is_better(self, name: str) -> bool:
        return self.directions([name]).get(name, False)

    def check_watched(self, names: Iterable[str]) -> None:
        for name in (self.stopping_metric, self.watched):
            if name not in names:
                raise ConfigError(f"There is no number named {name!r} to watch. This run has: {', '.join(names)}.")

    def batching(self) -> dict[str, Any]:
        """The settings that must not change when a run resumes in the middle of an epoch."""
        loader = self.loaders[0]
        of_loader = {"batch_size": loader.batch_size, "shuffle": bool(loader.shuffle)} if loader else {}
        names = [metric.name for metric in self.metrics]
        return of_loader | {"batches": count_batches(self.train), "accumulate": self.accumulate, "metrics": names}

    @property
    def loaders(self) -> list[Loader | None]:
        return [source if isinstance(source, Loader) else None for source in (self.train, self.valid)]


def _check_kind(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise InputTypeError(f"`{name}` takes train.{kind.__name__}(...), not {value!r}.")
