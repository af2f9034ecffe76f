"""Frames to a file: GIF through Pillow, which comes with matplotlib, and MP4 through ffmpeg."""

from __future__ import annotations

import io
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from minigrad.backend.arrays import Array
from minigrad.errors import ConfigError, FileError
from minigrad.records.atomic import PathLike, as_path, write_atomic
from minigrad.viz.plots.canvas import require_matplotlib
from minigrad.viz.plots.grids import PALETTE, subsample

if TYPE_CHECKING:
    from PIL.Image import Image

HOLD = 2.0  # seconds for which the last frame stays
GIF_COLOURS = 64  # beside those of the grids, which are kept exactly


def check_film_file(file: PathLike) -> Path:
    """Check before the training that the film can be written. Folders that are missing will be made."""
    path = as_path(file)
    require_matplotlib("A film")
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise ConfigError(f"The name of a film ends in .gif or .mp4, and {file} does not.")
    if path.suffix.lower() == ".mp4" and shutil.which("ffmpeg") is None:
        raise ConfigError("An MP4 film needs the program ffmpeg on the PATH. Install it, or name a .gif file.")
    if path.is_dir():
        raise FileError(f"Cannot write {file}: it is a folder.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise FileError(f"Cannot write {file}: {folder} is no folder that can be written to.")
    return path


def write_film(path: Path, frames: list[Image], fps: float) -> None:
    """In the format that the name says. A failure leaves an earlier file whole."""
    data = as_gif(frames, fps) if path.suffix.lower() == ".gif" else _as_mp4(frames, fps)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror}.") from error
    write_atomic(path, data)


def as_gif(frames: list[Image], fps: float) -> bytes:
    """All frames share one palette, so nothing flickers, and each holds only what changed."""
    from PIL import Image

    sample = Image.fromarray(np.concatenate([np.asarray(frame) for frame in subsample(frames, 3)]))
    palette = sample.quantize(GIF_COLOURS, Image.Quantize.MAXCOVERAGE)
    colours = np.concatenate([PALETTE, np.reshape(palette.getpalette() or [], (-1, 3))[:GIF_COLOURS]]).astype(np.int32)
    first, *rest = _in_palette(frames, colours)
    durations = [1000 / fps] * len(rest) + [1000 * HOLD]
    first.save(file := io.BytesIO(), "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
    return file.getvalue()


def _in_palette(frames: list[Image], colours: Array) -> Iterator[Image]:
    """Each pixel's nearest colour. Pillow's own search is coarse enough to turn white grey."""
    from PIL import Image

    unknown = 255
    nearest = np.full(1 << 24, unknown, np.uint8)  # by a colour's three bytes
    for frame in frames:
        keys = np.frombuffer(frame.tobytes("raw", "RGBX"), "<u4") & 0xFFFFFF
        new = np.unique(keys[nearest[keys] == unknown]).astype(np.int32)
        channels = new[:, None] >> np.array([0, 8, 16]) & 0xFF
        nearest[new] = np.square(channels[:, None] - colours).sum(axis=2).argmin(axis=1)
        image = Image.frombytes("P", frame.size, nearest[keys].tobytes())
        image.putpalette(colours.astype(np.uint8).tobytes())
        yield image


def _as_mp4(frames: list[Image], fps: float) -> bytes:
    pixels = b"".join(frame.tobytes() for frame in frames)
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "{}x{}".format(*frames[0].size), "-r", str(fps), "-i", "-"]
    # Players want yuv420p, which halves the resolution of colour. Doubling the size first keeps each cell's own.
    filters = f"scale=2*iw:2*ih:flags=neighbor,tpad=stop_mode=clone:stop_duration={HOLD}"
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "film.mp4")
        output = ["-vf", filters, "-pix_fmt", "yuv420p", "-movflags", "+faststart", str(target)]
        done = subprocess.run(["ffmpeg", "-v", "error", *source, *output], input=pixels, capture_output=True)
        if done.returncode or not target.exists():
            said = " ".join(done.stderr.decode(errors="replace").split())[-300:]
            raise FileError(f"ffmpeg could not write the film: {said or f'exit status {done.returncode}'}")
        return target.read_bytes()
