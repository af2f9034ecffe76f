"""From a column's text to numbers or dates.

An ambiguous cell is resolved from the rest of its column, then from the other columns, then from the file that the
model was trained on. If none of them decides, an error names the option to pass.
"""

import re
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from minigrad.data.tables.cells import CURRENCY, Parsed, as_date, as_number, has_no_value
from minigrad.data.tables.layout import Column, Sheet, read_sheet, some
from minigrad.data.tables.text import name_key
from minigrad.errors import ConfigError, DataError
from minigrad.records.atomic import PathLike

LARGEST = 1e30  # float32 ends at 3e38
DAY = 86_400
SERIAL_1970 = 25_569  # the day number that spreadsheets give to 1 January 1970
SERIAL_RANGE = (3_000, 80_000)  # 1908 to 2119; smaller numbers may be years

_PLAIN = re.compile(r"[0-9.eE+\n-]*")

Kind = Literal["number", "date", "text"]


class Convention(NamedTuple):
    """A choice of format that differs by locale: the decimal mark or the order of a date."""

    parse: Callable[[str], Parsed]
    option: str
    choices: tuple[str, ...]


CONVENTIONS = {
    "number": Convention(as_number, "--decimal", ("point", "comma")),
    "date": Convention(as_date, "--date-order", ("day-first", "month-first", "year-first")),
}


class ParsedColumn(NamedTuple):
    """A column's distinct cells under each convention that fits them all. Missing values are NaN."""

    values: dict[str, np.ndarray]
    unit: str

    def first_ambiguous(self) -> int | None:
        """A cell whose value depends on the convention."""
        first, *others = self.values.values()
        differing = np.flatnonzero(np.any([(first != other) & ~np.isnan(first) for other in others], axis=0))
        return int(differing[0]) if len(differing) else None


class Table:
    """A file's columns, read as values on demand."""

    def __init__(
        self,
        path: PathLike,
        expected: Collection[str] = (),
        encoding: str | None = None,
        decimal: str | None = None,
        date_order: str | None = None,
        habits: Mapping[str, str | None] | None = None,
        has_header: bool = True,
    ) -> None:
        self._given = {"number": decimal, "date": date_order}
        for kind, choice in self._given.items():
            if choice not in (None, *CONVENTIONS[kind].choices):
                raise ConfigError(f"{choice!r} is none of {some(CONVENTIONS[kind].choices)}.")
        self.sheet: Sheet = read_sheet(path, expected, encoding, has_header)
        self.notes = self.sheet.notes
        # A file with another separator comes from another program or country.
        self._habits = habits if habits and habits["separator"] == self.sheet.separator else {}
        self._parsed: dict[tuple[Column, str], ParsedColumn] = {}
        self._inferred: dict[str, str | None] = {}

    def habits(self) -> dict[str, str | None]:
        """The file's separator, decimal mark and date order where known, as model.json stores them."""
        found = {kind: self._given[kind] or self._inferred_convention(kind) for kind in CONVENTIONS}
        return {"separator": self.sheet.separator, **found}

    def kind(self, column: Column) -> Kind:
        """What most of a column holds. A stray word among numbers is a mistake, not a reason to call them text."""
        step = max(1, len(column.cells) // 500)
        counts = np.bincount(column.codes)[::step]
        sample = [(cell, n) for cell, n in zip(column.cells[::step], counts, strict=True) if not has_no_value(cell)]
        total = sum(count for _, count in sample)
        if any(re.fullmatch(r"0\d+", cell) for cell, _ in sample) and all(cell.isdigit() for cell, _ in sample):
            return "text"  # codes, such as 01067
        endings = [re.fullmatch(r"\d{4}[-/](\d\d)", cell) for cell, _ in sample]
        if all(endings) and sum(not 1 <= int(found[1]) <= 12 for found in endings if found) > len(sample) / 20:
            return "text"  # seasons or codes, such as 2012-13, among which 2011-12 is no month
        for kind in ("number", "date"):
            results = [(CONVENTIONS[kind].parse(cell), count) for cell, count in sample]
            failed = [count for result, count in results if not result.values]
            mixed = (len(failed) > 20 and sum(failed) > total / 10) or len({found.unit for found, _ in results}) > 5
            if total and sum(failed) <= total / 2 and not mixed:
                return "date" if kind == "date" or _holds_serial_dates(column.name, results) else "number"
        return "text"

    def numbers(self, column: Column) -> tuple[np.ndarray, str]:
        """A float64 for each row, NaN where there is none, and the unit that stands beside them."""
        values = self._resolve(column, "number")
        if (huge := np.flatnonzero(np.abs(values) > LARGEST)).size:
            raise DataError(f"{column.locate(huge[0])} is too large to compute with. Correct the cell or empty it.")
        return values[column.codes], self._read(column, "number").unit

    def dates(self, column: Column) -> np.ndarray:
        """Seconds since 1970 for each row, NaN where there is no date."""
        filled = [cell for cell in column.cells if not has_no_value(cell)]
        if filled and all(as_number(cell).values for cell in filled):
            days = self.numbers(column)[0]
            if SERIAL_RANGE[0] < np.nanmin(days) and np.nanmax(days) < SERIAL_RANGE[1]:
                self.notes.append(f"Column {column.name!r} was read as a spreadsheet's day numbers (45292 is 2024).")
                return np.round((days - SERIAL_1970) * DAY)
        return self._resolve(column, "date")[column.codes]

    def _read(self, column: Column, kind: str) -> ParsedColumn:
        if (column, kind) not in self._parsed:
            plain = _read_plain(column) if kind == "number" and self._given[kind] != "comma" else None
            self._parsed[column, kind] = plain or _read_any(column, kind, self._given[kind])
        return self._parsed[column, kind]

    def _resolve(self, column: Column, kind: str) -> np.ndarray:
        parsed = self._read(column, kind)
        ambiguous, option = parsed.first_ambiguous(), CONVENTIONS[kind].option
        if ambiguous is None:
            return next(iter(parsed.values.values()))
        # Points in a file of commas or tabs are what every program writes. Commas there would need quotes.
        pointed, separator = "." in column.cells[ambiguous], self.sheet.separator
        usual = "point" if separator == "," or (pointed and separator != ";") else None
        for choice, reason in (
            (self._inferred_convention(kind), "as the other columns show"),
            (self._habits.get(kind), "as in the training file"),
            (usual, "as is usual with this separator"),
        ):
            if choice in parsed.values:
                if choice != "point" or not pointed:
                    self.notes.append(f"{column.locate(ambiguous)} was read with {option} {choice}, {reason}.")
                return parsed.values[choice]
        ways = (f"{_show(values[ambiguous], kind)} ({option} {choice})" for choice, values in parsed.values.items())
        raise DataError(f"{column.locate(ambiguous)} is ambiguous: it can mean {' or '.join(ways)}. Pass one of these.")

    def _inferred_convention(self, kind: str) -> str | None:
        """The one convention that fits every column of this kind."""
        if kind not in self._inferred:
            fitting = set(CONVENTIONS[kind].choices)
            for column in self.sheet.columns:
                try:
                    fitting &= self._read(column, kind).values.keys()
                except DataError:  # a column of another kind
                    continue
            self._inferred[kind] = fitting.pop() if len(fitting) == 1 else None
        return self._inferred[kind]


def _read_plain(column: Column) -> ParsedColumn | None:
    """The fast path, for a column whose every cell `float` can parse."""
    text = "\n".join(column.cells)
    if not _PLAIN.fullmatch(text):
        return None
    try:
        values = np.array([float(cell or "nan") for cell in column.cells])
    except ValueError:
        return None
    if "." not in text:
        return ParsedColumn({"point": values, "comma": values}, "")
    sure = any(cell and "comma" not in as_number(cell).values for cell in column.cells)
    return ParsedColumn({"point": values}, "") if sure else None


def _read_any(column: Column, kind: str, given: str | None) -> ParsedColumn:
    parse, option, choices = CONVENTIONS[kind]
    values = {choice: np.full(len(column.cells), np.nan) for choice in ([given] if given else choices)}
    units: dict[str, int] = {}
    for code, cell in enumerate(column.cells):
        if has_no_value(cell):
            continue
        results, unit = parse(cell)
        if not results:
            raise DataError(
                f"{column.locate(code)} is not a {kind}. Correct the cell or empty it. "
                "If the column holds categories, train with --categorical or --ignore and its name."
            )
        if not results.keys() & values.keys():
            source = "was asked for" if given else "the cells above it need"
            raise DataError(f"{column.locate(code)} does not fit {option} {' or '.join(values)}, which {source}.")
        values = {choice: array for choice, array in values.items() if choice in results}
        for choice, array in values.items():
            array[code] = results[choice]
        units.setdefault(unit, code)
    if any(re.fullmatch(CURRENCY, unit) for unit in units):
        units.pop("", None)  # people often write the currency on some amounts only
    if len(units) > 1:
        first, second, *_ = units.values()
        raise DataError(
            f"{column.locate(second)} has another unit than {column.cells[first]!r} above it. Write the whole "
            "column in one unit, or train with --categorical and its name."
        )
    return ParsedColumn(values, next(iter(units), ""))


def could_be_days(numbers: ArrayLike) -> bool:
    """Whether all the numbers are a spreadsheet's day numbers from 1954 to 2064."""
    return bool(np.min(numbers) > 20_000 and np.max(numbers) < 60_000)


def _holds_serial_dates(name: str, results: list[tuple[Parsed, int]]) -> bool:
    named = re.search(r"date\b|\bdate|datum|fecha|\b(day|when|timestamp)\b| (on|at)$", name_key(name))
    return bool(named) and could_be_days([value for result, _ in results for value in result.values.values()])


def _show(value: float, kind: str) -> str:
    return f"{value:.15g}" if kind == "number" else str(np.datetime64(int(value), "s").astype("datetime64[D]"))


def read_table(
    path: PathLike,
    *,
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    header: bool = True,
) -> dict[str, np.ndarray]:
    """The columns of a CSV or TSV file by name: float64 with NaN for empty cells, datetime64 with NaT, or strings.

    The encoding, the separator, the header, `decimal` ("point" or "comma") and `date_order` ("day-first",
    "month-first" or "year-first") are found from the file. What it leaves ambiguous is an error that names the cell.
    Rows that were skipped and conventions that were inferred are reported as warnings.
    With `header=False` the columns are named "1", "2" and so on.
    """
    table = Table(path, encoding=encoding, decimal=decimal, date_order=date_order, has_header=header)
    while not header and len(table.sheet.columns) > 1 and not any(table.sheet.columns[-1].cells):
        table.sheet.columns.pop()  # a separator at the end of each line
    columns = {}
    for name in [column.name for column in table.sheet.columns]:
        column = table.sheet.column(name)
        match table.kind(column):
            case "number":
                columns[name] = table.numbers(column)[0]
            case "date":
                columns[name] = table.dates(column).astype("datetime64[s]")
            case "text":
                columns[name] = np.array(column.cells, np.dtypes.StringDType())[column.codes]
    for note in table.notes:
        warnings.warn(note, stacklevel=2)
    return columns
