"""The lines of a table of layers: which visits each line covers, and its label."""

from collections.abc import Iterator
from typing import NamedTuple

from minigrad.errors import ConfigError
from minigrad.viz.layers.costs import flops
from minigrad.viz.layers.recording import Visit
from minigrad.viz.text import shape_of


class Line(NamedTuple):
    visits: list[Visit]  # repeated calls of one module with the same shapes share a line
    depth: int
    opened: bool  # whether its children have lines of their own

    def inside(self) -> list[Visit]:
        """Its visits, and all that they enclose."""
        return [inner for visit in self.visits for inner in visit.descend()]

    def flops(self) -> int | None:
        """Children included. None if there are layers that cannot be counted, and no others with products."""
        counts = list(map(flops, self.inside()))
        return sum(filter(None, counts)) or (None if None in counts else 0)


def outline(root: Visit, depth: int | None) -> list[Line]:
    """The model's line, and then those of its layers down to `depth`."""
    if depth is not None and (type(depth) is not int or depth < 0):
        raise ConfigError(f"`depth` is how many levels of layers to show: a whole number or None, not {depth!r}.")
    return list(_lines([root], 0, depth))


def _lines(visits: list[Visit], depth: int, most: int | None) -> Iterator[Line]:
    alike: dict[object, list[Visit]] = {}
    for child in (child for visit in visits for child in visit.children if depth != most):
        alike.setdefault((id(child.modules[0]), repr(shape_of((child.x, child.y)))), []).append(child)
    yield Line(visits, depth, bool(alike))
    for children in alike.values():
        yield from _lines(children, depth + 1, most)


def label(path: str, depth: int, calls: int = 1) -> str:
    """A layer's path, indented under its parent's. The model itself has none."""
    return "  " * max(depth - 1, 0) + (path or ("(inside)" if depth else "(model)")) + (f" ×{calls}" * (calls > 1))


def missing_flops_note(root: Visit) -> list[str]:
    """A note on the layers whose FLOPs are missing from the total, if there are any."""
    kinds = dict.fromkeys(type(visit.module).__name__ for visit in root.descend() if flops(visit) is None)
    return [f"The FLOPs leave out {', '.join(kinds)}. A layer can give its own with `flops(self, x, y)`."] * bool(kinds)
