"""Finding the table in a text: its separator, its header, and which rows hold data."""

import csv
import difflib
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from minigrad.data.tables.cells import as_date, as_number, has_no_value
from minigrad.data.tables.text import name_key, read_text, tidy
from minigrad.errors import DataError
from minigrad.records.atomic import PathLike

MAX_COLUMNS = 10_000
MAX_CELLS = 50_000_000
SEPARATORS = "\t;|,"  # where two fit, the earlier wins: commas also stand inside numbers
HEAD_ROWS = 100  # the header is among these
HEAD_CELLS = 50_000  # wide rows end the search sooner

_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|totale|totaal|sum|summe|gesamt|suma|somme)\W*", re.IGNORECASE)
_DASHES = re.compile(r"[-–—=:]+")
_BRACKETED = re.compile(r"[(\[]\D*[)\]]")


class Row(NamedTuple):
    number: int  # from 1, as a spreadsheet shows it
    cells: list[str]


@dataclass(eq=False)
class Column:
    """A column's text, with each distinct cell once, so that it is parsed once: row i holds `cells[codes[i]]`."""

    path: PathLike
    name: str
    cells: list[str]
    codes: np.ndarray
    rows: np.ndarray

    def locate(self, code: int) -> str:
        """A cell's first row, its column and its text, for a message."""
        row = self.rows[np.argmax(self.codes == code)]
        return f"{self.path}, row {row}, column {self.name!r}: {self.cells[code][:60]!r}"


@dataclass
class Sheet:
    """The columns of a file, and notes for the user on what was assumed or left out."""

    path: PathLike
    separator: str
    columns: list[Column]
    notes: list[str]

    def find(self, name: str) -> Column | None:
        """The column of this name, however it is spelled."""
        key = name_key(name)
        exact = [column for column in self.columns if column.name == name]
        found = exact or [column for column in self.columns if name_key(column.name) == key]
        if len(found) > 1:
            raise DataError(f"{self.path} has {len(found)} columns named {name!r}. Rename all but one.")
        return found[0] if found else None

    def column(self, name: str) -> Column:
        """The same, or an error that lists the columns."""
        if found := self.find(name):
            return found
        names = [column.name for column in self.columns]
        close = difflib.get_close_matches(name, names, 1)
        hint = f" Is it {close[0]!r}?" if close else ""
        raise DataError(f"{self.path} has no column {name!r}.{hint} Its columns are {some(names)}.")


def some(items: Sequence[object], most: int = 12) -> str:
    """The first few of a list, for a message."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(repr(item[:40] if isinstance(item, str) else item) for item in items[:most]) + rest


def read_sheet(path: PathLike, expected: Collection[str] = (), encoding: str | None = None) -> Sheet:
    """Split a file into columns of text. `expected` names columns that it should have, which mark the header."""
    notes: list[str] = []
    text, keys = read_text(path, encoding, notes), set(map(name_key, expected))
    declared = re.match(r'"?sep=(.)"?[\r\n]', text, re.IGNORECASE)
    separator = declared[1] if declared else max(SEPARATORS, key=lambda mark: _separator_score(text, mark, keys))
    head = _head(text, separator)
    if not head:
        raise DataError(f"{path} is empty.")
    header = _find_header(head, keys)
    _check_header(path, header, keys, lines=max(text.count("\n"), text.count("\r")))
    if above := [row.number for row in head if row.number < header.number]:
        notes.append(f"The header is in row {header.number}; the {len(above)} filled row(s) above it were skipped.")

    body = [row for row in _rows(text, separator, path) if row.number > header.number]
    rows = _data_rows(path, header, body, notes)
    numbers = np.array([row.number for row in rows])
    columns = []
    for index, name in enumerate(header.cells):
        seen: dict[str, int] = {}
        codes = np.array([seen.setdefault(row.cells[index], len(seen)) for row in rows], np.int32)
        cells = list(map(tidy, seen))
        if name:
            columns.append(Column(path, name, cells, codes, numbers))
        elif any(cells):
            notes.append(f"Column {index + 1} has no name and was skipped.")
    return Sheet(path, separator, columns, notes)


def _rows(text: str, separator: str, path: PathLike | None = None) -> Iterator[Row]:
    """The rows that hold something. Bad quotes are an error if `path` is given, and else end the rows."""
    text = re.sub(rf'" +(?=[{re.escape(separator)}\r\n]|$)', '"', text)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            if any(map(tidy, cells)) and not cells[0].startswith(("```", "sep=")):
                yield Row(number, cells)
    except csv.Error as error:
        if path is not None:
            raise DataError(
                f"{path}, row {number + 1}: a quote is not closed or stands inside a quoted cell, or a cell is "
                f'longer than {csv.field_size_limit():,} characters ({error}). Write a quote in a cell as "".'
            ) from error


def _head(text: str, separator: str) -> list[Row]:
    """The first rows, tidied and without empty cells at their ends. A row is cut one cell past the limit."""
    head, cells = [], 0
    for row in itertools.islice(_rows(text[: 2**21], separator), HEAD_ROWS):
        head.append(Row(row.number, _trimmed(row.cells[: MAX_COLUMNS + 1])))
        if (cells := cells + len(head[-1].cells)) > HEAD_CELLS:
            break
    return head


def _trimmed(cells: list[str]) -> list[str]:
    cells = list(map(tidy, cells))
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _matches(row: Row, keys: set[str]) -> int:
    return len(keys.intersection(map(name_key, row.cells))) if keys else 0


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _is_value(cell: str) -> bool:
    return bool(as_number(cell).values or as_date(cell).values)


def _has_values(row: Row) -> bool:
    return any(map(_is_value, row.cells))


def _separator_score(text: str, separator: str, keys: set[str]) -> tuple[int, int]:
    """How well a separator explains the text: the expected names that it finds, then the rows that suit the header."""
    head = _head(text, separator)
    if not head:
        return -1, 0
    header = _find_header(head, keys)
    matches, width = _matches(header, keys), len(header.cells)
    if width == 1 and not matches:
        return 0, 0
    suited = sum(min(2, width) <= len(row.cells) <= width for row in head if row.number >= header.number)
    return matches, suited - 2 * _has_values(header)


def _find_header(head: list[Row], keys: set[str]) -> Row:
    """The row with most of the expected names; failing that, the first that is as wide as the data."""
    most = max(_matches(row, keys) for row in head)
    candidates = [row for row in head if _matches(row, keys) == most]
    width = Counter(len(row.cells) for row in head[len(head) // 2 :]).most_common(1)[0][0]
    wide = [row for row in candidates if len(row.cells) >= width and 2 * _filled(row) > width]
    found = (wide or candidates)[0]
    if _has_values(found):  # if names stand right above this row, they are the header, and the data is too wide
        above = [row for row in candidates if row.number < found.number and not _has_values(row)]
        gapless = above and found.number - above[-1].number == head.index(found) - head.index(above[-1])
        return above[-1] if gapless and _filled(above[-1]) > 1 else found
    below = next((row for row in candidates if row.number > found.number), found)
    names_groups = "" in found.cells[1:] and _filled(below) > _filled(found) and not _has_values(below)
    return below if names_groups else found


def _check_header(path: PathLike, header: Row, keys: set[str], lines: int) -> None:
    width = len(header.cells)
    if width > MAX_COLUMNS or width * (lines - header.number) > MAX_CELLS:
        size = "too many columns" if width > MAX_COLUMNS else f"{width:,} columns and {lines:,} lines"
        raise DataError(
            f"{path} has {size}, past the limits of {MAX_COLUMNS:,} columns "
            f"and {MAX_CELLS:,} cells for a table. Save larger data as HDF5."
        )
    if not _matches(header, keys) and all(_is_value(cell) for cell in header.cells if cell):
        raise DataError(f"{path}, row {header.number}: it holds values, not names. Add a row that names the columns.")


def _data_rows(path: PathLike, header: Row, rows: list[Row], notes: list[str]) -> list[Row]:
    """The rows below the header, without units, remarks, totals and repeats of the header."""
    width, kept, skipped = len(header.cells), [], []
    for row in rows:
        if tidy(row.cells[0]) == header.cells[0] and _trimmed(row.cells) == header.cells and width > 1:
            skipped.append((row.number, "repeats the header"))
        elif len(row.cells) < width and row.cells[0].startswith("#"):
            skipped.append((row.number, "is a comment"))
        else:
            kept.append(row)
    if len(kept) > 1 and _holds_units(kept[0], kept[1:HEAD_ROWS]):
        skipped.append((kept.pop(0).number, "holds units"))
    while len(kept) > 1 and (reason := _footer(kept, width)):
        skipped.append((kept.pop().number, reason))
    notes.extend(f"Row {number} {reason} and was skipped." for number, reason in skipped[:10])
    if len(skipped) > 10:
        notes.append(f"So were {len(skipped) - 10:,} more such rows.")

    if not kept:
        raise DataError(f"{path} has no rows of data below its header in row {header.number}.")
    for number, cells in kept:
        if len(cells) < width or (len(cells) > width and any(map(tidy, cells[width:]))):
            cause = "A cell is missing" if len(cells) < width else "Put quotes around a cell that holds the separator"
            raise DataError(
                f"{path}, row {number}: it has {len(cells)} cell(s), but the header in row {header.number} names "
                f"{width} columns, up to {header.cells[-1]!r}. {cause}."
            )
    return kept


def _holds_units(row: Row, below: list[Row]) -> bool:
    """Whether a row has no values, but words above columns of numbers and nothing above columns of text."""
    if len(row.cells) > 1 and _DASHES.fullmatch("".join(map(tidy, row.cells))):  # no units, or a line under the names
        return True
    words = {index: cell for index, cell in enumerate(map(tidy, row.cells)) if not has_no_value(cell)}
    if not words or any(map(_is_value, words.values())):
        return False
    if all(map(_BRACKETED.fullmatch, words.values())):
        return True
    for index in words:
        cells = [tidy(other.cells[index]) for other in below if index < len(other.cells)]
        if not any(map(_is_value, cells)) or not all(_is_value(cell) or has_no_value(cell) for cell in cells):
            return False
    return len(row.cells) > 1


def _footer(rows: list[Row], width: int) -> str | None:
    """The reason to skip the last row, or None if it holds data."""
    filled = {index: cell for index, cell in enumerate(map(tidy, rows[-1].cells)) if cell}
    words = [index for index, cell in filled.items() if not _is_value(cell) and not has_no_value(cell)]
    if len(words) != 1 or width == 1:
        return None
    index, word = words[0], filled[words[0]]
    if list(filled) == [0] and (len(rows[-1].cells) < width or (width > 2 and " " in word)):
        return "is a remark"
    if _TOTAL.fullmatch(word) and not any(row.cells[index : index + 1] == [word] for row in rows[:-1]):
        return "holds totals"
    return None
