"""The part of a report in which a slider moves through the snapshots of the weights."""

from minigrad.backend.arrays import Array
from minigrad.train.run.reader import Run
from minigrad.viz.plots.grids import LEVELS, PALETTE, Grids, TileGrid, as_grids, change, colour_limit, paint, subsample
from minigrad.viz.plots.panels import caption
from minigrad.viz.plots.snapshots import read_snapshots
from minigrad.viz.reports.markup import Html, png, tag

MOST_SNAPSHOTS = 16
MOST_MATRICES = 16
MOST_VECTORS = 16
WIDTH, HEIGHT = 480, 320  # the most for one grid, in pixels

_STATISTICS = ("running_mean", "running_var")


def weights_section(run: Run) -> list[Html]:
    """The slider, over both snapshots and checkpoints. Without JavaScript, the last one is shown."""
    inputs = (run.mistakes or {}).get("input")
    counts = []

    def lay_out(arrays: dict[str, Array]) -> Grids:
        paths = [path for path in arrays if not path.endswith(_STATISTICS)]
        counts.append(len(paths))
        matrices = subsample([path for path in paths if arrays[path].ndim > 1], MOST_MATRICES)
        vectors = [path for path in paths if arrays[path].ndim < 2]
        chosen = {*matrices, *(vectors if len(vectors) <= MOST_VECTORS or not matrices else [])}
        shown = [path for path in paths if path in chosen][: MOST_MATRICES + MOST_VECTORS]
        return as_grids({path: arrays[path] for path in shown}, None if inputs is None else inputs.shape[1:])

    shots, unread = read_snapshots(run.checkpoints | run.snapshots, MOST_SNAPSHOTS, lay_out)
    notes = [f"Left out, as they could not be read: {', '.join(path.name for path in unread)}."] * bool(unread)
    if not any(shots.values()):
        return [tag("p", " ".join(["No weights have been saved.", *notes]), class_="missing")]
    steps, paths = list(shots), list(shots[max(shots)])
    notes += [f"These are {len(paths)} of {counts[-1]} arrays."] * (len(paths) < counts[-1])
    notes += ["Only checkpoints were kept. For more steps, pass train.Snapshots() to fit."] * (not run.snapshots)

    layers: dict[str, list[Html]] = {}
    for path in paths:
        layers.setdefault(path.rpartition(".")[0], []).append(_grid(path, [grids[path] for grids in shots.values()]))
    shades = ",".join("#{:02x}{:02x}{:02x}".format(*shade) for shade in PALETTE[: 2 * LEVELS + 1 : 3])
    key = tag("span", "− ", tag("span", class_="key", style=f"background:linear-gradient(90deg,{shades})"), " +")
    last = len(steps) - 1
    controls = [
        tag("button", "Play", type="button"),
        tag("input", type="range", min=0, max=last, value=last, aria_label="Snapshot", autocomplete="off"),
        tag("output", f"step {steps[-1]:,}", data_steps=" ".join(f"{step:,}" for step in steps)),
        tag("label", tag("input", type="checkbox", autocomplete="off"), f" change since step {steps[0]:,}"),
    ]
    bar = tag("div", controls if last else f"step {steps[0]:,}", key, class_="controls")
    grids = tag("div", (tag("div", layer) for layer in layers.values()), class_="grids")
    return [tag("div", bar, grids, class_="weights"), *(tag("p", note, class_="note") for note in notes)]


def _grid(path: str, grids: list[TileGrid]) -> Html:
    """One parameter's images. All steps share one colour scale, so that growth is visible."""
    views = {"weights": grids, "change": [change(grid, grids[0]) for grid in grids]}
    limits = {name: colour_limit(*view) for name, view in views.items()}
    captions = {name: caption(grids[0], limit=limit) for name, limit in limits.items()}
    rows, columns = grids[0].rows, grids[0].columns
    cell = min(WIDTH / columns, HEIGHT / rows, 18)
    images = {name: [png(paint(grid, limits[name], cell)) for grid in view] for name, view in views.items()}
    # A grid of few rows or columns is stretched, or it would be a mere line.
    size = {
        "width": round(max(cell, 12 * (columns <= 8)) * columns),
        "height": round(max(cell, 10 * (rows <= 8)) * rows),
    }
    return tag(
        "figure",
        tag("figcaption", tag("b", path), " ", tag("span", captions["weights"], **_data(captions))),
        tag("img", src=images["weights"][-1], alt=path, **size, **_data({n: " ".join(i) for n, i in images.items()})),
    )


def _data(values: dict[str, str]) -> dict[str, str]:
    return {f"data_{name}": value for name, value in values.items()}
