"""From columns to a network's inputs. What is learned from the training rows is kept as JSON, one entry a column."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from minigrad.data.tables.layout import Column, some
from minigrad.data.tables.text import category_key, name_key
from minigrad.data.tables.values import DAY, Kind, Table, could_be_days
from minigrad.errors import DataError

Feature: TypeAlias = dict[str, Any]

MAX_CATEGORIES = 100  # rarer ones share the code of all zeros
MAX_INPUT_NUMBERS = 500_000_000
OUTLIER = 100  # standard deviations; a value beyond is more likely misread than real
YEAR, WEEK = 365.2425 * DAY, 7 * DAY

_IDENTIFIER = re.compile(r"(^|[ .-])(id|index|idx|row|no|nr|#)\.?$|^unnamed: \d+$")


def fit_features(
    table: Table, columns: Sequence[Column], rows: np.ndarray, declared: Mapping[Column, Kind], match_case: bool
) -> list[Feature]:
    """Decide how each column is encoded, with statistics from `rows` alone, and note what was left out."""
    features = []
    for column in sorted(columns, key=lambda column: name_key(column.name)):  # so the file's order changes nothing
        kind = declared.get(column) or table.kind(column)
        if kind == "text":
            fitted = _fit_categories(table, column, rows, column in declared, match_case)
        else:
            fitted = _fit_values(table, column, rows, kind)
        if isinstance(fitted, str):
            table.notes.append(f"Left out column {column.name!r}: {fitted}.")
        else:
            features.append({"name": column.name, **fitted})
    if not features:
        raise DataError(f"{table.sheet.path} has no column to learn from. {' '.join(table.notes[-5:])}".strip())
    return features


def _fit_values(table: Table, column: Column, rows: np.ndarray, kind: str) -> Feature | str:
    """The encoding of numbers or dates, or the reason to leave them out."""
    values, unit = table.numbers(column) if kind == "number" else (table.dates(column), "")
    chosen = values[rows]
    known = chosen[~np.isnan(chosen)]
    if not len(known) or (len(known) == len(chosen) and known.min() == known.max()):
        return "it is the same in every training row"
    if kind == "number" and _is_identifier(column.name, values):
        return "it numbers the rows"
    if kind == "number" and not unit and could_be_days(known) and (known == np.round(known)).all():
        table.notes.append(
            f"{column.locate(column.codes[rows][~np.isnan(chosen)][0])} counts as a number, though spreadsheets also "
            "write dates so. If the column holds dates, pass --dates and its name."
        )
    if empty := int(np.isnan(values).sum()):
        table.notes.append(f"Column {column.name!r} has {empty:,} empty cell(s): they count as its mean.")
    periods = [YEAR, WEEK, DAY][: 3 if (known % DAY).any() else 2] if kind == "date" else []
    std = float(known.std()) if known.min() < known.max() else 1.0
    moments = {"mean": float(known.mean()), "std": std or 1.0}
    return {"kind": kind, **moments, "unit": unit, "periods": periods, "marks_empty": len(known) < len(chosen)}


def _is_identifier(name: str, values: np.ndarray) -> bool:
    if (values != np.round(values)).any() or len(np.unique(values)) < len(values):
        return False
    counts_up = np.ptp(values) == len(values) - 1
    return bool(_IDENTIFIER.search(name_key(name)) or (counts_up and name_key(name).endswith("id")))


def _fit_categories(table: Table, column: Column, rows: np.ndarray, forced: bool, match_case: bool) -> Feature | str:
    """The encoding of categories, or the reason to leave them out."""
    groups = spellings(column, column.codes[rows], match_case)
    if len(groups) < 2:
        return "it is the same in every training row"
    if not forced and (len(groups) == len(rows) or len(groups) > max(20, len(rows) / 2)):
        return "most rows have a text of their own (--categorical keeps it)"
    note_merged(column, groups, table.notes)
    common = sorted(groups, key=lambda key: (-groups[key].total(), key))[:MAX_CATEGORIES]
    if len(common) < len(groups):
        table.notes.append(f"Column {column.name!r} has {len(groups):,} categories: the {len(common)} commonest count.")
    return {"kind": "category", "categories": sorted(common), "match_case": match_case}


def spellings(column: Column, codes: np.ndarray, match_case: bool) -> dict[str, Counter[str]]:
    """Each category among `codes`, with how often each of its spellings occurs."""
    groups: dict[str, Counter[str]] = {}
    for cell, count in zip(column.cells, np.bincount(codes, minlength=len(column.cells)).tolist(), strict=True):
        if count:
            groups.setdefault(category_key(cell, match_case), Counter())[cell] += count
    return groups


def note_merged(column: Column, groups: dict[str, Counter[str]], notes: list[str]) -> None:
    """Tell the user of spellings that became one category."""
    if merged := [" = ".join(group) for group in groups.values() if len(group) > 1]:
        notes.append(f"In column {column.name!r}, {some(merged, 3)} (--match-case keeps letter cases apart).")


def width(feature: Feature) -> int:
    """How many inputs a column becomes."""
    if feature["kind"] == "category":
        return len(feature["categories"])
    return 1 + 2 * len(feature["periods"]) + feature["marks_empty"]


def describe(features: Sequence[Feature]) -> list[str]:
    """A line for each kind of column."""
    descriptions = {
        "number": "Numbers, scaled to mean 0 and deviation 1",
        "date": "Dates, as a trend and their place in the year and the week",
        "category": "Categories, one input for each",
    }
    names = {kind: [feature["name"] for feature in features if feature["kind"] == kind] for kind in descriptions}
    return [f"{description}: {some(names[kind])}." for kind, description in descriptions.items() if names[kind]]


def encode_table(table: Table, features: Sequence[Feature]) -> np.ndarray:
    """(rows, inputs) float32. Columns are found by name."""
    if absent := [feature["name"] for feature in features if table.sheet.find(feature["name"]) is None]:
        present = some([column.name for column in table.sheet.columns])
        raise DataError(f"{table.sheet.path} lacks {some(absent)}, which the model needs. Its columns are {present}.")
    shape = len(table.sheet.columns[0].codes), sum(map(width, features))
    if shape[0] * shape[1] > MAX_INPUT_NUMBERS:
        raise DataError(
            f"{table.sheet.path} would become {shape[0]:,} rows of {shape[1]:,} inputs, past the limit of "
            f"{MAX_INPUT_NUMBERS:,} numbers. Use fewer rows, or --ignore columns that have many categories."
        )
    x, start = np.zeros(shape, np.float32), 0
    for feature in features:
        encode = _encode_categories if feature["kind"] == "category" else _encode_values
        encode(table, table.sheet.column(feature["name"]), feature, x[:, start : start + width(feature)])
        start += width(feature)
    return x


def numbers_in_unit(table: Table, column: Column, expected: str) -> np.ndarray:
    """A column's numbers, which must not be in another unit than the one that the model was trained on."""
    values, unit = table.numbers(column)
    if unit != expected and (filled := column.codes[~np.isnan(values)]).size:
        trained = f"the model was trained on numbers in {expected!r}" if expected else "the model's numbers had no unit"
        if (unit and expected) or "%" in (unit, expected):  # 5% can be 5 or 0.05
            raise DataError(f"{column.locate(filled[0])} does not fit: {trained}. Write them in the same way.")
        table.notes.append(f"{column.locate(filled[0])} was taken as it stands, though {trained}.")
    return values


def _encode_values(table: Table, column: Column, feature: Feature, out: np.ndarray) -> None:
    values = table.dates(column) if feature["kind"] == "date" else numbers_in_unit(table, column, feature["unit"])
    empty = np.isnan(values)
    scaled = (values - feature["mean"]) / feature["std"]
    angles = [2 * np.pi * values / period for period in feature["periods"]]
    parts = [scaled.clip(-1e6, 1e6), *map(np.sin, angles), *map(np.cos, angles)]
    for index, part in enumerate(parts):
        out[:, index] = np.where(empty, 0, part)
    if feature["marks_empty"]:
        out[:, -1] = empty
    elif empty.any():
        table.notes.append(f"{column.locate(column.codes[empty][0])} has no value; such cells count as the mean.")
    if (far := np.abs(scaled) > OUTLIER).any():
        table.notes.append(f"{column.locate(column.codes[far][0])} lies far outside the training values.")


def _encode_categories(table: Table, column: Column, feature: Feature, out: np.ndarray) -> None:
    known = {key: index for index, key in enumerate(feature["categories"])}
    slots = np.array([known.get(category_key(cell, feature["match_case"]), -1) for cell in column.cells])[column.codes]
    out[slots >= 0, slots[slots >= 0]] = 1
    if (unknown := column.codes[slots < 0]).size:
        table.notes.append(
            f"{column.locate(unknown[0])} is none of the model's categories; {len(unknown):,} row(s) count as 'other'."
        )
