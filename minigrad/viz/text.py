"""Numbers in few characters, and tables that show themselves in a terminal and in Jupyter."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
from rich.cells import cell_len

from minigrad.backend.arrays import Array
from minigrad.core.console import for_stdout

NOTHING = "-"
UNKNOWN = "?"


def printable(text: object) -> str:
    """A user's text, with control characters and other unprintable ones escaped."""
    text = str(text)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shortened(text: object, most: int) -> str:
    """`printable`, with the middle left out if it has over `most` characters."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: (most - 1) // 2]}…{text[len(text) - most // 2 :]}"


def number(value: float) -> str:
    """Three significant digits."""
    rounded = float(f"{value:.3g}") + 0.0  # adding 0 turns −0 into 0
    if math.isfinite(rounded) and rounded and not 1e-3 <= abs(rounded) < 1e5:
        digits, exponent = f"{rounded:.2e}".split("e")
        return f"{digits.rstrip('0').rstrip('.')}e{int(exponent)}"
    return f"{rounded:g}"


def listed(array: Array) -> str:
    """All of a small array, on one line."""
    return " ".join(
        np.array2string(array, separator=", ", formatter={"float_kind": lambda v: number(float(v))}).split()
    )


def scaled(value: float, unit: str = "") -> str:
    """`1.23 MB` for 1,234,567 and "B". A prefix is a power of 1,000."""
    value = float(f"{value:.3g}")
    prefixes = ["n", "µ", "m", "", "k", "M", "G", "T", "P"]
    power = max(-3, min(0 if unit == "s" else 5, math.floor(math.log10(abs(value)) / 3))) if value else 0
    return f"{value / 1000.0**power:.4g} {prefixes[power + 3]}{unit}".strip()


def amount(value: float | None, unit: str = "") -> str:
    """`scaled` for a table, where a dash is easier to skip than a zero."""
    return UNKNOWN if value is None else scaled(value, unit) if value else NOTHING


def shape_of(value: Any) -> Any:
    """An array's shape. For a tuple, a list of its items' shapes; None for anything else."""
    if isinstance(value, tuple | list | dict):
        items = value.values() if isinstance(value, dict) else value
        return [shape for shape in map(shape_of, items) if shape is not None] or None
    return tuple(value.shape) if hasattr(value, "shape") else None


def shape_text(shape: Any) -> str:
    """What `shape_of` found, as text."""
    if isinstance(shape, list):
        return ", ".join(map(shape_text, shape))
    return NOTHING if shape is None else str(shape)


@dataclass(frozen=True)
class TextTable:
    """Rows of text under their headings, and then some sentences."""

    headings: Sequence[str]
    alignment: str  # "<" or ">" for each column
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def text(self) -> str:
        rows = [[for_stdout(printable(cell)) for cell in row] for row in (self.headings, *self.rows)]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(_padded, row, widths, self.alignment)).rstrip() for row in rows]
        rule = "-" * (sum(widths) + 2 * len(widths) - 2)
        return for_stdout("\n".join([lines[0], rule, *lines[1:], rule, *map(printable, self.notes)]))

    def html(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            sides = ("left" if side == "<" else "right" for side in self.alignment)
            each = (
                f'<{tag} style="text-align:{side};white-space:pre;padding:2px 8px">{escape(printable(cell))}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            )
            return f"<tr>{''.join(each)}</tr>"

        body = "".join(row("td", cells) for cells in self.rows)
        notes = "<br>".join(escape(printable(note)) for note in self.notes)
        return jupyter(f"<table><thead>{row('th', self.headings)}</thead><tbody>{body}</tbody></table><p>{notes}</p>")


def jupyter(html: str) -> str:
    """Wrap HTML so that Jupyter does not read dollar signs in it as formulas."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def _padded(cell: str, width: int, side: str) -> str:
    room = " " * (width - cell_len(cell))
    return cell + room if side == "<" else room + cell
