import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageSequence

import minigrad as mg
from minigrad import train, viz
from minigrad.train import Progress
from minigrad.viz.plots.grids import PALETTE
from tests.cli.commands import attempt, refusal, succeed
from tests.viz.models import MODELS, fit, mlp

needs_ffmpeg = pytest.mark.skipif(shutil.which("ffmpeg") is None, reason="there is no ffmpeg on the PATH")


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def frames_of(path):
    with Image.open(path) as gif:
        return [np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)]


def count(frame, colour):
    return (frame == colour).all(axis=-1).sum()


@pytest.mark.parametrize("build", MODELS)
def test_the_curve_grows_on_the_left_and_the_weights_move_on_the_right(build, rng):
    fit(*build(rng), callbacks=[viz.Film("films/new.gif", frames=3, change=True)])
    first, _, last = frames_of("films/new.gif")
    assert (last[:300, :380] != 255).sum() > (first[:300, :380] != 255).sum()
    # Nothing has moved at first, so only the key has the strongest colours.
    assert (
        count(first, PALETTE[0]) + count(first, PALETTE[30]) < 120 < count(last, PALETTE[0]) + count(last, PALETTE[30])
    )


def test_filming_does_not_change_the_training(backend):
    def weights(*callbacks):
        mg.seed(0)
        model, x, target = mlp(np.random.default_rng(0))
        fit(model, x, target, callbacks=callbacks)
        return model.state_dict()

    np.testing.assert_equal(weights(viz.Film()), weights())


def test_a_gpu_can_be_filmed(emulated, rng):
    fit(*mlp(rng), epochs=1, callbacks=[viz.Film("film.gif", frames=2)])
    assert len(frames_of("film.gif")) == 2


def test_a_long_run_keeps_few_shots_and_most_of_them_early(rng):
    film, progress = viz.Film(frames=20), Progress(mlp(rng)[0], None, 0, 1, None)
    film.on_start(progress)
    for progress.step in range(1, 100_001):
        film.on_step(progress)
    film.on_end(progress)
    steps = list(film._shots)
    assert 20 <= len(steps) <= 40 and (steps[0], steps[-1]) == (0, 100_000) and np.median(steps) < 30_000


def test_a_resumed_run_is_filmed_from_its_start(rng):
    model, x, target = mlp(rng)
    fit(model, x, target, "run", callbacks=[train.Snapshots()])
    film = viz.Film("film.gif")
    fit(model, x, target, "run", epochs=3, resume=True, callbacks=[film])
    assert list(film._shots) == [0, 4, 8, 9, 10, 11, 12] and len(frames_of("film.gif")) == 7


def test_a_run_that_diverges_is_filmed_up_to_there(rng):
    model, x, target = mlp(rng)
    x[9] = np.nan
    with pytest.raises(train.DivergenceError):
        fit(model, x, target, callbacks=[viz.Film("film.gif")])
    assert len(frames_of("film.gif")) == 3


@needs_ffmpeg
def test_an_mp4_holds_the_pictures_of_the_gif(rng):
    fit(*mlp(rng), callbacks=[film := viz.Film("film.MP4", frames=2, fps=1)])
    film.save("film.gif")
    expected = frames_of("film.gif")[-1]
    decode = ["ffmpeg", "-v", "error", "-i", "film.MP4", "-s", f"{expected.shape[1]}x{expected.shape[0]}"]
    pixels = subprocess.run([*decode, "-f", "rawvideo", "-pix_fmt", "rgb24", "-"], capture_output=True, check=True)
    frames = np.frombuffer(pixels.stdout, np.uint8).reshape(-1, *expected.shape)
    assert len(frames) == 2 + 2 and np.abs(frames[-1].astype(int) - expected).mean() < 4
    assert film._repr_html_().startswith("<img")


@pytest.fixture
def tiny_data(rng):
    np.savez("data.npz", x=rng.standard_normal((30, 6, 6)), y=np.arange(30) % 3)
    return "data.npz", "--epochs", 2, "--out", "run"


def test_the_command_line_films_into_its_new_directory(tiny_data):
    result = succeed("train", *tiny_data, "--film", "run/film.gif", "--json")
    assert "The film is in run/film.gif." in result.out and result.json["epochs"] == 2
    assert len(frames_of("run/film.gif")) == 3


def test_what_cannot_be_written_is_refused_before_training(tiny_data, tmp_path, monkeypatch):
    (tmp_path / "folder.gif").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path))
    causes = {"a.avi": ".gif or .mp4", "a.mp4": "ffmpeg", "folder.gif": "is a folder", "data.npz/a.gif": "no folder"}
    for file, cause in causes.items():
        assert cause in refusal("train", *tiny_data, "--film", file)
    assert not (tmp_path / "run").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="a shell script stands in for ffmpeg")
def test_a_failure_of_ffmpeg_costs_neither_the_model_nor_an_earlier_film(tiny_data, tmp_path, monkeypatch):
    (tmp_path / "ffmpeg").write_text("#!/bin/sh\necho no encoder >&2\nexit 1\n")
    (tmp_path / "ffmpeg").chmod(0o755)
    (tmp_path / "film.mp4").write_text("earlier")
    monkeypatch.setenv("PATH", str(tmp_path))
    result = attempt("train", *tiny_data, "--film", "film.mp4")
    assert result.status == 2 and "no encoder" in result.err
    assert (tmp_path / "run/model.h5").exists() and (tmp_path / "film.mp4").read_text() == "earlier"


def test_bad_settings(rng):
    for settings in {"frames": 1}, {"frames": 10**6}, {"fps": 0}, {"input_shape": 8}:
        with pytest.raises(mg.MinigradError, match=next(iter(settings))):
            viz.Film(**settings)
    with pytest.raises(mg.MinigradError, match="Nothing has been filmed"):
        viz.Film().save("film.gif")
    with pytest.raises(mg.MinigradError, match="matches no parameter"):
        fit(*mlp(rng), callbacks=[viz.Film(only="head")])
