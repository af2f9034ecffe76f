"""Building HTML. Everything that is not already `Html` is escaped."""

from __future__ import annotations

import base64
import io
import re
import warnings
from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING, Any

from minigrad.viz.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from PIL.Image import Image

_VOID = {"img", "input", "meta"}


class Html(str):
    """Markup that this package made."""


def tag(name: str, /, *children: Any, **attributes: Any) -> Html:
    """An element. `class_` and `data_x` are `class` and `data-x`. Children are flattened, and None is skipped."""
    pairs = ((key.rstrip("_").replace("_", "-"), value) for key, value in attributes.items() if value is not None)
    opening = name + "".join(f' {key}="{escape(printable(value))}"' for key, value in pairs)
    return Html(f"<{opening}>" if name in _VOID else f"<{opening}>{_joined(children)}</{name}>")


def _joined(child: Any) -> str:
    if isinstance(child, Html):
        return child
    if isinstance(child, Iterable) and not isinstance(child, str):
        return "".join(map(_joined, child))
    return "" if child is None else escape("\n".join(map(printable, str(child).split("\n"))))


def table(headings: Iterable[Any], rows: Iterable[Iterable[Any]]) -> Html:
    """A table that scrolls sideways where the window is too narrow for it."""
    head = tag("thead", tag("tr", (tag("th", heading) for heading in headings)))
    body = tag("tbody", (tag("tr", (tag("td", cell) for cell in row)) for row in rows))
    return tag("div", tag("table", head, body), class_="scrolls")


def svg(figure: Figure, description: str) -> Html:
    """A figure whose labels are still text, which the browser draws in any script and can search."""
    from matplotlib import rc_context

    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "minigrad"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing|Matplotlib currently does not support")
        figure.savefig(
            file := io.StringIO(), format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    source = file.getvalue()
    source = re.sub(r'<g id="\w+_\d+"', "<g", source[source.index("<svg") :])  # each figure counts its ids from 1
    return tag("figure", Html(source), aria_label=description, class_="scrolls")


def png(image: Image) -> str:
    """An image as the `src` of an `img`."""
    image.save(file := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
