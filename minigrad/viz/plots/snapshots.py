"""Reading a run's snapshots and checkpoints as grids."""

from collections.abc import Callable, Mapping
from pathlib import Path

from minigrad.backend.arrays import Array
from minigrad.errors import MinigradError
from minigrad.records import files
from minigrad.viz.plots.grids import Grids, subsample


def read_snapshots(
    paths: Mapping[int, Path], most: int, lay_out: Callable[[dict[str, Array]], Grids]
) -> tuple[dict[int, Grids], list[Path]]:
    """The grids of at most `most` files by step, and the files that were damaged or of another model."""
    found: dict[int, Grids] = {}
    for step in (steps := subsample(sorted(paths), most)):
        try:
            arrays = files.section(files.read(paths[step]), "model")
            floats = {path: a for path, a in arrays.items() if getattr(a, "size", 0) and a.dtype.kind == "f"}
            found[step] = lay_out(floats)
        except MinigradError:  # damaged, or deleted this moment by a run that is under way
            continue
    newest = shapes(next(reversed(found.values()), {}))
    found = {step: grids for step, grids in found.items() if shapes(grids) == newest}
    return found, [paths[step] for step in steps if step not in found]


def shapes(grids: Grids) -> dict[str, tuple[int, ...]]:
    """What two sets of grids must share to be shown in the same places."""
    return {path: grid.tiles.shape for path, grid in grids.items()}
