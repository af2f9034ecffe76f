import gzip
import hashlib
import http.server
import struct
import threading
from functools import partial

import numpy as np
import pytest

import minigrad as mg
from minigrad import data
from minigrad.data import datasets

CODES = {"u1": 8, "i1": 9, "i2": 11, "i4": 12, "f4": 13, "f8": 14}


def idx(array):
    header = struct.pack(f">HBB{array.ndim}I", 0, CODES[array.dtype.str[1:]], array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def write_set(folder, label=3, zipped=True):
    folder.mkdir(parents=True)
    arrays = [np.full((4, 28, 28), 51, np.uint8), np.full(4, label, np.uint8)] * 2
    for stem, array in zip(datasets.FILES, arrays, strict=True):
        (folder / (stem + ".gz" * zipped)).write_bytes(gzip.compress(idx(array), mtime=0) if zipped else idx(array))
    return folder


def test_digits():
    (x, y), (test_x, test_y), classes = data.digits()
    assert (x.shape, test_x.shape, x.dtype, y.dtype) == ((1437, 1, 8, 8), (360, 1, 8, 8), np.float32, np.int64)
    assert (x.min(), x.max(), classes) == (0, 1, list("0123456789"))
    assert np.bincount(np.concatenate([y, test_y])).tolist() == [178, 182, 177, 183, 181, 182, 181, 179, 174, 180]


@pytest.mark.peers
def test_digits_are_those_of_scikit_learn():
    source = pytest.importorskip("sklearn.datasets").load_digits()
    rows = np.random.default_rng(0).permutation(1797)[:360]
    x, y = data.digits().test
    np.testing.assert_array_equal(x[:, 0], source.images[rows] / 16)
    np.testing.assert_array_equal(y, source.target[rows])


@pytest.mark.parametrize("dtype", CODES)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx_of_every_type(tmp_path, dtype, pack):
    array = (np.arange(24).reshape(2, 3, 4) - 5).astype(dtype)
    (tmp_path / "a").write_bytes(pack(idx(array)))
    np.testing.assert_array_equal(data.read_idx(tmp_path / "a"), array, strict=True)


GOOD = idx(np.arange(200, dtype=np.uint8).reshape(10, 20))
ZIPPED = gzip.compress(GOOD, mtime=0)
BAD_IDX = {
    "cut short: shape .* needs 200 bytes, but it has 150": GOOD[:-50],
    "inside its header": GOOD[:7],
    "goes on after": GOOD + b"x",
    "not an IDX file": b"<html>404</html>",
    "ended before": ZIPPED[:-30],
    "CRC": ZIPPED[:-8] + bytes(4) + ZIPPED[-4:],
    "past the limit": struct.pack(">HBB3I", 0, 8, 3, 2**31, 2**31, 9),
}


@pytest.mark.parametrize("message", BAD_IDX)
def test_a_bad_idx_file_is_named_with_the_cause(tmp_path, message):
    (tmp_path / "bad.idx").write_bytes(BAD_IDX[message])
    with pytest.raises(mg.MinigradError, match=f"bad.idx.*{message}"):
        data.read_idx(tmp_path / "bad.idx")


def test_the_given_folder_comes_first_then_the_systems_then_the_cache(tmp_path):
    write_set(datasets.cache_folder() / "fashion-mnist", label=1)
    assert data.fashion_mnist(tmp_path / "mine").train[1][0] == 1
    write_set(datasets.SYSTEM_FOLDER / "fashion-mnist", label=2)
    assert data.fashion_mnist(tmp_path / "mine").train[1][0] == 2
    write_set(tmp_path / "mine", label=3, zipped=False)
    (x, y), _, classes = data.fashion_mnist(tmp_path / "mine")
    assert (x.shape, x.dtype, x.max(), classes[y[0]]) == ((4, 1, 28, 28), np.float32, np.float32(0.2), "Dress")
    write_set(tmp_path / "torch" / "MNIST" / "raw", label=4)
    assert data.mnist(tmp_path / "torch").test[1][0] == 4


def test_files_that_do_not_make_a_data_set(tmp_path):
    folder = write_set(tmp_path / "mine", label=10, zipped=False)
    with pytest.raises(mg.MinigradError, match="label 10 at place 0, but 10 classes"):
        data.mnist(folder)
    (folder / datasets.FILES[1]).write_bytes(idx(np.zeros(3, np.uint8)))
    with pytest.raises(mg.MinigradError, match=r"\(4, 28, 28\) and uint8 in \(3,\)"):
        data.mnist(folder)
    (folder / datasets.FILES[1]).unlink()
    with pytest.raises(mg.MinigradError, match="lacks train-labels-idx1-ubyte"):
        data.mnist(folder)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The folder of a local server that stands in for the second mirror. The first one has no files."""
    folder = write_set(tmp_path / "www" / "good")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=folder.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        mirrors = [f"http://127.0.0.1:{server.server_port}/{name}" for name in ("empty", "good")]
        sums = [f"sha256:{hashlib.sha256((folder / f'{stem}.gz').read_bytes()).hexdigest()}" for stem in datasets.FILES]
        monkeypatch.setattr(datasets, "MNIST", datasets.MNIST._replace(mirrors=mirrors, checksums=sums))
        yield folder
        server.shutdown()


def test_a_download_shows_progress_and_happens_once(served, capsys, monkeypatch):
    monkeypatch.setattr("rich.console.detect_legacy_windows", lambda: False)  # there, a bar is made of hyphens
    assert data.mnist().train[1].tolist() == [3] * 4
    output = capsys.readouterr()
    assert "━" in output.err and not output.out
    assert data.mnist().test[0].shape == (4, 1, 28, 28)
    assert not capsys.readouterr().err


def test_a_wrong_download_is_not_kept_and_the_next_try_fetches_only_the_rest(served, capsys):
    last = served / f"{datasets.FILES[3]}.gz"
    good = last.read_bytes()
    last.write_bytes(good[:-3])
    with pytest.raises(mg.MinigradError, match="wrong checksum"):
        data.mnist()
    assert len(list((datasets.cache_folder() / "mnist").iterdir())) == 3
    last.write_bytes(good)
    capsys.readouterr()
    assert len(data.mnist().test[1]) == 4
    assert capsys.readouterr().err.count('" 200 ') == 1


def test_offline_the_message_says_how_to_get_the_files():
    with pytest.raises(mg.MinigradError, match=r"apt install dataset-fashion-mnist.*t10k-labels.*--data-dir"):
        data.fashion_mnist()
