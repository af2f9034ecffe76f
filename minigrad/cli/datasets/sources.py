"""What the DATA argument names: a data set, a file of arrays, images, or else a table."""

import argparse
import math
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from minigrad.data import datasets, images
from minigrad.data.array_files import read_arrays
from minigrad.data.sources import common_rows
from minigrad.data.tables.layout import some
from minigrad.errors import DataError, MissingFileError

NAMED = ("digits", "fashion-mnist", "mnist")
INPUT_NAMES = ("x", "images", "image", "inputs", "features", "data", "arr 0")
TARGET_NAMES = ("y", "labels", "label", "targets", "target", "arr 1")
HELD_OUT_NAMES = ("test", "valid", "val", "validation")
LONGEST_SIDE = 64  # images are shrunk to this unless --image-size says otherwise
MEMORY_BYTES = 2**29  # decoded images beyond this wait in a temporary file


class Samples(NamedTuple):
    """Inputs and their targets, as they are stored."""

    x: Any
    y: Any  # None where there are none


class Arrays(NamedTuple):
    """Data that is not a table."""

    main: Samples
    held_out: Samples | None = None  # if the data comes with such a part
    input_name: str = "x"
    target_name: str = "label"
    classes: list[str] | None = None  # if y numbers them


def open_named(args: argparse.Namespace) -> Arrays:
    """One of the `NAMED` data sets."""
    loaders = {"fashion-mnist": datasets.fashion_mnist, "mnist": datasets.mnist}
    dataset = loaders[args.data](args.data_dir) if args.data in loaders else datasets.digits()
    return Arrays(Samples(*dataset.train), Samples(*dataset.test), classes=dataset.classes)


def existing(data: str) -> Path:
    """The path that DATA names."""
    path = Path(data).expanduser()
    if not path.exists():
        raise MissingFileError(f"There is no file or folder {data}, and the named data sets are {', '.join(NAMED)}.")
    return path


def are_images(path: Path) -> bool:
    """Whether a path is a folder or one image."""
    return path.is_dir() or path.suffix.lower() in images.SUFFIXES


def open_array_file(path: Path, inputs: Sequence[str], targets: Sequence[str]) -> Arrays | None:
    """The arrays with the first of these names that a file has: as `x`, `x_train` or `train/x`. None for a table."""
    arrays = read_arrays(path) if path.is_file() else None
    if arrays is None:
        return None
    x_name, y_name = (next((name for name in names if _parts(arrays, name)), None) for names in (inputs, targets))
    if x_name is None:
        raise DataError(f"{path} has no array {inputs[0]!r}, only {some(list(arrays))}. Name the inputs with --inputs.")
    xs, ys = _parts(arrays, x_name), _parts(arrays, y_name) if y_name else {}
    splits = [Samples(x, ys.get(part)) for part, x in xs.items()]
    for samples in splits:
        common_rows(samples)
    return Arrays(splits[0], splits[1] if len(splits) > 1 else None, x_name, y_name or "")


def _parts(arrays: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The arrays of one name by part, the training part first."""
    by_words = {_words(key): array for key, array in arrays.items()}
    keys = {part: _words(f"{name} {part}") for part in ("", "train", *HELD_OUT_NAMES)}
    return {part: by_words[key] for part, key in keys.items() if key in by_words}


def _words(name: str) -> frozenset[str]:
    return frozenset(re.split(r"[ _/.-]+", name.strip(" /").casefold()))


def open_class_folders(root: Path, size: int | None = None, shape: Sequence[int] | None = None) -> Arrays:
    """Images in `root/CLASS/`, or in `root/train/CLASS/` and `root/test/CLASS/`, decoded once."""
    inner = {path.name.casefold(): path for path in root.iterdir()} if root.is_dir() else {}
    divided = "train" in inner and inner["train"].is_dir() and bool(images.class_folders(inner["train"]))
    main = images.ImageFolder(inner["train"] if divided else root, size)
    if shape is None:
        channels, *sides = main.image_shape
        shrink = 1 if size else max(1, max(sides) / LONGEST_SIDE)
        shape = channels, *(max(1, round(side / shrink)) for side in sides)
    held_out = next((inner[name] for name in HELD_OUT_NAMES if divided and name in inner), None)
    folders = [main, images.ImageFolder(held_out)] if held_out and images.class_folders(held_out) else [main]
    splits = [Samples(decode(folder.paths, shape), np.array(folder.classes)[folder.labels]) for folder in folders]
    return Arrays(splits[0], splits[1] if len(splits) > 1 else None)


def decode(paths: Sequence[Path], shape: Sequence[int]) -> np.ndarray:
    """Image files as one uint8 array."""
    whole = (len(paths), *shape)
    if math.prod(whole) <= MEMORY_BYTES:
        x = np.empty(whole, np.uint8)
    else:
        with tempfile.TemporaryFile() as file:
            x = np.memmap(file, np.uint8, "w+", shape=whole)
    for row, path in enumerate(paths):
        x[row] = images.read_image(path, shape)
    return x
