"""A training's settings and directory. Each setting is as typed, or else as in the resumed run, or else a default."""

import argparse
import itertools
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from minigrad.cli.datasets.sources import NAMED
from minigrad.cli.networks import short_name
from minigrad.data.tables.text import name_key
from minigrad.errors import ConfigError

RUNS = Path("runs")
LARGE = 20_000  # training samples

DATA_DEFAULTS: dict[str, Any] = {
    "target": None,
    "inputs": None,
    "task": None,
    "holdout": 0.2,
    "ignore": [],
    "categorical": [],
    "dates": [],
    "match_case": False,
    "no_scaling": False,
    "image_size": None,
    "no_header": False,
    "encoding": None,
    "decimal": None,
    "date_order": None,
}
# Together these decide the result, so a run can go on only with the same ones.
DEFAULTS: dict[str, Any] = {
    "model": None,
    "epochs": None,
    "batch_size": None,
    "lr": 1e-3,
    "seed": 0,
    "augment": [],
    "patience": None,
    **DATA_DEFAULTS,
}
_NAMES = ("target", "inputs", "ignore", "categorical", "dates")  # of columns or arrays


def given_directory(args: argparse.Namespace) -> Path | None:
    """`--out`, or to resume the last of runs/NAME, runs/NAME-2, ... None if the run needs a `new_directory`."""
    if args.out:
        return Path(args.out).expanduser()
    if args.overwrite:
        raise ConfigError("--overwrite needs --out, to say which run to replace.")
    taken = list(itertools.takewhile(Path.exists, _numbered(args))) if args.resume else []
    return taken[-1] if taken else None


def new_directory(args: argparse.Namespace) -> Path:
    """Make the first of runs/NAME, runs/NAME-2, ... that is free. Of two commands that try one, only one succeeds."""
    RUNS.mkdir(exist_ok=True)
    names = _numbered(args)
    while True:
        with suppress(FileExistsError):
            (path := next(names)).mkdir()
            return path


def _numbered(args: argparse.Namespace) -> Iterator[Path]:
    name = Path(args.data).absolute().stem
    return (RUNS / (name if number == 1 else f"{name}-{number}") for number in itertools.count(1))


def apply_defaults(args: argparse.Namespace, saved: Mapping[str, Any] | None) -> None:
    """Give a value to each setting that does not depend on the data."""
    for name, default in DEFAULTS.items():
        typed, held = getattr(args, name), default if saved is None else saved.get(name, default)
        if typed is not None and saved is not None and _canonical(name, typed) != _canonical(name, held):
            raise ConfigError(
                f"The run was started with --{name.replace('_', '-')} {held}, and cannot go on with "
                f"{typed}. Leave the option out, or start a new run with another --out."
            )
        if typed is None or (saved is not None and name in _NAMES):
            setattr(args, name, held)
    if not 0 < args.lr <= 1:
        raise ConfigError(f"--lr must be above 0 and at most 1, not {args.lr}.")
    args.model = args.model or ("cnn" if args.data not in NAMED and Path(args.data).is_dir() else "mlp")


def _canonical(name: str, value: Any) -> Any:
    """A setting in a canonical form, so that two spellings of it compare equal."""
    if name in _NAMES and value:
        return name_key(value) if isinstance(value, str) else set(map(name_key, value))
    return short_name(value) if name == "model" and value else value


def choose_epochs_and_batch_size(args: argparse.Namespace, rows: int) -> None:
    """Choose the epochs and the batch size that were not given, by the size of the data."""
    if args.data in ("fashion-mnist", "mnist") or rows >= LARGE:
        epochs, batch_size = (3, 64) if args.model == "cnn" else (5, 128)
    else:
        epochs, batch_size = 30, 32
    args.epochs, args.batch_size = args.epochs or epochs, args.batch_size or batch_size


def to_save(args: argparse.Namespace) -> dict[str, Any]:
    """The settings as a run directory holds them."""
    return {name: getattr(args, name) for name in DEFAULTS} | {"model": short_name(args.model)}
