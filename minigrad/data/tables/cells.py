"""What one cell can mean. A cell such as `1,234` or `01/02/2024` has one meaning under each convention."""

import contextlib
import re
from datetime import datetime
from typing import NamedTuple

EMPTY = {"", "?", "n/a", "#n/a", "nan", "null"}
# These can be the names of categories, so they count as empty only among numbers and dates.
NO_VALUE = EMPTY | {"na", "n.a.", "none", "nat", "<na>", "\\n", "missing", "unknown", ".", "-", "--", "–", "—"}
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]|#NV")

_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans("−–’", "--'")
_OTHER_DECIMAL = str.maketrans(",.", ".,")
CURRENCY = r"(?:US|R|A|C)?\$|[€£¥₹₩₽]|USD|EUR|GBP|CHF|JPY"
_UNIT = rf"{CURRENCY}|%|°[CF]?|[kmµ]?g|lbs?|[kcmµ]?m[²³]?|m?[lLs]|h|min|[KMGT]B|(?<= )[^\W\d][^\s()-]{{0,9}}"
_NUMBER = re.compile(
    rf"(?P<open>\()?(?P<sign>[+-]?) ?(?P<before>{CURRENCY})? ?(?P<late_sign>-?)"
    rf"(?P<digits>[.,]?\d(?:[\d.,' ]*[\d.])?)(?P<exponent>[eE][+-]?\d+)? ?(?P<after>{_UNIT})?"
    r"(?P<trailing_sign>-?)(?(open)\))"
)
_WITH_POINT = re.compile(r"(\d*|[1-9]\d{0,2}(?P<group>[, '])(\d{2,3}(?P=group))*\d{3})(\.\d*)?")
_GROUPED_WRONGLY = re.compile(r"\d{3}[, ']\d\d[, ']|[ ']\d\d[ ']")  # only India's 1,23,456 has groups of two

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:n]: i for i, name in enumerate(_MONTHS.split(), 1) for n in (3, 4, None)}
_TIME = re.compile(
    r"(?:t|,? )(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([ap]m)? ?(?:z|utc|gmt|([+-])(\d\d):?(\d\d)?)?$",
)
_DIGITS_DATE = re.compile(r"(\d{4}|\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d?)")
_DAY, _MONTH, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?", r"(?P<month>[a-z]{3,9})\.?", r"(?P<year>\d{4}|\d\d)"
_NAMED_DATES = [
    re.compile(rf"(?:[a-z]{{3,9}}, )?{_DAY}[ /-]?{_MONTH},?[ /-]?{_YEAR}"),
    re.compile(rf"(?:[a-z]{{3,9}}, )?{_MONTH} {_DAY},? {_YEAR}"),
]
_WHOLE_MONTHS = [
    re.compile(r"(?P<year>[12]\d{3})[-/](?P<month>\d\d)"),
    re.compile(r"(?P<month>\d\d?|[a-z]{3,9})[-/](?P<year>[12]\d{3})"),
    re.compile(rf"{_MONTH} (?P<year>[12]\d{{3}})"),
]
MAX_LENGTH = 64  # no number or date is longer


class Parsed(NamedTuple):
    """A cell's value under each convention that allows it, and the unit that stands beside it."""

    values: dict[str, float]
    unit: str = ""


def has_no_value(cell: str) -> bool:
    """Whether a cell among numbers or dates says that its value is missing."""
    return cell.lower() in NO_VALUE or _SPREADSHEET_ERROR.fullmatch(cell) is not None


def as_number(cell: str) -> Parsed:
    """A cell as a number with a decimal `point` and with a decimal `comma`."""
    if cell.lower().lstrip("+-") in ("inf", "infinity", "∞"):
        return Parsed(dict.fromkeys(("point", "comma"), float("inf")))
    found = _NUMBER.fullmatch(cell.translate(_ASCII)) if len(cell) <= MAX_LENGTH else None
    signs = [sign for sign in found.group("open", "sign", "late_sign", "trailing_sign") if sign] if found else []
    if not found or len(signs) > 1:
        return Parsed({})
    values = {}
    for decimal, digits in (("point", found["digits"]), ("comma", found["digits"].translate(_OTHER_DECIMAL))):
        if _WITH_POINT.fullmatch(digits) and not _GROUPED_WRONGLY.search(digits):
            size = float(re.sub("[, ']", "", digits) + (found["exponent"] or ""))
            values[decimal] = size if signs in ([], ["+"]) else -size
    return Parsed(values, found["before"] or found["after"] or "")


def as_date(cell: str) -> Parsed:
    """A cell as seconds since 1970, read `day-first`, `month-first` and `year-first`. A time without a zone is UTC."""
    text = cell.translate(_ASCII).lower() if len(cell) <= MAX_LENGTH else ""
    time = _TIME.search(text)
    values = {}
    for order, (year, month, day) in _calendar_days(text[: time.start()] if time else text).items():
        century = 0 if len(year) > 2 else 2000 if int(year) < 69 else 1900
        with contextlib.suppress(ValueError):  # no such day or time
            midnight = datetime(century + int(year), int(month), int(day)) - datetime(1970, 1, 1)
            values[order] = midnight.total_seconds() + (_seconds(time) if time else 0)
    return Parsed(values)


def _calendar_days(text: str) -> dict[str, tuple[str, str, str]]:
    """Year, month and day under each order."""
    orders = ("day-first", "month-first", "year-first")
    if found := _DIGITS_DATE.fullmatch(text):
        first, mark, second, third = found.groups()
        if len(first) == 4:
            return dict.fromkeys(orders, (first, second, third))
        days = {"day-first": (third, second, first)} if len(third) > 1 else {}
        if len(third) > 1 and mark != ".":  # no country writes the month first with dots
            days["month-first"] = (third, first, second)
        if len(first) == len(third) == 2 and mark == "-":
            days["year-first"] = (first, second, third)
        return days
    for pattern in _NAMED_DATES:
        if (found := pattern.fullmatch(text)) and found["month"] in _MONTH_NUMBERS:
            return dict.fromkeys(orders, (found["year"], str(_MONTH_NUMBERS[found["month"]]), found["day"]))
    for pattern in _WHOLE_MONTHS:  # which count as their first day
        if found := pattern.fullmatch(text):
            return dict.fromkeys(orders, (found["year"], str(_MONTH_NUMBERS.get(found["month"], found["month"])), "1"))
    return {}


def _seconds(time: re.Match[str]) -> float:
    hours, minutes, seconds, half, sign, zone_hours, zone_minutes = time.groups("")
    if int(hours) > (12 if half else 24) or int(minutes) > 59:
        raise ValueError(time[0])
    hour = int(hours) % 12 + 12 * (half == "pm") if half else int(hours)
    zone = (int(zone_hours or 0) * 60 + int(zone_minutes or 0)) * (-1 if sign == "-" else 1)
    return (hour * 60 + int(minutes) - zone) * 60 + float(seconds.replace(",", ".") or 0)
