import gc
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from minigrad.cli.datasets import problem, sources
from minigrad.cli.run_directory import load_run
from minigrad.data import array_encoding
from minigrad.data import sources as readers
from tests.cli.commands import refusal, succeed

pytestmark = pytest.mark.usefixtures("inside_tmp_path")


@pytest.fixture
def inside_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pictures(rows, seed=0):
    """(rows, 6, 8, 3) noise, in which the label says which colour is stronger."""
    rng = np.random.default_rng(seed)
    x, y = rng.integers(0, 150, (rows, 6, 8, 3), np.uint8), np.arange(rows) % 3
    x[np.arange(rows), :, :, y] += 100
    return x, y


def save_hdf5(path, **arrays):
    gc.collect()  # an earlier command ran in this process, and its Learner may still hold the file open
    with h5py.File(path, "w") as file:
        file.update(arrays)


def train(data, *options):
    return succeed("train", data, "--epochs", 4, "--out", "run", "--overwrite", "--json", *options)


def test_npz_and_hdf5_train_the_same_model():
    x, y = pictures(90)
    np.savez("d.npz", X=x, y=y + 5)
    save_hdf5("d.h5", images=x, labels=y + 5)
    first, second = train("d.npz").json, train("d.h5").json
    assert first["accuracy"] == 1 and second["loss"] == pytest.approx(first["loss"], rel=1e-5)
    run = load_run("run")
    assert (run.classes, run.example.shape) == (["5", "6", "7"], (8, 3, 6, 8))
    np.save("new.npy", x[:4].transpose(0, 3, 1, 2))
    assert [row[0] for row in succeed("predict", "run", "new.npy").rows] == ["labels", "5", "6", "7", "5"]
    assert succeed("evaluate", "run", "d.npz", "--json").json["samples"] == 90
    assert "no array 'labels'" in refusal("evaluate", "run", "new.npy")
    np.save("new.npy", x[:4] / 255)
    assert "but the model was trained on 0 to 249" in succeed("predict", "run", "new.npy").err
    np.save("new.npy", x[:4, :5])
    assert "(3, 6, 8), but these have shape (5, 8, 3)" in refusal("predict", "run", "new.npy")


def test_a_test_part_in_the_file_is_the_held_out_part():
    (x, y), (test_x, test_y) = pictures(60), pictures(21, seed=1)
    np.savez("keras.npz", x_train=x, y_train=np.eye(3)[y], x_test=test_x, y_test=np.eye(3)[test_y])
    names = np.array(["red", "green", "blue"], object)
    save_hdf5("groups.h5", **{"train/a": x, "train/b": names[y], "val/a": test_x, "val/b": names[test_y]})
    for data, options in (("keras.npz", []), ("groups.h5", ["--inputs", "a", "--target", "b"])):
        result = train(data, *options)
        assert "60 samples to train on, 21 held out" in result.out and "of the last epoch" in result.out
        scores = succeed("evaluate", "run", data, "--json").json
        assert (scores["samples"], scores["accuracy"], scores["loss"]) == (21, 1, result.json["loss"])
    assert load_run("run").classes == ["blue", "green", "red"]


def test_regression_of_several_numbers(rng):
    x = rng.normal(size=(300, 2))
    np.savez("d.npz", x * [1e-3, 1e3] + 1e6, x @ [[1, 100], [1, -100]] + [0, 5000])
    assert train("d.npz", "--epochs", 15).json["r2"] > 0.99
    np.savez("new.npz", x=[[1e6 + 1e-3, 1e6]])
    header, row = succeed("predict", "run", "new.npz").rows
    assert len(header) == 2 and np.array(row, float) == pytest.approx([1, 5100], abs=0.3, rel=0.005)


def test_token_ids_reach_the_users_model_as_they_are(tmp_path, rng):
    ids = rng.integers(0, 5, (100, 3))
    np.savez("d.npz", x=ids, y=ids[:, 0])
    (tmp_path / "net.py").write_text(
        "from minigrad import nn\ndef net(): return nn.Sequential(nn.Embedding(5, 4), nn.Flatten(), nn.Linear(12, 5))\n"
    )
    assert train("d.npz", "--model", "net.py:net", "--no-scaling", "--lr", 0.1, "--epochs", 8).json["accuracy"] == 1


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": np.ones((9, 2))}, "no array 'x', only 'a'"),
        ({"x": np.ones((9, 2))}, "Name the targets with --target"),
        ({"x": np.ones((9, 2)), "y": np.arange(8)}, "(9, 2), (8,)"),
        ({"x": np.full((9, 2), np.nan), "y": np.arange(9)}, "'x' holds nan"),
        ({"x": np.ones((9, 2)), "y": np.full(9, np.inf)}, "'y' holds inf"),
        ({"x": np.full((9, 2), "a"), "y": np.arange(9)}, "must be real numbers"),
        ({"x": np.ones((9, 2)), "y": np.ones((9, 2, 2))}, "labels or rows of numbers"),
        ({"x": np.ones((9, 2)), "y": np.ones(9, int)}, "'y' has 1"),
    ],
)
def test_bad_arrays(arrays, message):
    np.savez("d.npz", **arrays)
    assert message in refusal("train", "d.npz")


def test_ten_times_the_rows_in_hdf5_take_no_more_memory(monkeypatch, rng):
    monkeypatch.setattr(readers, "WINDOW_BYTES", 2**20)
    monkeypatch.setattr(readers, "BLOCKS_IN_WINDOW", 8)
    monkeypatch.setattr(array_encoding, "CHUNK_SIZE", 2**15)
    peaks = []
    for rows in (100, 2000, 20_000):  # the first pays for the imports
        save_hdf5("d.h5", x=rng.random((rows, 256), np.float32), y=np.arange(rows) % 2)
        tracemalloc.start()
        train("d.h5", "--epochs", 1, "--batch-size", 256)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 2 * 2**20  # the rows that were added take 18 MB


def save_images(root, rows, seed=0):
    for number, (picture, label) in enumerate(zip(*pictures(rows, seed), strict=True)):
        folder = root / ["red", "green", "blue"][label]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).resize((8 + number % 2, 6)).save(folder / f"{number:02}.png")


@pytest.mark.parametrize("memory", [sources.MEMORY_BYTES, 0])
def test_folders_of_images(tmp_path, monkeypatch, memory):
    monkeypatch.setattr(sources, "MEMORY_BYTES", memory)
    save_images(tmp_path / "all" / "train", 45)
    save_images(tmp_path / "all" / "Test", 6, seed=1)
    result = train("all", "--augment", "flip", "shift", "--epochs", 8, "--batch-size", 8)
    assert "Training cnn" in result.out and "45 samples to train on, 6 held out" in result.out
    assert result.json["accuracy"] == succeed("evaluate", "run", "all/train", "--json").json["accuracy"] == 1
    assert [row[:2] for row in succeed("predict", "run", "all/Test/red").rows] == [
        ["file", "label"],
        [str(Path("all/Test/red/00.png")), "red"],
        [str(Path("all/Test/red/03.png")), "red"],
    ]
    assert succeed("predict", "run", "all/Test/blue/02.png").rows[1][1] == "blue"
    assert "36 samples to train on, 9 held out" in train("all/train", "--image-size", 4, "--epochs", 1).out
    assert load_run("run").example.shape[1:] == (3, 4, 4)


@pytest.mark.parametrize("data", ["d.npz", "d.h5"])
def test_arrays_too_large_to_encode_at_once_train_alike_on_an_emulated_gpu(emulated, monkeypatch, data):
    x, y = pictures(12)
    np.savez("d.npz", x=x, y=y)
    save_hdf5("d.h5", x=x, y=y)
    Path("net.py").write_text(
        "from minigrad import nn\ndef net(): return nn.Sequential(nn.Flatten(), nn.Linear(144, 3))"
    )
    expected = train(data, "--model", "net.py:net", "--epochs", 1).json["loss"]
    monkeypatch.setattr(problem, "ENCODED_NUMBERS", 0)
    result = train(data, "--model", "net.py:net", "--epochs", 1, "--backend", "cuda").json
    assert (result["backend"], result["loss"]) == ("cuda", pytest.approx(expected, rel=1e-4))
    assert succeed("predict", "run", data, "--backend", "cuda").out == succeed("predict", "run", data).out
