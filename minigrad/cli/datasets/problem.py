"""From the user's data to a training problem: its two parts, and how inputs and targets are encoded."""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from minigrad.cli.datasets import sources
from minigrad.cli.datasets.sources import Arrays, Samples
from minigrad.cli.settings import DATA_DEFAULTS
from minigrad.data import array_encoding, targets
from minigrad.data.loader import Loader
from minigrad.data.sources import in_memory
from minigrad.data.splits import split
from minigrad.data.tables import features
from minigrad.data.tables.layout import Column, read_sheet, some
from minigrad.data.tables.values import Kind, Table
from minigrad.errors import ConfigError, DataError

ENCODED_NUMBERS = 2**27  # arrays up to this size are encoded once, larger ones batch by batch
FEWEST_ROWS = 3
TARGETS_AT_ONCE = 65_536
LONGEST_CELL = 100  # characters


class Part(NamedTuple):
    """Samples, and the transform that encodes each batch, if they are not encoded already."""

    samples: Samples
    transform: Any = None
    encode_targets: Any = None  # the part of that which concerns targets

    @property
    def rows(self) -> int:
        return int(self.samples.x.shape[0])

    def loader(self, batch_size: int, shuffle: bool = False, **options: Any) -> Loader:
        return Loader(tuple(self.samples), batch_size, shuffle, transform=self.transform, **options)

    def targets(self) -> Iterator[np.ndarray]:
        """The encoded targets in pieces, without reading the inputs."""
        for start in range(0, self.rows, TARGETS_AT_ONCE):
            yield (self.encode_targets or np.asarray)(self.samples.y[start : start + TARGETS_AT_ONCE])


class TableRows(NamedTuple):
    """Where in a table some samples came from."""

    columns: list[Column]  # those that the model reads
    rows: np.ndarray

    def as_written(self, samples: np.ndarray) -> dict[str, np.ndarray]:
        """These samples' row numbers in the file, the columns' names, and the start of each cell's text."""
        rows, columns = self.rows[samples], self.columns
        cells = [[column.cells[column.codes[row]][:LONGEST_CELL] for column in columns] for row in rows]
        names = np.array([column.name[:LONGEST_CELL] for column in columns])
        return {"file_row": columns[0].rows[rows], "columns": names, "cells": np.array(cells, str)}


class TrainingProblem(NamedTuple):
    train: Part
    held_out: Part
    inputs: dict[str, Any]
    target: dict[str, Any]
    own_split: bool  # the held-out rows were drawn here, and are no test set that came with the data
    description: list[str]  # what was done to the data
    notes: list[str]  # what was assumed or left out
    held_out_rows: TableRows | None = None  # if the data is a table


def load_problem(args: argparse.Namespace) -> TrainingProblem:
    """Read DATA, hold out a part, and fit the encoding to the rest."""
    if args.data in sources.NAMED:
        _refuse_unused(args, "a named data set", set())
        return _from_named(sources.open_named(args))
    path = sources.existing(args.data)
    if path.is_dir():
        _refuse_unused(args, "folders of images", {"holdout", "no_scaling", "image_size"})
        return _from_arrays(sources.open_class_folders(path, args.image_size), args)
    wanted = [args.target] if args.target else sources.TARGET_NAMES
    arrays = sources.open_array_file(path, [args.inputs] if args.inputs else sources.INPUT_NAMES, wanted)
    if arrays is None:
        _refuse_unused(args, "a table", set(DATA_DEFAULTS) - {"inputs", "no_scaling", "image_size"})
        return _from_table(path, args)
    _refuse_unused(args, "arrays", {"target", "inputs", "task", "holdout", "no_scaling"})
    if arrays.main.y is None:
        raise DataError(f"{path} has no array {wanted[0]!r} beside its inputs. Name the targets with --target.")
    return _from_arrays(arrays, args)


def _refuse_unused(args: argparse.Namespace, kind: str, used: set[str]) -> None:
    """Refuse an option that has no effect on this kind of data."""
    for name, default in DATA_DEFAULTS.items():
        if name not in used and getattr(args, name) != default:
            raise ConfigError(f"--{name.replace('_', '-')} does not apply to {kind}.")


def encoded(samples: Samples, inputs: dict[str, Any], target: dict[str, Any]) -> Part:
    """Stored arrays as a part that yields what the model and the loss take."""
    x, y = samples
    encode_x, encode_y = partial(array_encoding.encode_inputs, inputs), partial(array_encoding.encode_targets, target)
    if y is not None and not in_memory(y):
        return Part(samples, lambda batch: (encode_x(batch[0]), encode_y(batch[1])), encode_y)
    y = None if y is None else encode_y(y)
    if in_memory(x) and x.size <= ENCODED_NUMBERS:
        return Part(Samples(encode_x(x), y))
    return Part(Samples(x, y), lambda batch: (encode_x(batch[0]), batch[1]))


def _from_named(arrays: Arrays) -> TrainingProblem:
    assert arrays.held_out is not None and arrays.classes is not None
    shape = list(arrays.main.x.shape[1:])
    inputs = {"kind": "array", "name": "x", "shape": shape, "low": 0.0, "high": 1.0, "mean": None, "std": None}
    target = targets.classification_target(arrays.target_name, arrays.classes)
    return TrainingProblem(Part(arrays.main), Part(arrays.held_out), inputs, target, False, [], [])


def _from_arrays(arrays: Arrays, args: argparse.Namespace) -> TrainingProblem:
    train, held_out, notes = arrays.main, arrays.held_out, list[str]()
    own_split = held_out is None or held_out.y is None
    if held_out is None or own_split:
        _check_rows(args.data, train.x.shape[0])
        train, held_out = split(train, args.holdout)
    inputs = array_encoding.fit_inputs(train.x, arrays.input_name, scaling=not args.no_scaling)
    array_encoding.check_inputs(inputs, held_out.x, arrays.input_name, notes)
    target = array_encoding.fit_target([train.y, held_out.y], arrays.target_name, args.task)
    each = "channel" if len(inputs["shape"]) > 1 else "feature"
    scaled = "as they are" if args.no_scaling else f"each {each} scaled to mean 0 and deviation 1"
    description = [f"Inputs of shape {tuple(inputs['shape'])}, {scaled}.", _task(target, args)]
    parts = encoded(train, inputs, target), encoded(held_out, inputs, target)
    return TrainingProblem(*parts, inputs, target, own_split, description, notes)


def _from_table(path: Path, args: argparse.Namespace) -> TrainingProblem:
    if not args.target:
        names = [column.name for column in read_sheet(path, (), args.encoding, not args.no_header).columns]
        raise ConfigError(f"Say which column of {path} to predict, with --target. Its columns are {some(names)}.")
    table = Table(path, [args.target], args.encoding, args.decimal, args.date_order, has_header=not args.no_header)
    target_column = table.sheet.column(args.target)
    ignored = set(map(table.sheet.column, args.ignore))
    declared: dict[Column, Kind] = {table.sheet.column(name): "text" for name in args.categorical}
    declared |= {table.sheet.column(name): "date" for name in args.dates}
    task = args.task or ("classification" if declared.get(target_column) == "text" else None)
    target = targets.fit_column(table, target_column, task, args.match_case)
    y, rows = targets.encode_column(table, target)
    _check_rows(args.data, len(rows))
    train, held_out = split(rows, args.holdout)

    columns = [column for column in table.sheet.columns if column is not target_column and column not in ignored]
    fitted = features.fit_features(table, columns, train, declared, args.match_case)
    x = features.encode_table(table, fitted)
    inputs: dict[str, Any] = {"kind": "table", "columns": fitted, "habits": table.habits()}
    if args.no_header:  # a separator at the end of each line makes no column
        inputs["headerless_width"] = max(int(column.name) for column in table.sheet.columns if any(column.cells))
    parts = Part(Samples(x[train], y[train])), Part(Samples(x[held_out], y[held_out]))
    used = {feature["name"] for feature in fitted}
    origin = TableRows([column for column in columns if column.name in used], held_out)
    description = [*features.describe(fitted), _task(target, args)]
    return TrainingProblem(*parts, inputs, target, True, description, table.notes, origin)


def _check_rows(data: str, rows: int) -> None:
    if rows < FEWEST_ROWS:
        raise DataError(f"{data} has {rows} sample(s) with a target, but training needs at least {FEWEST_ROWS}.")


def _task(target: dict[str, Any], args: argparse.Namespace) -> str:
    found = f"{len(target['classes'])} classes, {some(target['classes'])}" if "classes" in target else "numbers"
    guess = "" if args.task or Path(args.data).is_dir() else " (--task overrides)"
    return f"{target['task'].capitalize()}{guess}: {target['name']!r} holds {found}."
