"""The layout of a run directory, and reading one. docs/training.md describes the format, which is permanent."""

import json
import math
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from minigrad.backend.arrays import Array
from minigrad.core.trees import map_leaves
from minigrad.errors import FileError, MissingFileError
from minigrad.records.atomic import PathLike, as_path
from minigrad.train.stopping import best_epoch

FORMAT = "minigrad-run"
VERSION = 1

SETTINGS = "run.json"
LOG = "log.jsonl"
MISTAKES = "mistakes.npz"
CHECKPOINTS = "checkpoints"
SNAPSHOTS = "snapshots"
TENSORBOARD = "tensorboard"

_STEP_FILE = re.compile(r"step-(\d+)\.h5")
_FIELDS = {"step": ("loss",), "layers": ("gradient_norm", "update_ratio"), "epoch": ("epoch",), "note": ("text",)}


@dataclass(frozen=True, repr=False)
class Run:
    """What a run directory holds. A number that was not finite reads as NaN."""

    directory: Path
    settings: dict[str, Any]  # the model, loss, optimizer, batch size and so on
    about: dict[str, Any]  # what `fit` was given under that name
    status: str  # as in `Progress`, or "unfinished" for a run that is under way or was killed
    message: str  # of the error that ended it, if one did
    epochs: list[dict[str, Any]]  # the history: epoch, step, loss, the metrics, valid_loss, ...
    steps: list[dict[str, Any]]  # step, epoch, loss, lr; thinned
    layers: list[dict[str, Any]]  # step, gradient_norm and update_ratio by parameter path; thinned more
    notes: list[str]
    checkpoints: dict[int, Path]  # by step, in order; for `mg.load`
    snapshots: dict[int, Path]  # likewise
    mistakes: dict[str, Array] | None

    @property
    def last_checkpoint(self) -> Path | None:
        """The newest checkpoint."""
        return next(reversed(self.checkpoints.values()), None)

    @property
    def best_checkpoint(self) -> Path | None:
        """The checkpoint of the best epoch that has one, by the metric that the run watched."""
        metric = self.settings.get("watched", "loss")
        kept = [epoch for epoch in self.epochs if epoch["step"] in self.checkpoints]
        best = best_epoch(kept, metric, self.settings.get("higher_is_better", {}).get(metric, False))
        return None if best is None else self.checkpoints[best["step"]]

    def __repr__(self) -> str:
        return f"Run({str(self.directory)!r}, {self.status}, {len(self.epochs)} epochs)"


def read_run(directory: PathLike) -> Run:
    """Read a run, even one that is under way or was killed: lines and files that are not whole are left out."""
    folder = as_path(directory)
    settings = read_settings(folder)
    records: dict[str, list[dict[str, Any]]] = {kind: [] for kind in (*_FIELDS, "end")}
    for record in read_log(folder):
        records.get(record.pop("kind"), []).append(record)
    end = records["end"][-1] if records["end"] else {}
    return Run(
        folder,
        settings,
        settings.pop("about", {}),
        str(end.get("status", "unfinished")),
        str(end.get("message", "")),
        records["epoch"],
        records["step"],
        records["layers"],
        [str(note["text"]) for note in records["note"]],
        step_files(folder / CHECKPOINTS),
        step_files(folder / SNAPSHOTS),
        read_mistakes(folder / MISTAKES),
    )


def read_settings(folder: Path) -> dict[str, Any]:
    path = folder / SETTINGS
    try:
        settings = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        cause = f"it has no {SETTINGS}" if folder.is_dir() else "there is no such folder"
        raise MissingFileError(f"{folder} holds no training run: {cause}.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise FileError(f"Cannot read {path}: {error}.") from error
    if not isinstance(settings, dict) or settings.get("format") != FORMAT or type(settings.get("version")) is not int:
        raise FileError(f"{path} is not from a minigrad run.")
    if settings["version"] > VERSION:
        raise FileError(f"{path} has version {settings['version']}, newer than {VERSION}. Upgrade minigrad.")
    return settings


def read_log(folder: Path) -> list[dict[str, Any]]:
    try:
        lines = (folder / LOG).read_bytes().splitlines()
    except FileNotFoundError:
        return []
    except OSError as error:
        raise FileError(f"Cannot read {folder / LOG}: {error.strerror}.") from error
    return [record for line in lines if (record := _parse(line)) is not None]


def _parse(line: bytes) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if not isinstance(record, dict) or not isinstance(record.get("kind"), str) or type(record.get("step")) is not int:
        return None
    if not all(name in record for name in _FIELDS.get(record["kind"], ())):
        return None
    return map_leaves(lambda value: math.nan if value is None else value, record)


def read_mistakes(path: Path) -> dict[str, Array] | None:
    """The arrays of that file, or None if it is missing or damaged."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return dict(arrays)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        return None


def step_file(folder: Path, step: int) -> Path:
    """Where the checkpoint or snapshot of a step goes."""
    return folder / f"step-{step:09d}.h5"


def step_files(folder: Path) -> dict[int, Path]:
    """The checkpoints or snapshots in a folder by step, oldest first."""
    matches = ((_STEP_FILE.fullmatch(path.name), path) for path in folder.glob("step-*.h5"))
    return dict(sorted((int(match[1]), path) for match, path in matches if match))
