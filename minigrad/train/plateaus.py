"""Telling the schedules that follow a metric how each epoch went."""

from collections.abc import Iterator, Mapping
from typing import Any

from minigrad.errors import ConfigError
from minigrad.schedule import Plateau, Schedule
from minigrad.train.config import FitConfig


def observe_epoch(optimizer: Any, epoch: Mapping[str, Any], config: FitConfig) -> None:
    """Give each Plateau its metric, before the epoch is saved. A missing one is for `check_metrics`."""
    for plateau, metric in _plateaus(optimizer, config).items():
        if isinstance(epoch.get(metric), float):
            plateau.observe(epoch[metric], plateau.mode is None and config.higher_is_better(metric))


def check_metrics(optimizer: Any, epoch: Mapping[str, Any], config: FitConfig) -> None:
    """Refuse a Plateau whose metric the epoch lacks. This comes after the epoch is saved, so no work is lost."""
    for metric in _plateaus(optimizer, config).values():
        if not isinstance(epoch.get(metric), float):
            names = ", ".join(name for name, value in epoch.items() if isinstance(value, float))
            raise ConfigError(f"Plateau follows the metric {metric!r}, but an epoch has only: {names}.")


def _plateaus(optimizer: Any, config: FitConfig) -> dict[Plateau, str]:
    default = "loss" if config.valid is None else "valid_loss"
    optimizers = getattr(optimizer, "optimizers", {"": optimizer}).values()
    found = (part for each in optimizers for schedule in each.schedules() for part in _parts(schedule))
    return {part: part.metric or default for part in found if isinstance(part, Plateau)}


def _parts(schedule: Schedule) -> Iterator[Schedule]:
    yield schedule
    for child in getattr(schedule, "schedulers", ()):
        yield from _parts(child)
