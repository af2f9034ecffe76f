"""Decoding a table's file, and normalising its cells, column names and categories."""

import math
import re
import unicodedata

from minigrad.errors import ConfigError, DataError
from minigrad.records.atomic import PathLike
from minigrad.records.files import reading

MAX_BYTES = 128 * 2**20

_UTFS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_ADVICE = "Save the file as CSV UTF-8, or name its encoding with --encoding."
_NOT_TEXT = {
    b"PK\x03\x04": "a spreadsheet or a zip archive",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"\x1f\x8b": "gzipped",
    b"%PDF": "a PDF",
    b"PAR1": "a Parquet file",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
}
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0e-\x1f\x7f-\x9f\xad\u200b\u200e\u200f\u202a-\u202e\ufeff]")
_PLAIN_NUMBER = re.compile(r"[+-]?\d+(\.\d*|,\d{1,2})?(e[+-]?\d{1,2})?")


def read_text(path: PathLike, encoding: str | None, notes: list[str]) -> str:
    """The text of a file in UTF-8, UTF-16, UTF-32, Windows-1252 or `encoding`, unless it has a byte-order mark."""
    with reading(path, "a table") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise DataError(f"{path} is past the limit of {MAX_BYTES >> 20} MiB for a table. Save larger data as HDF5.")
    for start, kind in _NOT_TEXT.items():
        if content.startswith(start):
            raise DataError(f"{path} is {kind}, not a table of text. Save it as CSV.")

    name = _choose_encoding(content, encoding)
    if name is None:
        raise DataError(f"{path} is cut short, or is not a table of text. {_ADVICE}")
    if name == "cp1252" and not encoding and not content.isascii():
        notes.append("The text is not UTF-8, so it was read as Windows-1252 (--encoding overrides).")
    try:
        return content.decode(name).removeprefix("\ufeff")
    except LookupError as error:
        raise ConfigError(f"There is no text encoding {encoding!r}. Examples are utf-8, cp1251 and gbk.") from error
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DataError(f"{path}, line {line}: the text is not valid {name}. {_ADVICE}") from error


def _choose_encoding(content: bytes, given: str | None) -> str | None:
    """The encoding that a byte-order mark names, else the given one, else the match that looks most like a table.

    The library's own ranking is made for prose: it takes some short UTF-8 tables for Windows-1252 or UTF-16.
    """
    from charset_normalizer import from_bytes  # slow to import

    def score(name: str) -> int:
        start = content[: 2**16].decode(name, "ignore").rstrip("\0")
        return sum(map(start.count, "\r\n\t,;|")) - 2 * start.count("\0")

    # Windows-1252 would also "read" UTF-8, whole or damaged.
    names = [*_UTFS, "cp1252"] if content.decode("utf-8", "ignore").isascii() else _UTFS
    matches = from_bytes(content, cp_isolation=names, threshold=math.inf, preemptive_behaviour=False)
    marked = next((match.encoding for match in matches if match.bom), None)
    matching = [name for match in matches for name in match.could_be_from_charset]
    tables = [name for name in [*matching, "utf-8"] if score(name) > 0]  # damaged UTF-8 must not pass for UTF-16
    return marked or given or max(tables, key=score, default=None if b"\0" in content else "utf-8")


def tidy(cell: str) -> str:
    """A cell as it looks: no control characters, single spaces and none at the ends, accents composed."""
    if not (cell.isascii() and cell.isprintable()):
        cell = unicodedata.normalize("NFC", _INVISIBLE.sub("", cell))
    return " ".join(cell.split())


def name_key(name: str) -> str:
    """What two spellings of a column's name have in common."""
    return " ".join(unicodedata.normalize("NFKC", tidy(name)).casefold().replace("_", " ").split())


def category_key(cell: str, match_case: bool = False) -> str:
    """What two spellings of a category have in common: `Red.` and `red`, or `1.0` and `1`."""
    text = unicodedata.normalize("NFKC", cell).replace("−", "-")
    text = re.sub(r"^'(?=[=+@-])", "", text)  # the guard that keeps a label from being a formula
    if _PLAIN_NUMBER.fullmatch(text.lower()) and len(text) < 16:
        return f"{float(text.replace(',', '.')) + 0.0:.15g}"
    text = text.removesuffix(".") or text
    return text if match_case else text.casefold()
