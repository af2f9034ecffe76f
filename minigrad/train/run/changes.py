"""Settings that change while a run is under way, such as a rate that a callback halves.

A program that resumes builds its objects as they were at the start, and their records hold no settings. So a
checkpoint lists each setting that has changed since, with its first value and its last.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from minigrad.core.module import Module, members
from minigrad.core.parameter import Parameter
from minigrad.errors import ConfigError, StateError, UnsupportedError
from minigrad.optim.average import MovingAverage
from minigrad.optim.base import BaseOptimizer
from minigrad.optim.bookkeeping.groups import GroupSettings, ParameterGroups
from minigrad.optim.clipping import Clipping
from minigrad.optim.rules.base import Rule
from minigrad.schedule import Schedule, from_config

Changes: TypeAlias = dict[str, list[str | None]]  # by path, the first and the last value as JSON; None for no value

_PARTS = (BaseOptimizer, Schedule, Rule, ParameterGroups, GroupSettings, Clipping, MovingAverage)
_CLASS = "__class__"
_left_by_fit: WeakKeyDictionary[Any, tuple[Path, Changes]] = WeakKeyDictionary()  # by an optimizer of the run


class SettingChanges:
    """Follows the public numbers, strings and switches of an optimizer, a model and a loss, and of their parts."""

    def __init__(self, optimizer: Any, model: Module, loss: Any) -> None:
        self.roots = {"optimizer": optimizer, "model": model, "loss": loss}
        self._key = next(iter(optimizer.values())) if isinstance(optimizer, Mapping) else optimizer
        self._first: dict[str, str | None] | None = None

    def start(self, saved: Changes, schedules: Mapping[str, Any]) -> list[str]:
        """Make a checkpoint's changes again, unless the program has chosen a third value. Returns notes on those."""
        first: dict[str, str | None] = dict(self._values())
        self._first = first
        notes, holders = [], self._all_holders()
        left_alone: tuple[str, ...] = ()
        thawed = [path for path, (old, new) in saved.items() if old == new and first.get(path, new) != new]
        if thawed:
            names = [path.removeprefix("model.").removesuffix(".frozen") for path in thawed]
            listed = ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)
            notes.append(f"The checkpoint was trained with {listed} frozen, but the run goes on to train them.")
        for path, (old, new) in saved.items():
            if old == new:
                continue
            if path.startswith(left_alone) or (old is None and path.endswith(".frozen") and path not in first):
                continue
            if first.get(path) in (old, new) and self._set(holders, path, new):
                first[path] = old
            else:
                name = path.removesuffix(f".{_CLASS}")
                left_alone += (f"{name}.",)
                notes.append(f"{name} had changed from {old} to {new}, but the run goes on with {first.get(path)}.")
        for path, optimizer in self._optimizers():
            if path in schedules:
                if optimizer.schedule.kind == schedules[path]["kind"]:
                    optimizer.schedule.load_record(schedules[path])
                else:
                    optimizer.schedule.steps = schedules[path]["steps"]
        return notes

    def since_start(self) -> Changes:
        """What a checkpoint must hold: the changes, and which parameters were frozen all along."""
        if self._first is None:
            return {}
        first = self._first
        return {
            path: [first.get(path), now]
            for path, now in self._values().items()
            if first.get(path) != now or (path.endswith(".frozen") and now == "true")
        }

    def new_schedules(self, changes: Changes) -> dict[str, Any]:
        """The record of each schedule that is not the one which the run began with."""
        records = {path: each.schedule.to_record() for path, each in self._optimizers() if path in changes}
        return json.loads(json.dumps(records, default=lambda array: array.tolist()))

    @contextmanager
    def schedules_of(self, saved: Changes) -> Iterator[None]:
        """Inside the block each optimizer has the kind of schedule that its record is for."""
        own = {}
        try:
            for path, optimizer in self._optimizers():
                config = json.loads(saved[path][1] or "") if path in saved else None
                if config and config["kind"] != optimizer.schedule.kind:
                    own[optimizer], optimizer.schedule = optimizer.schedule, _rebuilt(config)
            yield
        finally:
            for optimizer, schedule in own.items():
                optimizer.schedule = schedule

    def remember(self, directory: Path) -> None:
        """Note what `fit` leaves behind, which may be ahead of its last checkpoint."""
        if self._first is not None:
            _left_by_fit[self._key] = directory, self.since_start()

    def rewind(self, directory: Path) -> None:
        """Undo what an earlier `fit` of this run changed in these very objects, as if the program had built them."""
        earlier, changes = _left_by_fit.pop(self._key, (None, {}))
        now, holders = self._values(), self._all_holders()
        for path, (old, new) in changes.items():
            if earlier == directory and now.get(path) == new:
                with suppress(StateError):
                    self._set(holders, path, old)

    def _optimizers(self) -> list[tuple[str, BaseOptimizer]]:
        """Each by the path of its schedule."""
        holders = _holders("optimizer", self.roots["optimizer"])
        return [(f"{path}.schedule", each) for path, each in holders if isinstance(each, BaseOptimizer)]

    def _all_holders(self) -> dict[str, Any]:
        return {path: holder for name, root in self.roots.items() for path, holder in _holders(name, root)}

    def _values(self) -> dict[str, str]:
        values = {path: _config(optimizer.schedule) for path, optimizer in self._optimizers()}
        for path, holder in self._all_holders().items():
            if isinstance(holder, Parameter):
                values[f"{path}.frozen"] = json.dumps(bool(holder.frozen))
                continue
            if isinstance(holder, Module):
                values[f"{path}.{_CLASS}"] = type(holder).__name__
            for name, value in vars(holder).items():
                is_count = name == "steps" and isinstance(holder, Schedule)  # which its record holds
                if not name.startswith("_") and not is_count and _is_plain(value):
                    values[f"{path}.{name}"] = json.dumps(value, default=lambda number: number.item())
        return values

    def _set(self, holders: dict[str, Any], path: str, text: str | None) -> bool:
        """Whether the setting has this value afterwards. A layer that was swapped for another cannot be built here."""
        owner, _, name = path.rpartition(".")
        holder = holders.get(owner)
        if holder is None or text is None or name == _CLASS:
            return name == _CLASS and type(holder).__name__ == text
        value = json.loads(text)
        if not isinstance(value, dict):
            setattr(holder, name, tuple(value) if isinstance(value, list) else value)
        elif value["kind"] != holder.schedule.kind:
            holder.schedule = _rebuilt(value)
            holders.update(_holders(path, holder.schedule))
        elif _config(holder.schedule) != text:  # in place, since a callback may hold the object
            record = holder.schedule.to_record()
            vars(holder.schedule).update(vars(_rebuilt(value)))
            holder.schedule.load_record(record)
            holders.update(_holders(path, holder.schedule))
        return True


def _holders(path: str, item: Any) -> Iterator[tuple[str, Any]]:
    """The objects that have settings, parents first."""
    parts: dict[Any, Any]
    if isinstance(item, Mapping | list | tuple):
        parts = dict(item) if isinstance(item, Mapping) else dict(enumerate(item))
    elif hasattr(item, "__dict__"):
        yield path, item
        parts = members(item) if isinstance(item, Module) else vars(item)
    else:
        return
    for name, part in parts.items():
        if isinstance(item, Module):
            wanted = isinstance(part, Module | Parameter)
        else:
            wanted = isinstance(part[0] if isinstance(part, list | tuple) and part else part, _PARTS)
        if wanted:
            yield from _holders(f"{path}.{str(name).lstrip('_') or 'module'}", part)


def _is_plain(value: Any) -> bool:
    items = value if type(value) is tuple else (value,)  # such as Adam's betas
    return all(isinstance(item, int | float | str | np.integer | np.floating | np.bool_ | None) for item in items)


def _config(schedule: Schedule) -> str:
    try:
        return json.dumps(schedule.to_config())
    except (UnsupportedError, TypeError):
        return json.dumps({"kind": schedule.kind})


def _rebuilt(config: Mapping[str, Any]) -> Schedule:
    try:
        return from_config(config)
    except ConfigError as error:
        raise StateError(
            f"The run had changed to a {config['kind']} schedule, which cannot be built from a config. "
            f"Give the optimizer that schedule before resuming. ({error})"
        ) from error
