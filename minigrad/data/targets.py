"""What a model predicts: classes or numbers. The description is JSON, so that a run directory can hold it."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from minigrad.data.tables.cells import EMPTY, has_no_value
from minigrad.data.tables.features import note_merged, numbers_in_unit, spellings
from minigrad.data.tables.layout import Column, some
from minigrad.data.tables.text import category_key
from minigrad.data.tables.values import Table
from minigrad.errors import DataError

Target: TypeAlias = dict[str, Any]

MAX_CLASSES = 1_000
MAX_INTEGER_CLASSES = 20  # whole numbers with no more distinct values than this are taken for classes


def classification_target(name: str, classes: Sequence[str], match_case: bool = True) -> Target:
    """The description of a classification."""
    if not 2 <= len(classes) <= MAX_CLASSES:
        count = f"more than {MAX_CLASSES:,}" if len(classes) > MAX_CLASSES else len(classes)
        raise DataError(
            f"Classification needs from 2 to {MAX_CLASSES:,} classes, but {name!r} has {count}: {some(classes, 5)}."
        )
    return {"name": name, "task": "classification", "classes": list(classes), "match_case": match_case}


def regression_target(name: str, mean: Iterable[float], std: Iterable[float], unit: str = "") -> Target:
    """The description of a regression. The network learns (y − mean) / std."""
    moments = {"mean": [float(value) for value in mean], "std": [float(value) or 1.0 for value in std]}
    return {"name": name, "task": "regression", **moments, "unit": unit}


def output_count(target: Target) -> int:
    """How many outputs the network needs."""
    return len(target.get("classes") or target["mean"])


def looks_like_classes(distinct: np.ndarray, rows: int) -> bool:
    """Whether numbers with these distinct values are labels: just two, or a few whole ones that repeat."""
    whole = bool((distinct == np.round(distinct)).all())
    return len(distinct) <= 2 or (whole and len(distinct) <= min(MAX_INTEGER_CLASSES, rows / 2))


def scale(target: Target, y: np.ndarray) -> np.ndarray:
    """Numbers as the network learns them: (rows, outputs) float32."""
    return ((y.reshape(len(y), output_count(target)) - target["mean"]) / target["std"]).astype(np.float32)


def unscale(target: Target, outputs: np.ndarray) -> np.ndarray:
    """The network's outputs in the target's own units."""
    return outputs.astype(np.float64) * target["std"] + target["mean"]


def class_indices(target: Target, names: Iterable[str]) -> np.ndarray:
    """The index of the class that each name stands for, or −1."""
    exact = {name: number for number, name in enumerate(target["classes"])}
    names = list(names)
    if others := set(names) - exact.keys():  # rare, and too slow for every batch of an array on disk
        loose = {category_key(name, target["match_case"]): number for name, number in exact.items()}
        exact |= {name: loose.get(category_key(name, target["match_case"]), -1) for name in others}
    return np.array([exact[name] for name in names], int)


def fit_column(table: Table, column: Column, task: str | None, match_case: bool) -> Target:
    """Describe a column as a target, and note why it is a classification or a regression."""
    kind = "text" if task == "classification" else table.kind(column)
    if kind == "date":
        raise DataError(f"Column {column.name!r} holds dates. Predict a number instead, such as days from a start.")
    if kind == "number" or task == "regression":
        values, unit = table.numbers(column)
        known = values[~np.isnan(values)]
        distinct = np.unique(known)
        if len(distinct) < 2:
            raise DataError(f"Column {column.name!r} has {len(distinct)} distinct value(s): there is nothing to learn.")
        if task == "regression" or not looks_like_classes(distinct, len(known)):
            return regression_target(column.name, [known.mean()], [known.std()], unit)
        codes = column.codes[~np.isnan(values)]
    else:
        codes = column.codes[~_empty_cells(column)[column.codes]]

    groups = spellings(column, codes, match_case)
    note_merged(column, groups, table.notes)
    # The commonest spelling names a class, but 1.0 is called 1.
    names = {key: group.most_common(1)[0][0] for key, group in groups.items()}
    classes = [key if _is_number(key) and not name.isdigit() else name for key, name in names.items()]
    if task is None and len(classes) > max(MAX_INTEGER_CLASSES, len(codes) / 2):
        raise DataError(
            f"Column {column.name!r} has {len(classes):,} different texts in {len(codes):,} rows, such as "
            f"{some(classes, 3)}: too few rows a class to learn from. --task classification trains all the same."
        )
    return classification_target(column.name, sorted(classes, key=_natural_order), match_case)


def encode_column(table: Table, target: Target) -> tuple[np.ndarray, np.ndarray]:
    """The targets of all rows as the loss takes them, and the rows that have one."""
    column = table.sheet.column(target["name"])
    if target["task"] == "regression":
        values = numbers_in_unit(table, column, target["unit"])
        y, known = scale(target, values), ~np.isnan(values)
    else:
        numbers = class_indices(target, column.cells)
        empty = _empty_cells(column, among_numbers=table.kind(column) == "number")
        if (unknown := np.flatnonzero((numbers < 0) & ~empty)).size:
            raise DataError(f"{column.locate(unknown[0])} is none of the model's classes, {some(target['classes'])}.")
        y = numbers[column.codes]
        known = y >= 0
    if not known.any():
        raise DataError(f"{table.sheet.path} has no values in column {column.name!r}.")
    if not known.all():
        first = column.rows[~known][0]
        table.notes.append(f"Left out {(~known).sum():,} row(s) with no {column.name!r}, the first in row {first}.")
    return y, np.flatnonzero(known)


def _empty_cells(column: Column, among_numbers: bool = False) -> np.ndarray:
    return np.array([has_no_value(cell) if among_numbers else cell.lower() in EMPTY for cell in column.cells])


def _is_number(text: str) -> bool:
    return text.removeprefix("-").replace(".", "", 1).isdecimal()


def _natural_order(name: str) -> tuple[float, str, str]:
    return float(name) if _is_number(name) else np.inf, name.casefold(), name
