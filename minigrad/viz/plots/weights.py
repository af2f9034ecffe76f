"""`viz.parameters`: all of a model's parameters, or their gradients, in one picture."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from minigrad.core.module import Module, members, walk
from minigrad.core.patterns import matching
from minigrad.core.trees import flatten
from minigrad.errors import ConfigError, InputTypeError
from minigrad.viz.plots.canvas import new_figure, require_matplotlib
from minigrad.viz.plots.grids import as_grids, check_input_shape, colour_limit
from minigrad.viz.plots.panels import Panel, add_key, arrange, caption, title_width

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WIDTH, MARGIN = 10.2, 0.2  # inches
MOST_GRIDS = 64


def parameters(
    model: Module | Mapping[str, Any],
    only: str | Sequence[str] | None = None,
    *,
    input_shape: Sequence[int] | None = None,
) -> Figure:
    """Each parameter as a grid of cells, blue where negative and orange where positive, with values where they fit.

    Args:
        model: A module, or arrays by name: a `state_dict`, or the `grads` of a step.
        only: Patterns of the paths to draw, such as "blocks.0" or "*.weight". At most 64 are drawn.
        input_shape: That of one image, (C, H, W) or (H, W). The rows of a first Linear layer then become images,
            as a convolution's filters always do.
    """
    require_matplotlib()
    check_input_shape(input_shape)
    arrays, kinds = named_arrays(model), layer_kinds(model)
    paths = matching(arrays, only)
    grids = as_grids({path: arrays[path] for path in paths[:MOST_GRIDS]}, input_shape)
    limits = {path: colour_limit(grid) for path, grid in grids.items()}
    captions = {path: caption(grid, kinds.get(path, ""), limits[path]) for path, grid in grids.items()}
    most = (4.9, 3.2) if len(grids) <= 12 else (3.15, 2.1)
    places, height = arrange(grids, captions, WIDTH, most, tallest=7.0 if len(grids) <= 12 else 0.0)

    rest = f" {len(paths) - MOST_GRIDS} more are left out: choose with `only`." * (len(paths) > MOST_GRIDS)
    right = max(place.left + max(place.width, title_width(path, captions[path])) for path, place in places.items())
    with new_figure(max(right, 8.0 if rest else 5.2) + 2 * MARGIN, height + 3.5 * MARGIN, constrained=False) as figure:
        for path, place in places.items():
            moved = place._replace(left=place.left + MARGIN, top=place.top + MARGIN)
            Panel(figure, moved, path, captions[path], grids[path], limits[path])
        add_key(figure, MARGIN, height + 1.8 * MARGIN, f"Each grid has its own scale, given after ±.{rest}")
    return figure


def named_arrays(model: Any) -> dict[str, Any]:
    """A module's parameters, or the arrays of a tree, by path."""
    if isinstance(model, Module):
        arrays = {path: parameter.data for path, parameter in model.parameters().items()}
    elif isinstance(model, Mapping):
        arrays = flatten(model)
    else:
        raise InputTypeError(f"Expected a module or a dict of arrays, but got a {type(model).__name__}.")
    for path, array in arrays.items():
        if not hasattr(array, "dtype") or array.dtype.kind not in "biuf":
            raise InputTypeError(f"Only arrays of real numbers can be drawn, and {path!r} is not one.")
    if not any(array.size for array in arrays.values()):
        raise ConfigError(f"This {type(model).__name__} has no parameters to draw.")
    return {path: array for path, array in arrays.items() if array.size}


def layer_kinds(model: Any) -> dict[str, str]:
    """For each parameter's path, the class of the layer that holds it, whatever wrappers are around that."""
    if not isinstance(model, Module):
        return {}
    modules = [member for _, member in walk(model) if isinstance(member, Module)]
    holders = {id(member): module for module in reversed(modules) for member in members(module).values()}
    return {path: type(holders[id(parameter)]).__name__ for path, parameter in model.parameters().items()}
