"""`viz.confusion`: which classes are taken for which."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from minigrad.backend.arrays import Array, to_numpy
from minigrad.errors import ConfigError, ShapeError
from minigrad.viz.plots.canvas import INK, escape_label, new_figure
from minigrad.viz.text import scaled

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_CLASSES = 30  # more labels could not be read


def confusion(counts: Any, classes: Sequence[Any] | None = None) -> Figure:
    """A confusion matrix: row i, column j counts the samples of class i that were taken for class j.

    `counts` is that array, or the `metrics.ConfusionMatrix` that gathered it, and `classes` are the names. Colour
    shows each cell's share of its row. Of more than 30 classes, the 30 with the most mistakes are drawn.
    """
    matrix = _checked(counts.compute() if hasattr(counts, "compute") else counts)
    names = list(range(len(matrix)) if classes is None else classes)
    if len(names) != len(matrix):
        raise ConfigError(f"The confusion matrix has {len(matrix)} classes, but there are {len(names)} names.")
    totals, hits = matrix.sum(axis=1), matrix.diagonal()
    title = f"{hits.sum() / totals.sum():.1%} of {totals.sum():,.0f} right" if totals.any() else "No samples"
    kept = np.sort(np.argsort(2 * hits - totals - matrix.sum(axis=0), kind="stable")[:MOST_CLASSES])
    if len(kept) < len(matrix):
        title += f"; the {len(kept)} most confused of {len(matrix):,} classes"
    cells = matrix[np.ix_(kept, kept)]
    shares = cells / np.where(totals > 0, totals, 1)[kept, None]
    labels = [escape_label(names[i], 24) for i in kept]
    longest = max(map(len, labels))

    side = max(2.2, len(kept) * (0.4 if len(kept) <= 16 else 0.3))
    with new_figure(side + 1.5 + 0.075 * longest, side + 0.9 + 0.05 * longest) as figure:
        from matplotlib import colors, ticker

        axes = figure.add_subplot()
        # The root lets rare mistakes show beside a strong diagonal.
        image = axes.imshow(np.where(cells > 0, shares, np.nan), "Blues", colors.PowerNorm(0.5, 0, 1))
        image.set_interpolation("none")
        slanted: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if longest > 3 else {}
        axes.set_xticks(range(len(kept)), labels, **slanted)
        axes.set_yticks(range(len(kept)), labels)
        axes.tick_params(length=0, labelcolor=INK)
        axes.spines[:].set_visible(True)
        axes.set(title=title, xlabel="predicted", ylabel="true")
        for row, column in np.argwhere(cells):
            count, size = cells[row, column], 8 if len(kept) <= 16 else 6.5
            text = f"{count:.0f}" if count == int(count) and count < 10_000 else scaled(count).replace(" ", "")
            shade = "white" if shares[row, column] > 0.36 else INK
            axes.text(column, row, text, ha="center", va="center_baseline", fontsize=size, color=shade, in_layout=False)
        bar = axes.inset_axes((1 + 0.12 / side, 0, 0.12 / side, 1))
        shown: dict[str, Any] = {"format": ticker.PercentFormatter(1, 0), "ticks": [0, 0.05, 0.25, 0.5, 1]}
        figure.colorbar(image, bar, label="share of the true class", **shown)
    return figure


def _checked(counts: Any) -> Array:
    try:
        matrix = to_numpy(counts).astype(np.float64)
    except (TypeError, ValueError):
        raise ShapeError(f"A confusion matrix is a square array of counts, not this {type(counts).__name__}.") from None
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise ShapeError(
            f"A confusion matrix is square, but this has shape {matrix.shape}. Use metrics.ConfusionMatrix."
        )
    if not (np.isfinite(matrix) & (matrix >= 0)).all():
        raise ConfigError("A confusion matrix holds counts, but this has numbers that are negative or not finite.")
    return matrix
