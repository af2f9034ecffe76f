"""The style of all figures, and how they reach the screen."""

from __future__ import annotations

import functools
import io
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from minigrad.errors import import_extra
from minigrad.viz.text import number, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

DPI = 100
INK, FAINT, RULE = "#1f2933", "#5f6b76", "#e1e5e9"
# Seven of Okabe and Ito's colours and five of Paul Tol's: both sets are made for colour-blind readers.
COLOURS: tuple[str, ...] = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
COLOURS += ("#882255", "#999933", "#332288", "#44aa99", "#aa4499")
DASHES = ("-", "--", ":", "-.")

MOST_OPEN = 16  # pyplot never frees a figure by itself, and a loop may save thousands

_OPEN: list[Figure] = []
_OFFSCREEN = ContextVar("offscreen", default=False)
_STYLE = {
    "font.size": 9,
    "text.color": INK,
    "axes.edgecolor": FAINT,
    "axes.labelcolor": FAINT,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "xtick.color": FAINT,
    "ytick.color": FAINT,
    "grid.color": RULE,
    "legend.frameon": False,
    "lines.linewidth": 1.6,
}


def require_matplotlib(purpose: str = "Drawing") -> None:
    """Say what to install, if it is missing."""
    import_extra("matplotlib", "viz", purpose)


@contextmanager
def new_figure(width: float, height: float, constrained: bool = True) -> Iterator[Figure]:
    """A new figure, sized in inches. The block draws in minigrad's style, whatever the user's settings are.

    `plt.show()` shows it, unless it is made `offscreen`, or in another thread, where no window may open.
    """
    require_matplotlib()
    from matplotlib import style
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    layout = "constrained" if constrained else "none"
    settings: dict[str, Any] = {"figsize": (width, height), "dpi": DPI, "layout": layout, "facecolor": "white"}
    if _OFFSCREEN.get() or threading.current_thread() is not threading.main_thread():
        figure = FigureCanvasAgg(_figure_class()(**settings)).figure
    else:
        from matplotlib import pyplot

        if len(_OPEN) == MOST_OPEN:
            pyplot.close(_OPEN.pop(0))
        # Outside the style's block, whose end would undo what a notebook sets up for its first figure.
        figure = pyplot.figure(FigureClass=_figure_class(), **settings)
        _OPEN.append(figure)
    with style.context(["default", _STYLE]):
        yield figure


@contextmanager
def offscreen() -> Iterator[None]:
    """Figures that are made in this block are parts of a file, and pyplot does not learn of them."""
    token = _OFFSCREEN.set(True)
    try:
        yield
    finally:
        _OFFSCREEN.reset(token)


@functools.cache
def _figure_class() -> type[Figure]:
    from matplotlib.figure import Figure

    class Picture(Figure):
        def _repr_png_(self) -> bytes:
            self.savefig(file := io.BytesIO(), format="png")
            return file.getvalue()

        def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
            """Jupyter asks this of a cell's value. It also shows all open figures, so close this one to see it once."""
            from matplotlib import pyplot

            pyplot.close(self)
            return {}

    return Picture


def escape_label(text: object, most: int = 40) -> str:
    """A user's text for a label. Matplotlib would read `$...$` as a formula, and drop `_name` from a legend."""
    text = shortened(text, most).replace("$", r"\$")
    return " " * text.startswith("_") + text


def colour(index: int) -> str:
    """The colour of the `index`th curve or run."""
    return COLOURS[index % len(COLOURS)]


def finish_chart(axes: Axes, title: str, x_label: str, log_if_wide: Sequence[Any] = ()) -> None:
    """Title, grid and ticks. The y axis is logarithmic if the values given are positive and span a factor of 30."""
    from matplotlib import ticker

    axes.set_title(escape_label(title))
    axes.set_xlabel(x_label)
    axes.grid(True)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))
    values = np.concatenate([np.empty(0), *map(np.ravel, log_if_wide)])
    values = values[np.isfinite(values) & (values != 0)]
    if values.size and 0 < 30 * values.min() < values.max():
        axes.set_yscale("log", nonpositive="mask")
        label_powers(axes.yaxis)
        if values.max() < 1000 * values.min():  # the powers of ten alone might be a single tick
            axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 3)))


def label_powers(axis: Any) -> None:
    """Plain numbers on a logarithmic axis."""
    from matplotlib import ticker

    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: number(value)))
    axis.set_minor_locator(ticker.NullLocator())
