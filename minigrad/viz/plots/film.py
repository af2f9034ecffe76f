"""`viz.Film`: training as a film, with the loss curve on the left and the weights on the right."""

from __future__ import annotations

import base64
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from minigrad.core.arguments import real_number, whole_number
from minigrad.core.patterns import matching
from minigrad.errors import StateError
from minigrad.records.atomic import PathLike
from minigrad.train.callbacks import Callback, Progress
from minigrad.train.run.reader import read_run
from minigrad.viz.plots import movies
from minigrad.viz.plots.canvas import (
    FAINT,
    colour,
    escape_label,
    finish_chart,
    new_figure,
    offscreen,
    require_matplotlib,
)
from minigrad.viz.plots.grids import MOST_COLUMNS, Grids, as_grids, change, check_input_shape, colour_limit, subsample
from minigrad.viz.plots.logs import History, metric_names, plottable, series
from minigrad.viz.plots.panels import Box, Panel, add_axes, add_key, arrange, caption
from minigrad.viz.plots.snapshots import read_snapshots, shapes
from minigrad.viz.plots.weights import layer_kinds, named_arrays
from minigrad.viz.text import number

if TYPE_CHECKING:
    from PIL.Image import Image

WIDTH, HEIGHT = 9.0, 3.6  # inches; the height grows where many grids need it
CURVE = Box(0.65, 0.5, 3.0, 2.6)
GRIDS_LEFT, GRIDS_TOP, GRIDS_WIDTH = 4.0, 0.15, 4.8
DEFAULT_GRIDS, MOST_GRIDS = 3, 8
ROWS, FEWEST_ROWS = 60, 20  # of cells: for all grids together, and for each


class Film(Callback):
    """A callback of `fit` that films the training: the loss curve beside the weights.

        learner.fit(batches, valid, epochs=5, callbacks=[viz.Film("training.gif")])

    Frames are densest at the start, where most happens. A resumed run's film takes its beginning from the snapshots.

    Args:
        file: A .gif, or an .mp4 if ffmpeg is installed, written when the run ends. Without one, call `save`.
        only: Patterns of the paths to draw, as for `parameters`; at most 8. By default three: the first, middle
            and last weight.
        input_shape: That of one image. The rows of a first Linear layer then become images.
        change: Draw how far each weight has moved, so that its random start does not hide what it has learned.
        frames: How many at most, up to 1,000.
        fps: Frames a second.
    """

    def __init__(
        self,
        file: PathLike | None = None,
        only: str | Sequence[str] | None = None,
        *,
        input_shape: Sequence[int] | None = None,
        change: bool = False,
        frames: int = 48,
        fps: float = 10,
    ) -> None:
        require_matplotlib("A film")
        check_input_shape(input_shape)
        self.file = None if file is None else movies.check_film_file(file)
        self.only, self.input_shape, self.change = only, input_shape, bool(change)
        self.frames = whole_number(self, "frames", frames, least=2, most=1000)
        self.fps = real_number(self, "fps", fps, 1, 50)
        self._shots: dict[int, Grids] = {}  # by step
        self._records: dict[str, list[dict[str, Any]]] = {}  # by kind

    def on_start(self, progress: Progress) -> None:
        arrays = named_arrays(progress.model)
        weights = [path for path, array in arrays.items() if array.ndim > 1] or list(arrays)
        if self.only is not None:
            self._paths = matching(list(arrays), self.only)[:MOST_GRIDS]
        else:  # a tiny model is shown whole
            tiny = len(arrays) <= 6 and sum(array.size for array in arrays.values()) <= 100
            self._paths = list(arrays) if tiny else subsample(weights, DEFAULT_GRIDS)
        self._kinds = layer_kinds(progress.model)
        self._records = {"step": [], "epoch": []}
        self._shots, self._spacing, self._due = {}, 1 / 64, 0.0
        if progress.rank == 0:
            if progress.step and progress.directory is not None:
                self._load_from_snapshots(progress)
            self._capture(progress)

    def on_step(self, progress: Progress) -> None:
        if progress.rank == 0 and math.sqrt(progress.step) >= self._due:
            self._capture(progress)

    def on_record(self, progress: Progress, record: dict[str, Any]) -> None:
        self._records.get(record["kind"], []).append(record)

    def on_end(self, progress: Progress) -> None:
        if progress.rank == 0 and progress.status != "failed":
            self._capture(progress)
            if self.file is not None:
                self.save(self.file)

    def save(self, file: PathLike) -> None:
        """Write what was filmed as a .gif or an .mp4."""
        movies.write_film(movies.check_film_file(file), self._draw(), self.fps)

    def _repr_html_(self) -> str | None:
        if not self._shots:
            return None
        gif = base64.b64encode(movies.as_gif(self._draw(), self.fps)).decode()
        return f'<img alt="A film of the training" src="data:image/gif;base64,{gif}">'

    def _load_from_snapshots(self, progress: Progress) -> None:
        assert progress.directory is not None
        run = read_run(progress.directory)
        self._records = {"step": run.steps, "epoch": run.epochs}
        now = shapes(self._lay_out(named_arrays(progress.model)))
        earlier = read_snapshots(run.snapshots, self.frames, self._lay_out)[0]
        self._shots = {step: grids for step, grids in earlier.items() if shapes(grids) == now}

    def _lay_out(self, arrays: Mapping[str, Any]) -> Grids:
        rows = _rows_each(len(self._paths))
        return as_grids({path: arrays[path] for path in self._paths if path in arrays}, self.input_shape, rows)

    def _capture(self, progress: Progress) -> None:
        """Capture a frame. Frames are evenly spaced in √step, and the spacing doubles whenever there are too many."""
        self._shots[progress.step] = self._lay_out(named_arrays(progress.model))
        while len(self._shots) > 2 * self.frames:
            self._spacing *= 2
            firsts = {math.sqrt(step) // self._spacing: step for step in reversed(self._shots)}
            self._shots = {step: self._shots[step] for step in sorted({*firsts.values(), progress.step})}
        self._due = (math.sqrt(progress.step) // self._spacing + 1) * self._spacing

    def _draw(self) -> list[Image]:
        if not self._shots:
            raise StateError("Nothing has been filmed yet. Pass the film to `fit`: callbacks=[film].")
        shots = {step: self._shots[step] for step in subsample(list(self._shots), self.frames)}
        if self.change:
            start = next(iter(shots.values()))
            shots = {step: {path: change(grids[path], start[path]) for path in start} for step, grids in shots.items()}
        remark = f"change since step {min(shots):,}" if self.change else "weights"
        return _frames(shots, self._kinds, History("", self._records["epoch"], self._records["step"]), remark)


def _rows_each(grids: int) -> int:
    return max(FEWEST_ROWS, ROWS // grids)


def _frames(shots: dict[int, Grids], kinds: dict[str, str], log: History, remark: str) -> list[Image]:
    """The background is drawn once, and each frame redraws only the artists that change."""
    from PIL import Image

    last = shots[max(shots)]
    limits = {path: colour_limit(*(grids[path] for grids in shots.values())) for path in last}
    captions = {path: caption(grid, kinds[path], limits[path]) for path, grid in last.items()}
    most = (GRIDS_WIDTH, 1.25 * _rows_each(len(last)) * GRIDS_WIDTH / MOST_COLUMNS)
    places, height = arrange(last, captions, GRIDS_WIDTH, most, tallest=2.6)
    height = max(HEIGHT, math.ceil(height * 10 + 5) / 10)

    with offscreen(), new_figure(WIDTH, height, constrained=False) as figure:
        panels = {}
        for path, place in places.items():
            moved = place._replace(left=place.left + GRIDS_LEFT, top=place.top + GRIDS_TOP)
            panels[path] = Panel(figure, moved, path, captions[path], last[path], limits[path])
        add_key(figure, GRIDS_LEFT, height - 0.28, remark)
        axes = add_axes(figure, CURVE._replace(height=height - 1.4))
        curves = [series(log.steps, "loss"), series(log.epochs, "valid_loss")]
        lines = [
            *axes.plot(*curves[0], color=colour(0), lw=0.8, alpha=0.75, label="training"),
            *axes.plot(*curves[1], color=colour(1), marker="o", markersize=2.5, label="validation"),
        ]
        axes.set_xlim(0, max(*shots, 1) * 1.02)
        finish_chart(axes, "loss", "step", [values for _, values in curves])
        above = {"loc": "lower right", "bbox_to_anchor": (1.03, 0.99), "ncols": 2, "columnspacing": 1, "fontsize": 8}
        axes.legend(handles=lines[: 1 + bool(curves[1][0].size)], **above)
        status = figure.text(0.15 / WIDTH, 0.18 / height, "", color=FAINT)

        moving = [*lines, status, *(artist for panel in panels.values() for artist in panel.artists)]
        for artist in moving:
            artist.set_visible(False)
        canvas: Any = figure.canvas
        canvas.draw()
        background, frames = canvas.copy_from_bbox(figure.bbox), []
        for step, grids in shots.items():
            for line, (steps, values) in zip(lines, curves, strict=True):
                line.set_data(steps[steps <= step], values[steps <= step])
            for path, panel in panels.items():
                panel.show(grids[path])
            status.set_text(_status(log, step))
            canvas.restore_region(background)
            for artist in moving:
                artist.set_visible(True)
                figure.draw_artist(artist)
            frames.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    return frames


def _status(log: History, step: int) -> str:
    """The step, and the last epoch's value of the first metric."""
    name, done = [*metric_names([log])[1:], "loss"][0], [epoch for epoch in log.epochs if epoch["step"] <= step]
    for key, label in [(f"valid_{name}", f"validation {name}"), (name, name)]:
        if done and key in done[-1]:
            return f"step {step:,} · {escape_label(label, 30)} {number(plottable(done[-1][key]))}"
    return f"step {step:,}"
