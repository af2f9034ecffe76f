"""Decoding a table's file, and normalising its cells, column names and categories."""

import codecs
import re
import unicodedata

from minigrad.errors import ConfigError, DataError
from minigrad.records.atomic import PathLike
from minigrad.records.files import reading

MAX_BYTES = 128 * 2**20

_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16, whose mark it begins with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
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
    """The text of a file in UTF-8, UTF-16, UTF-32 or, failing those, Windows-1252.

    The order is fixed: statistical detectors are made for prose, and take some short UTF-8 tables for Windows-1252.
    """
    with reading(path, "a table") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise DataError(f"{path} is past the limit of {MAX_BYTES >> 20} MiB for a table. Save larger data as HDF5.")
    for start, kind in _NOT_TEXT.items():
        if content.startswith(start):
            raise DataError(f"{path} is {kind}, not a table of text. Save it as CSV.")

    known = next((name for mark, name in _BOMS.items() if content.startswith(mark)), encoding or _guess_utf16(content))
    try:
        return content.decode(known or "utf-8").removeprefix("\ufeff")
    except LookupError as error:
        raise ConfigError(f"There is no text encoding {encoding!r}. Examples are utf-8, cp1251 and gbk.") from error
    except UnicodeDecodeError as error:
        # Windows-1252 gives every byte a meaning, so it would also "read" UTF-8 that is merely damaged.
        readable = content.decode("utf-8", "ignore")
        if known or not readable.isascii():
            line = content.count(b"\n", 0, error.start) + 1
            raise DataError(
                f"{path}, line {line}: the text is not valid {known or 'utf-8'}. "
                "Save the file as CSV UTF-8, or name its encoding with --encoding."
            ) from error
    notes.append("The text is not UTF-8, so it was read as Windows-1252 (--encoding overrides).")
    return content.decode("cp1252", "replace")


def _guess_utf16(content: bytes) -> str | None:
    """UTF-16 without a byte-order mark: every other byte of its digits and separators is zero."""
    even, odd = content[0:4096:2], content[1:4096:2]
    if odd.count(0) > len(odd) / 4 > even.count(0):
        return "utf-16-le"
    return "utf-16-be" if even.count(0) > len(even) / 4 > odd.count(0) else None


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
