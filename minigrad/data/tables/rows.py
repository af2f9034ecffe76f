"""What one row is: names, data, units or a footer."""

import itertools
import re
from collections import Counter
from collections.abc import Container, Sequence
from typing import NamedTuple

from minigrad.data.tables.cells import as_date, as_number, has_no_value
from minigrad.data.tables.text import name_key, tidy

_YEAR = re.compile(r"(19|20)\d\d")
_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|totale|totaal|sum|summe|gesamt|suma|somme)\W*", re.IGNORECASE)
_DASHES = re.compile(r"[-–—=:]+")
_BRACKETED = re.compile(r"[(\[]\D*[)\]]")


class Row(NamedTuple):
    number: int  # from 1, as a spreadsheet shows it
    cells: list[str]


def is_value(cell: str) -> bool:
    """Whether a cell can be a number or a date."""
    return bool(as_number(cell).values or as_date(cell).values)


def has_values(row: Row) -> bool:
    return any(map(is_value, row.cells))


def usual_width(rows: list[Row]) -> int:
    return Counter(len(row.cells) for row in rows[len(rows) // 2 :]).most_common(1)[0][0] if rows else 0


def suited_rows(rows: list[Row]) -> int:
    """How many rows have the usual number of cells, if that is more than one."""
    width = usual_width(rows)
    return sum(len(row.cells) == width > 1 for row in rows)


def share_of_values(rows: list[Row]) -> float:
    cells = [cell for row in rows for cell in row.cells]
    return sum(map(is_value, cells)) / max(1, len(cells))


def chance_of_data(row: Row, others: Sequence[Row], keys: set[str]) -> str:
    """Whether a supposed header is data like the `others`: "no", "maybe" or "yes". `keys` are the expected names."""
    filled = {index: cell for index, cell in enumerate(row.cells) if not has_no_value(cell)}
    others = [other for other in others if other.cells != row.cells or has_values(row)]  # a header may be repeated
    columns = {index: [other.cells[index] for other in others if index < len(other.cells)] for index in filled}
    values = [cell for cell in filled.values() if is_value(cell)]
    words = {index: cell for index, cell in filled.items() if not is_value(cell)}
    repeated = {index for index, cell in filled.items() if cell in columns[index]}
    for index in words.keys() - repeated:
        known = [cell for cell in columns[index] if not has_no_value(cell)]
        if 2 * sum(map(is_value, known)) > len(known):  # a word above numbers is their name, or a dirty cell
            like_data = len(repeated & words.keys()) + (0 if _are_labels(values) else len(values))
            return "maybe" if 2 * like_data > len(filled) else "no"
    if not values:
        return "yes" if 2 * len(repeated) > len(filled) else "maybe" if repeated else "no"
    if repeated & words.keys() and any(other.cells != row.cells for other in others if _shares(other, words)):
        return "yes"
    asked_for = keys.intersection(map(name_key, values))
    if words and (not asked_for or keys.intersection(map(name_key, words.values()))):
        return "maybe"
    return "maybe" if asked_for and _are_labels(values) and len(repeated) < len(filled) else "yes"


def _shares(row: Row, words: dict[int, str]) -> bool:
    return any(row.cells[index : index + 1] == [word] for index, word in words.items())


def _are_labels(values: list[str]) -> bool:
    """Whether values could name columns: years, dates, or numbers in even steps such as pandas' 0, 1, 2."""
    if all(_YEAR.fullmatch(cell) or as_date(cell).values for cell in values):
        return len(set(values)) == len(values)
    numbers = [next(iter(as_number(cell).values.values()), 0.0) for cell in values]
    steps = {round(second - first, 9) for first, second in itertools.pairwise(numbers)}
    return len(numbers) > 2 and len(steps) == 1 and steps.pop() > 0


def holds_units(row: Row, below: list[Row]) -> bool:
    """Whether a row has no values, but words above columns of numbers and nothing above columns of text."""
    if len(row.cells) > 1 and _DASHES.fullmatch("".join(map(tidy, row.cells))):  # no units, or a line under the names
        return True
    words = {index: cell for index, cell in enumerate(map(tidy, row.cells)) if not has_no_value(cell)}
    if not words or any(map(is_value, words.values())):
        return False
    if all(map(_BRACKETED.fullmatch, words.values())):
        return True
    for index in words:
        cells = [tidy(other.cells[index]) for other in below if index < len(other.cells)]
        if not any(map(is_value, cells)) or not all(is_value(cell) or has_no_value(cell) for cell in cells):
            return False
    return len(row.cells) > 1


def footer(rows: list[Row], width: int, earlier: Sequence[Container[str]]) -> str | None:
    """The reason to skip the last row, or None if it holds data. `earlier` has the cells above `rows` by column."""
    filled = {index: cell for index, cell in enumerate(map(tidy, rows[-1].cells)) if cell}
    words = [index for index, cell in filled.items() if not is_value(cell) and not has_no_value(cell)]
    if len(words) != 1 or width == 1:
        return None
    index, word = words[0], filled[words[0]]
    if list(filled) == [0] and (len(rows[-1].cells) < width or (width > 2 and " " in word)):
        return "is a remark"
    is_new = index >= width or word not in earlier[index]
    if _TOTAL.fullmatch(word) and is_new and not any(_shares(row, {index: word}) for row in rows[:-1]):
        return "holds totals"
    return None
