"""Data for a trained model, encoded as its training data was."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from minigrad.cli.datasets import sources
from minigrad.cli.datasets.problem import Part, encoded
from minigrad.cli.datasets.sources import Arrays, Samples
from minigrad.data import array_encoding, images, targets
from minigrad.data.tables.features import encode_table
from minigrad.data.tables.values import Table
from minigrad.errors import ConfigError, DataError


class NewData(NamedTuple):
    part: Part
    kept_columns: dict[str, list[str]]  # text that says which row a prediction belongs to
    notes: list[str]


def load_new_data(args: argparse.Namespace, config: Mapping[str, Any], labelled: bool) -> NewData:
    """DATA for the model that `config` describes: its held-out part if it comes with one, and else all of it."""
    inputs, target = config["inputs"], config["target"]
    if inputs["kind"] == "table":
        return _from_table(args, inputs, target, labelled)
    if getattr(args, "keep", None):
        raise ConfigError("--keep copies columns of a table, but this model was not trained on one.")

    kept_columns, notes = {}, list[str]()
    if args.data in sources.NAMED:
        arrays = sources.open_named(args)
    elif not sources.are_images(path := sources.existing(args.data)):
        arrays = _array_file(path, args, inputs, target)
    elif labelled:
        arrays = sources.open_class_folders(path, shape=_image_shape(inputs))
    else:
        files = images.image_files(path) if path.is_dir() else [path]
        if not files:
            raise DataError(f"{path} holds no images.")
        arrays = Arrays(Samples(sources.decode(files, _image_shape(inputs)), None))
        kept_columns = {"file": list(map(str, files))}

    x, y = arrays.held_out or arrays.main
    if arrays.held_out:
        notes.append(f"Using the held-out part of {args.data}: {x.shape[0]:,} samples.")
    if labelled and y is None:
        raise DataError(f"{args.data} has no array {target['name']!r} of targets to compare with.")
    if labelled and arrays.classes and set(arrays.classes) <= set(target.get("classes", ())):
        y = np.array(arrays.classes)[y]
    if args.data not in sources.NAMED and sources.are_images(path) and inputs["high"] <= 1:
        x = np.divide(x, 255, dtype=np.float32)
    array_encoding.check_inputs(inputs, x, arrays.input_name, notes)
    return NewData(encoded(Samples(x, y if labelled else None), inputs, target), kept_columns, notes)


def _array_file(path: Path, args: argparse.Namespace, inputs: dict[str, Any], target: dict[str, Any]) -> Arrays:
    names = [args.inputs] if args.inputs else [inputs["name"], *sources.INPUT_NAMES]
    arrays = sources.open_array_file(path, names, [target["name"], *sources.TARGET_NAMES])
    if arrays is None:
        raise DataError(
            f"The model takes arrays of shape {tuple(inputs['shape'])}, but {path} is no .npz, .npy or HDF5."
        )
    return arrays


def _image_shape(inputs: dict[str, Any]) -> list[int]:
    shape = inputs["shape"]
    if len(shape) != 3 or shape[0] not in (1, 3):
        raise DataError(f"The model takes samples of shape {tuple(shape)}, which are not grey or colour images.")
    return shape


def _number_as_in_training(table: Table, width: int, target: int, labelled: bool) -> None:
    """Without names, a table must have the columns of the training file, or to predict all but the target."""
    columns = table.sheet.columns
    filled = max((place for place, column in enumerate(columns, 1) if any(column.cells)), default=0)
    if len(columns) == width - 1 and not labelled:
        for column in columns[target - 1 :]:
            column.name = str(int(column.name) + 1)
        if target < width:
            table.notes.append(f"The table has one column fewer than in training: it is taken to lack column {target}.")
    elif len(columns) < width or filled > width:
        raise DataError(
            f"{table.sheet.path} has {len(columns)} column(s), but the model was trained on {width} without a header. "
            f"Give the same ones{'' if labelled else f', or all but column {target}, the target'}."
        )
    elif filled == width - 1 and len(columns) == width and target < width and any(columns[target - 1].cells):
        raise DataError(
            f"The last column of {table.sheet.path} is empty, so it is unclear whether column {target}, the target, "
            "is there. Remove the separators at the ends of the lines, or write NA after them."
        )


def _from_table(args: argparse.Namespace, inputs: dict[str, Any], target: dict[str, Any], labelled: bool) -> NewData:
    if args.data in sources.NAMED or sources.are_images(path := sources.existing(args.data)):
        raise DataError(f"The model was trained on a table, but {args.data} is not one.")
    names = [target["name"], *(column["name"] for column in inputs["columns"])]
    width = inputs.get("headerless_width")
    table = Table(path, names, args.encoding, args.decimal, args.date_order, inputs["habits"], has_header=not width)
    if width:
        _number_as_in_training(table, width, int(target["name"]), labelled)
    x = encode_table(table, inputs["columns"])
    if labelled:
        y, rows = targets.encode_column(table, target)
        return NewData(Part(Samples(x[rows], y[rows])), {}, table.notes)
    rows = table.sheet.columns[0].rows
    if gaps := int(rows[-1] - rows[0]) + 1 - len(rows):  # the output would not line up with the table
        first = rows[np.argmax(np.diff(rows) > 1)] + 1
        table.notes.append(f"{gaps:,} row(s) without data get no prediction. The first is row {first}.")
    kept = [table.sheet.column(name) for name in args.keep]
    kept_columns = {column.name: [column.cells[code] for code in column.codes] for column in kept}
    return NewData(Part(Samples(x, None)), kept_columns, table.notes)
