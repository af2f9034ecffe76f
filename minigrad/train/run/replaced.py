"""The run that `overwrite` replaces. It waits, whole, in a folder of the directory until the new one has finished."""

import itertools
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from minigrad.records.atomic import replace, sync_folder, write_atomic

NAME = "overwritten-run"
MOVING = f"{NAME}.moving"  # holds the files while they are on their way out or back


def set_aside(directory: Path, moved: Iterable[Path], copied: Iterable[Path] = ()) -> Path | None:
    """Move and copy those of the files that exist into a new folder, and return it. A failure undoes that."""
    moved, copied = ([path for path in paths if path.is_file()] for paths in (moved, copied))
    if not moved and not copied:
        return None
    names = (directory / f"{NAME}-{number}" for number in itertools.count(1))
    folder = next(itertools.filterfalse(Path.exists, names))
    try:
        for path in copied:
            write_atomic(_place(directory / MOVING / path.relative_to(directory)), path.read_bytes())
        for path in moved:
            replace(path, _place(directory / MOVING / path.relative_to(directory)))
        replace(directory / MOVING, folder)
    except OSError:
        recover(directory)
        raise
    sync_folder(directory)
    return folder


def put_back(folder: Path) -> None:
    """Undo `set_aside`."""
    replace(folder, folder.with_name(MOVING))
    recover(folder.parent)


def recover(directory: Path) -> None:
    """Bring back the files of a move that was cut short."""
    moving = directory / MOVING
    if moving.is_dir():
        for path in list(filter(Path.is_file, moving.rglob("*"))):
            replace(path, _place(directory / path.relative_to(moving)))
        shutil.rmtree(moving)


def waiting(directory: Path) -> list[Path]:
    """The folders of the runs that are set aside."""
    return sorted(path for path in directory.glob(f"{NAME}-*") if re.fullmatch(rf"{NAME}-\d+", path.name))


def discard(directory: Path) -> None:
    """Delete them, now that their replacement is whole."""
    for folder in waiting(directory):
        shutil.rmtree(folder, ignore_errors=True)


def _place(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
