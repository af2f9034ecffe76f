"""Grids on a figure: how large each is, where it stands, and its artists. All lengths are in inches."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minigrad.viz.plots.canvas import DPI, FAINT, INK, escape_label
from minigrad.viz.plots.grids import LEVELS, PALETTE, TileGrid, paint, zoom_and_gap
from minigrad.viz.text import number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

VALUE_CELL = (0.42, 0.26)  # the width and height of a cell that has room for its value
MOST_VALUES = 500
THINNEST = 0.11
TITLE, GAP = 0.36, 0.2
LETTER = 0.066  # the mean width of one in a title


class Box(NamedTuple):
    left: float
    top: float  # of the cells, from the top of the whole; the title stands above
    width: float
    height: float


def caption(grid: TileGrid, kind: str = "", limit: float | None = None) -> str:
    """The line under a grid's title."""
    scale = "" if limit is None else f"±{number(limit)}" if limit else "all 0"
    return " · ".join(filter(None, [f"{kind} {grid.shape}".strip(), grid.note, scale]))


def title_width(path: str, subtitle: str) -> float:
    """About how wide the two lines above a grid are."""
    return LETTER * max(len(subtitle), 1.2 * len(escape_label(path)))


def arrange(
    grids: Mapping[str, TileGrid], captions: Mapping[str, str], width: float, most: tuple[float, float], tallest: float
) -> tuple[dict[str, Box], float]:
    """Stack each layer's grids, and put the stacks in rows. Returns the places and the whole height.

    A grid gets `most` width and height, or up to `width` and `tallest` if its values then fit in its cells.
    """
    places, left, top, bottom = {}, 0.0, 0.0, 0.0
    for _, layer in groupby(grids, lambda path: path.rpartition(".")[0]):
        sizes = {path: _size(grids[path], most, (width, tallest)) for path in layer}
        wide = max(max(size[0], title_width(path, captions[path])) for path, size in sizes.items())
        if left and left + wide > width:
            left, top = 0.0, bottom + GAP
        y = top
        for path, size in sizes.items():
            places[path] = Box(left, y + TITLE, *size)
            y += TITLE + size[1] + GAP / 3
        left, bottom = left + wide + 1.5 * GAP, max(bottom, y)
    return places, bottom


def _size(grid: TileGrid, most: tuple[float, float], largest: tuple[float, float]) -> tuple[float, float]:
    square = len(grid.tiles) > 1 and not grid.is_vector
    width, height = grid.columns * VALUE_CELL[0], grid.rows * VALUE_CELL[0 if square else 1]
    room = most if grid.is_vector or square else largest
    if width <= room[0] and height <= room[1] and grid.tiles.size <= MOST_VALUES:
        return width, height
    cell = min(most[0] / grid.columns, most[1] / grid.rows, 0.2)
    return max(cell * grid.columns, THINNEST), max(cell, THINNEST * (grid.is_vector or grid.rows < 4)) * grid.rows


class Panel:
    """One grid on a figure. `show` gives it other values, for a film."""

    def __init__(self, figure: Figure, place: Box, path: str, subtitle: str, grid: TileGrid, limit: float) -> None:
        self.limit, self.cell = limit, DPI * place.width / grid.columns
        axes = add_axes(figure, place)
        pixels = np.asarray(paint(grid, limit, self.cell).convert("RGB"))
        self.image = axes.imshow(pixels, aspect="auto", interpolation="nearest")
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color="#b0b7be", linewidth=0.6)
        above: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points"}
        axes.annotate(escape_label(path), (0, 1), (0, 15), weight="bold", fontsize=8.5, **above)
        axes.annotate(escape_label(subtitle, 90), (0, 1), (0, 4), color=FAINT, fontsize=8, **above)

        self.labels = []
        room = np.array([place.width / grid.columns, place.height / grid.rows])
        if grid.tiles.ndim == 3 and (room > np.array(VALUE_CELL) - 1e-6).all():
            (zoom, gap), (_, height, width) = zoom_and_gap(grid, self.cell), grid.tiles.shape
            for tile, row, column in np.ndindex(grid.tiles.shape):
                x = tile % grid.across * (width * zoom + gap) + (column + 0.5) * zoom - 0.5
                y = tile // grid.across * (height * zoom + gap) + (row + 0.5) * zoom - 0.5
                self.labels.append(axes.text(x, y, "", ha="center", va="center_baseline", fontsize=7.5))
        self.artists = [self.image, *self.labels]
        self.show(grid)

    def show(self, grid: TileGrid) -> None:
        self.image.set_data(np.asarray(paint(grid, self.limit, self.cell).convert("RGB")))
        for label, value in zip(self.labels, grid.tiles.ravel().tolist(), strict=False):
            label.set(text=_in_cell(value), color=INK if -0.58 * self.limit <= value <= 0.72 * self.limit else "white")


def _in_cell(value: float) -> str:
    """At most six characters."""
    size = abs(value)
    if 0.01 <= size < 1000:
        return f"{value:.{2 if size < 10 else 1 if size < 100 else 0}f}"
    return number(float(f"{value:.0e}"))


def add_axes(figure: Figure, place: Box) -> Any:
    """Axes at a place that is measured from the figure's top left."""
    width, height = figure.get_size_inches()
    bottom = height - place.top - place.height
    return figure.add_axes((place.left / width, bottom / height, place.width / width, place.height / height))


def add_key(figure: Figure, left: float, top: float, remark: str) -> None:
    """The colours' meaning, in one line."""
    axes = add_axes(figure, Box(left + 0.16, top, 1.2, THINNEST))
    axes.imshow(PALETTE[None, : 2 * LEVELS + 1], aspect="auto", interpolation="nearest")
    axes.set_axis_off()
    beside: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points", "va": "center_baseline"}
    axes.annotate("−", (0, 0.5), (-3, 0), ha="right", **beside)
    axes.annotate("+", (1, 0.5), (3, 0), **beside)
    axes.annotate(remark, (1, 0.5), (18, 0), color=FAINT, fontsize=8, **beside)
