"""A parameter as a grid of signed, coloured cells: how it is laid out, and its pixels."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minigrad.backend.arrays import Array, to_numpy
from minigrad.errors import ConfigError

if TYPE_CHECKING:
    from PIL.Image import Image

LEVELS = 15  # of each sign. More could not be told apart, and few colours keep films and reports small.
MOST_ROWS, MOST_COLUMNS = 64, 96  # of cells; of a larger parameter, the first are drawn
VECTOR_WIDTH = 64

# Blue for negative and orange for positive: every common kind of colour blindness keeps those two apart.
_STOPS = np.array([[8, 58, 122], [74, 148, 204], [248, 248, 246], [240, 148, 56], [150, 52, 4]])
_SIGNED = np.stack([np.interp(np.linspace(0, 4, 2 * LEVELS + 1), range(5), stops) for stops in _STOPS.T], axis=1)
PALETTE = np.concatenate([_SIGNED.round(), [[31, 41, 51], [255, 255, 255], [200, 0, 200]]]).astype(np.uint8)
_GAP, _EMPTY, _NOT_FINITE = range(2 * LEVELS + 1, 2 * LEVELS + 4)


class TileGrid(NamedTuple):
    """Some tiles, in rows of `across`. A matrix is one tile, and each filter of a convolution is one."""

    tiles: Array  # (tiles, height, width), or with a last axis of red, green and blue
    across: int
    shape: tuple[int, ...]  # the parameter's
    note: str = ""  # how it is drawn, if not plainly and whole

    @property
    def rows(self) -> int:
        return -(-len(self.tiles) // self.across) * self.tiles.shape[1]

    @property
    def columns(self) -> int:
        return self.across * self.tiles.shape[2]

    @property
    def is_vector(self) -> bool:
        return len(self.shape) < 2


Grids = dict[str, TileGrid]  # by parameter path


def as_grid(array: Any, image_shape: Sequence[int] | None, rows: int) -> TileGrid:
    """Lay out a parameter in at most `rows` rows of cells. Only the part that is drawn leaves the GPU.

    With `image_shape`, (C, H, W), a matrix is drawn as one image for each row.
    """
    shape = tuple(array.shape)
    if len(shape) < 2:
        values = _host(array.reshape(-1)[: VECTOR_WIDTH * 8])
        note = f"first {values.size}" * (values.size < array.size)
        # Each cell is a tile, so that the last row may be short.
        across = math.ceil(values.size / math.ceil(values.size / VECTOR_WIDTH))
        return TileGrid(values.reshape(-1, 1, 1), across, shape, note)
    if len(shape) > 2:
        filters = array[:MOST_COLUMNS]
        height = shape[-2] if len(shape) > 3 else 1
        return _filters(filters.reshape(len(filters), -1, height, shape[-1]), shape, rows, "filters")
    if image_shape is not None:
        return _filters(array[:MOST_COLUMNS].reshape(-1, *image_shape), shape, rows, "rows as images")
    values = _host(array[:rows, :MOST_COLUMNS])
    return TileGrid(values[None], 1, shape, "first {} × {}".format(*values.shape) * (values.size < array.size))


def _filters(filters: Any, shape: tuple[int, ...], rows: int, what: str) -> TileGrid:
    """A filter that reads one channel or three is one tile. Otherwise it is a row of tiles, one for each channel."""
    count, channels, height, width = filters.shape
    room = min(max(1.5 * width, 6), 12)  # a tile's width in plain cells: small filters are enlarged, large ones shrunk
    across, down = int(MOST_COLUMNS / room), max(1, round(rows / max(room * height / width, 3)))
    coloured = channels == 3 and height > 1 and len(shape) != 5
    if channels > 1 and not coloured:
        down, across = min(count, down), min(channels, across)
        note = f"first {down} × {across} {what}" if (down, across) != (shape[0], channels) else f"{what} by out × in"
        return TileGrid(_host(filters[:down, :across]).reshape(-1, height, width), across, shape, note)
    values = _host(filters[: across * down])
    if len(values) < across * down and len(values) * width > 12:  # fill the room, and the last row if that is possible
        ideal = across * math.sqrt(len(values) / (across * down))
        fitting = range(-(-len(values) // down), across + 1)
        across = min(fitting, key=lambda n: abs(math.log(n / ideal)) + 0.4 * (len(values) % n > 0))
    note = f"first {len(values)} " * (len(values) < shape[0]) + what + " in RGB" * coloured
    return TileGrid(values.transpose(0, 2, 3, 1) if coloured else values[:, 0], min(across, len(values)), shape, note)


def _host(array: Any) -> Array:
    with np.errstate(over="ignore"):
        return np.array(to_numpy(array), np.float32)


def as_grids(arrays: Mapping[str, Any], input_shape: Sequence[int] | None, rows: int = MOST_ROWS) -> Grids:
    """Grids by path. The first weight is drawn as images if it is a matrix that reads images of `input_shape`."""
    image = (1, *input_shape) if input_shape is not None and len(input_shape) == 2 else input_shape
    first = next((array for array in arrays.values() if array.ndim > 1), None)
    fits = image is not None and len(image) == 3 and first is not None and first.shape[1:] == (math.prod(image),)
    return {path: as_grid(a, image if fits and a is first else None, rows) for path, a in arrays.items() if a.size}


def check_input_shape(shape: Any) -> None:
    """Refuse what is neither None nor the shape of a sample."""
    sizes = shape if isinstance(shape, tuple | list) else [1 if shape is None else None]
    if not all(isinstance(size, int | np.integer) and size > 0 for size in sizes):
        raise ConfigError(f"`input_shape` is the shape of one sample, such as (1, 28, 28), not {shape!r}.")


def subsample(items: Sequence[Any], most: int) -> list[Any]:
    """At most `most` evenly spaced items, including the first and the last."""
    return [items[i] for i in np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def colour_limit(*grids: TileGrid) -> float:
    """The magnitude that gets the strongest colour. Outliers are clipped, or all other cells would be pale."""
    sizes = [np.abs(grid.tiles[np.isfinite(grid.tiles)]) for grid in grids]
    limits = [
        float(np.quantile(each, 0.995) or each.max() if each.size > 400 else each.max(initial=0)) for each in sizes
    ]
    return max(limits)


def change(grid: TileGrid, start: TileGrid) -> TileGrid:
    """How far each cell has moved."""
    with np.errstate(all="ignore"):
        return grid._replace(tiles=grid.tiles - start.tiles)


def zoom_and_gap(grid: TileGrid, cell: float) -> tuple[int, int]:
    """Pixels for a cell and between two tiles. Together they fit in `cell` for each, so that no line is lost."""
    if grid.is_vector or len(grid.tiles) == 1:
        return 1, 0
    gap = 2 if cell * min(grid.tiles.shape[1:3]) >= 20 else 1
    return max(1, int(cell - gap / min(grid.tiles.shape[1:3]))), gap


def paint(grid: TileGrid, limit: float, cell: float) -> Image:
    """The grid's pixels, to be enlarged to `cell` for each cell. What is not finite is magenta."""
    from PIL import Image

    finite = np.isfinite(grid.tiles)
    signed = np.clip(np.where(finite, grid.tiles, 0).astype(np.float64) / (limit or 1), -1, 1)
    coloured = grid.tiles.ndim == 4
    middle, flawed = (127.5, PALETTE[_NOT_FINITE]) if coloured else (LEVELS, _NOT_FINITE)
    codes = np.where(finite, (signed + 1) * middle, flawed).round()
    zoom, gap = zoom_and_gap(grid, cell)
    codes = codes.astype(np.uint8).repeat(zoom, axis=1).repeat(zoom, axis=2)

    count, height, width, *channels = codes.shape
    down = -(-count // grid.across)
    cells = np.full((down * grid.across, height + gap, width + gap, *channels), 255 if coloured else _EMPTY, np.uint8)
    cells[:count] = PALETTE[_GAP] if coloured else _GAP
    cells[:count, :height, :width] = codes
    rows = cells.reshape(down, grid.across, *cells.shape[1:]).swapaxes(1, 2)
    pixels = rows.reshape(down * (height + gap), grid.across * (width + gap), *channels)
    image = Image.fromarray(pixels[: len(pixels) - gap, : pixels.shape[1] - gap])
    if not coloured:
        image.putpalette(PALETTE.tobytes())
    return image
