"""The roofline: code runs no faster than the machine computes, nor than its memory delivers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from minigrad.viz.plots.canvas import DASHES, FAINT, INK, colour, escape_label, label_powers, new_figure
from minigrad.viz.text import scaled

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def roofline(
    lines: Mapping[str, Sequence[tuple[str, float, float]]], roofs: Mapping[str, Mapping[str, float]]
) -> Figure:
    """A point is its size, FLOPs a byte and FLOPs a second. A roof has a device's `flops` and `bytes` a second."""
    ridges = [roof["flops"] / roof["bytes"] for roof in roofs.values()]
    across = ridges + [point[1] for points in lines.values() for point in points]
    x = np.sort([min(across) / 3, *ridges, 5 * max(across)])
    with new_figure(8.4, 4.4) as figure:
        axes = figure.add_subplot(xscale="log", yscale="log", xlim=(x[0], x[-1]))
        for dash, (device, roof) in zip(DASHES, roofs.items(), strict=False):
            label = f"{device}: {scaled(roof['bytes'], 'B/s')}, {scaled(roof['flops'], 'FLOP/s')}"
            axes.plot(x, np.minimum(roof["flops"], x * roof["bytes"]) / 1e9, color=INK, ls=dash, label=label)
        for i, (name, points) in enumerate(lines.items()):
            _, intensities, rates = zip(*points, strict=True)
            marker, label = "os^D"[i % 4], escape_label(name)
            axes.plot(intensities, np.array(rates) / 1e9, color=colour(i), marker=marker, lw=0.8, label=label)
            beside: dict[str, Any] = {"ha": "left" if i % 2 else "right", "va": "center", "fontsize": 7}
            for size, intensity, rate in points:
                place, offset = (intensity, rate / 1e9), (6 if i % 2 else -6, 0)
                axes.annotate(escape_label(size), place, offset, textcoords="offset points", color=colour(i), **beside)
        axes.set(title="Roofline", xlabel="FLOPs a byte", ylabel="GFLOP/s")
        axes.grid(True)
        label_powers(axes.xaxis)
        label_powers(axes.yaxis)
        figure.legend(loc="outside right upper", labelcolor=FAINT)
    return figure
