"""Finding the table in a text: its separator, its header, and which rows hold data."""

import csv
import difflib
import io
import itertools
import re
from array import array
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from minigrad.data.tables.rows import (
    Row,
    chance_of_data,
    footer,
    has_values,
    holds_units,
    is_value,
    share_of_values,
    suited_rows,
    usual_width,
)
from minigrad.data.tables.text import name_key, read_text, tidy
from minigrad.errors import DataError
from minigrad.records.atomic import PathLike

MAX_COLUMNS = 10_000
MAX_CELLS = 50_000_000
SEPARATORS = "\t;|,"  # where two fit, the earlier wins: commas also stand inside numbers
HEAD_ROWS = 100  # the header is among these
HEAD_CELLS = 50_000  # wide rows end the search sooner

_NO_HEADER = "If the file has no header, train with --no-header (header=False): columns then count from 1."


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
        advice = f" {_NO_HEADER}" if name.isdigit() and "1" not in names else ""
        hint = f" Is it {close[0]!r}?" if close else ""
        raise DataError(f"{self.path} has no column {name!r}.{hint} Its columns are {some(names)}.{advice}")


def some(items: Sequence[object], most: int = 12) -> str:
    """The first few of a list, for a message."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(repr(item[:40] if isinstance(item, str) else item) for item in items[:most]) + rest


def read_sheet(
    path: PathLike, expected: Collection[str] = (), encoding: str | None = None, has_header: bool = True
) -> Sheet:
    """Split a file into columns of text. `expected` names columns that it should have, which mark the header.

    Without a header the columns are named "1", "2" and so on.
    """
    notes: list[str] = []
    text, keys = read_text(path, encoding, notes), set(map(name_key, expected))
    separator = _choose_separator(text, keys, has_header)
    head = _head(text, separator, trim=has_header)
    if not head:
        raise DataError(f"{path} is empty.")
    header = _find_header(head, keys) if has_header else _numbered_header(head, notes)
    _check_size(path, header, lines=max(text.count("\n"), text.count("\r")))
    if has_header and not _matches(header, keys) and (other := _choose_separator(text, keys, False)) != separator:
        rows_by_other = _head(text, other)  # cut at its commas, `x;1,5;2` would pass for two names
        if suited_rows(rows_by_other) == len(rows_by_other) > 0:
            _checked_header(path, rows_by_other[0], rows_by_other, keys, [])
    if has_header:
        header = _checked_header(path, header, head, keys, notes)

    # Each row is dropped once its cells have their codes, so a row takes a few bytes and not a few hundred.
    seen: list[dict[str, int]] = [{} for _ in header.cells]
    codes, numbers = [array("i") for _ in header.cells], array("q")
    body = (row for row in _rows(text, separator, path) if row.number > header.number)
    for number, cells in _data_rows(header, body, seen, notes, has_header):
        if len(cells) != len(seen):
            _check_width(path, Row(number, cells), header, has_header)
        numbers.append(number)
        for cell, known, column in zip(cells, seen, codes, strict=False):
            column.append(known.setdefault(cell, len(known)))
    if not numbers:
        raise DataError(f"{path} has no rows of data below its header in row {header.number}.")

    columns, rows = [], np.asarray(numbers)
    for index, name in enumerate(header.cells):
        cells = list(map(tidy, seen[index]))
        if name:
            columns.append(Column(path, name, cells, np.asarray(codes[index]), rows))
        elif any(cells):
            notes.append(f"Column {index + 1} has no name and was skipped.")
    return Sheet(path, separator, columns, notes)


def _rows(text: str, separator: str, path: PathLike | None = None) -> Iterator[Row]:
    """The rows that hold something. Bad quotes are an error if `path` is given, and else end the rows."""
    if separator == " ":  # any run of spaces and tabs parts two cells
        text = re.sub(r"(?<! ) +(?=[\r\n]|$)", "", text.replace("\t", " "))
        text = re.sub(r"(?m)^#+ [^\r\n]*", "#", text)  # the words of a comment are no cells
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


def _head(text: str, separator: str, trim: bool = True) -> list[Row]:
    """The first rows, tidied. `trim` drops empty cells at their ends. A row is cut one cell past the limit."""
    head, cells = [], 0
    for row in itertools.islice(_rows(text[: 2**21], separator), HEAD_ROWS):
        cut = row.cells[: MAX_COLUMNS + 1]
        head.append(Row(row.number, _trimmed(cut) if trim else list(map(tidy, cut))))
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


def _choose_separator(text: str, keys: set[str], has_header: bool) -> str:
    """What a `sep=` line says, or else the mark that explains the text best. Spaces also stand inside cells."""
    if declared := re.match(r'"?sep=(.)"?[\r\n]', text, re.IGNORECASE):
        return declared[1]

    def score(mark: str) -> tuple[int, int]:
        return _separator_score(text, mark, keys) if has_header else (0, suited_rows(_head(text, mark, False)))

    scores = {mark: score(mark) for mark in SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    spaced, usual = (rows[len(rows) // 2 :] for rows in (_head(text, " "), _head(text, best)))
    cells = [cell for row in spaced for cell in row.cells]
    if 2 * suited_rows(spaced) <= len(spaced) or any(cell.strip(SEPARATORS) != cell for cell in cells):
        return best
    by_spaces = score(" ")
    if has_header and by_spaces[0] != scores[best][0]:
        return " " if by_spaces[0] > scores[best][0] and not suited_rows(_head(text, best)[:1]) else best
    if 2 * suited_rows(usual) > len(usual):  # two readings, as of `1,5 2,5`
        fits_better = share_of_values(spaced) > share_of_values(usual) + 0.25
        return " " if best in ",\t" and by_spaces >= scores[best] and fits_better else best
    one_column = has_header and share_of_values(usual) > 0.5  # as of `12 kg`
    return " " if (any(map(is_value, cells)) or not has_header) and not one_column else best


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
    return matches, suited - 2 * has_values(header)


def _find_header(head: list[Row], keys: set[str]) -> Row:
    """The row with most of the expected names; failing that, the first that is as wide as the data."""
    most = max(_matches(row, keys) for row in head)
    candidates = [row for row in head if _matches(row, keys) == most]
    width = usual_width(head)
    wide = [row for row in candidates if len(row.cells) >= width and 2 * _filled(row) > width]
    found = (wide or candidates)[0]
    if has_values(found):  # if names stand right above this row, they are the header, and the data is too wide
        above = [row for row in candidates if row.number < found.number and not has_values(row)]
        gapless = above and found.number - above[-1].number == head.index(found) - head.index(above[-1])
        return above[-1] if gapless and _filled(above[-1]) > 1 else found
    below = next((row for row in candidates if row.number > found.number), found)
    names_groups = "" in found.cells[1:] and _filled(below) > _filled(found) and not has_values(below)
    return below if names_groups else found


def _checked_header(path: PathLike, header: Row, head: list[Row], keys: set[str], notes: list[str]) -> Row:
    """The header, once it is known not to be a row of data, such as one that happens to hold an expected name."""
    for row in (header, _find_header(head, set())):
        chance = chance_of_data(row, [other for other in head if other is not row], keys)
        above = [other for other in head if other.number < row.number]
        begins_table = not above or len(above[-1].cells) != len(row.cells)
        if chance == "no" or (chance == "maybe" and begins_table):
            break
    if chance == "yes":
        raise DataError(f"{path}, row {row.number}: it holds values, not names. {_NO_HEADER} Or name its columns.")
    if chance == "maybe":
        notes.append(f"Row {row.number} was taken for the header, though it could be data. {_NO_HEADER}")
    if above:
        notes.append(f"The header is in row {row.number}; the {len(above)} filled row(s) above it were skipped.")
    return row


def _numbered_header(head: list[Row], notes: list[str]) -> Row:
    """A header for a table without one, placed below any titles and comments."""
    width = usual_width(head)

    def is_title(row: Row) -> bool:
        first = row.cells[0]
        return first.startswith(("# ", "##")) or first == "#" or (len(row.cells) != width and not is_value(first))

    titles = list(itertools.takewhile(is_title, head[:-1]))
    if titles:
        notes.append(f"The {len(titles)} filled row(s) above the data in row {head[len(titles)].number} were skipped.")
    return Row(titles[-1].number if titles else 0, [str(place + 1) for place in range(width)])


def _check_size(path: PathLike, header: Row, lines: int) -> None:
    width = len(header.cells)
    if width > MAX_COLUMNS or width * (lines - header.number) > MAX_CELLS:
        size = "too many columns" if width > MAX_COLUMNS else f"{width:,} columns and {lines:,} lines"
        raise DataError(
            f"{path} has {size}, past the limits of {MAX_COLUMNS:,} columns "
            f"and {MAX_CELLS:,} cells for a table. Save larger data as HDF5."
        )


def _data_rows(
    header: Row, rows: Iterable[Row], seen: list[dict[str, int]], notes: list[str], has_header: bool
) -> Iterator[Row]:
    """The rows without units, remarks, totals and repeats of the header. `seen` has the cells of those given so far."""
    width, skipped = len(header.cells), []

    def is_data(row: Row) -> bool:
        if has_header and tidy(row.cells[0]) == header.cells[0] and _trimmed(row.cells) == header.cells and width > 1:
            skipped.append((row.number, "repeats the header"))
        elif len(row.cells) < width and row.cells[0].startswith("#"):
            skipped.append((row.number, "is a comment"))
        else:
            return True
        return False

    rows = filter(is_data, rows)
    last = deque(itertools.islice(rows, HEAD_ROWS))  # held back, since they may turn out to be a footer
    if has_header and len(last) > 1 and holds_units(last[0], list(last)[1:]):
        skipped.append((last.popleft().number, "holds units"))
    for row in rows:
        last.append(row)
        yield last.popleft()
    while len(last) > 1 and (reason := footer(list(last), width, seen)):
        skipped.append((last.pop().number, reason))
    yield from last
    notes.extend(f"Row {number} {reason} and was skipped." for number, reason in skipped[:10])
    if len(skipped) > 10:
        notes.append(f"So were {len(skipped) - 10:,} more such rows.")


def _check_width(path: PathLike, row: Row, header: Row, has_header: bool) -> None:
    width, found = len(header.cells), len(row.cells)
    if found < width or any(map(tidy, row.cells[width:])):
        cause = "A cell is missing" if found < width else "Put quotes around a cell that holds the separator"
        named = f"the header in row {header.number} names {width} columns, up to {header.cells[-1]!r}"
        expected = named if has_header else f"most rows have {width}"
        raise DataError(f"{path}, row {row.number}: it has {found} cell(s), but {expected}. {cause}.")
