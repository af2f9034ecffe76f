import threading
import tracemalloc
from typing import NamedTuple

import h5py
import numpy as np
import pytest

import minigrad as mg
from minigrad import data
from minigrad.data import sources

ROWS = 103
X = np.arange(ROWS * 2 * 3 * 4, dtype=np.float32).reshape(ROWS, 2, 3, 4)
Y = np.arange(ROWS)
AUGMENT = [data.RandomFlip(), data.RandomShift(1), data.RandomErase(2)]


def samples():
    yield from zip(X, Y, strict=True)


@pytest.fixture(params=["arrays", "strided", "memmap", "hdf5", "gzip", "indexable", "generator function"])
def source(request, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "WINDOW_BYTES", 3000)  # several windows, which batches straddle
    monkeypatch.setattr(sources, "BLOCKS_IN_WINDOW", 5)
    monkeypatch.setattr(sources, "SHUFFLE_BUFFER", 37)
    if request.param == "memmap":
        np.save(tmp_path / "x.npy", X)
        return np.load(tmp_path / "x.npy", mmap_mode="r"), Y
    if request.param in ("hdf5", "gzip"):
        with h5py.File(tmp_path / "d.h5", "w") as file:
            file.create_dataset("x", data=X.astype(">f4"), compression="gzip" if request.param == "gzip" else None)
            file["y"] = Y
        return tuple(data.read_hdf5(tmp_path / "d.h5").values())
    others = {"arrays": (X, Y), "strided": (np.asfortranarray(X), list(Y)), "indexable": list(samples())}
    return others.get(request.param, samples)


def on_host(batches):
    return [[mg.to_numpy(array).tolist() for array in batch] for batch in batches]


def labels(batches):
    return [label for _, y in on_host(batches) for label in y]


@pytest.mark.parametrize("shuffle", [False, True])
def test_an_epoch_has_each_row_once_beside_its_label(source, shuffle, backend):
    batches = list(data.Loader(source, 10, shuffle))
    assert [len(y) for _, y in batches] == [10] * 10 + [3]
    assert sorted(labels(batches)) == list(Y)
    assert (labels(batches) != list(Y)) == shuffle
    for x, y in batches:
        assert x.dtype == np.float32
        np.testing.assert_array_equal(mg.to_numpy(x), X[mg.to_numpy(y)])


def test_a_batch_depends_on_seed_epoch_and_number_alone(source, backend):
    loader = data.Loader(source, 10, True, augment=AUGMENT, prefetch=0)
    other = data.Loader(source, 10, True, augment=AUGMENT, prefetch=3)
    whole = on_host(loader.batches(2))
    assert whole != on_host(other.batches(2))
    assert whole != on_host(loader.batches(3))
    other.seed = loader.seed
    for start in (0, 1, 4, 10, 11):
        assert on_host(other.batches(2, start)) == whole[start:]


@pytest.mark.parametrize("augment", [(), AUGMENT])
@pytest.mark.parametrize("drop_last", [False, True])
def test_ranks_share_each_batch_even_where_some_get_nothing(source, augment, drop_last):
    loader = data.Loader(source, 10, True, augment=augment, drop_last=drop_last)
    shares = [list(loader.batches(1, 2, rank, 4)) for rank in range(4)]
    assert [len(share[-1][0]) for share in shares] == ([3, 2, 3, 2] if drop_last else [1, 1, 1, 0])
    joined = [[np.concatenate(arrays) for arrays in zip(*group, strict=True)] for group in zip(*shares, strict=True)]
    assert on_host(joined) == on_host(loader.batches(1, 2))


def test_iteration_goes_through_the_epochs_and_the_stream_decides_the_seed():
    loader = data.Loader((X, Y), 10, True)
    assert [labels(loader) for _ in range(3)] == [labels(loader.batches(epoch)) for epoch in range(3)]
    mg.seed(0)
    assert data.Loader((X, Y)).seed == loader.seed != data.Loader((X, Y)).seed


def test_length():
    assert len(data.Loader(X, 10)) == 11
    assert len(data.Loader(X, 10, drop_last=True)) == len(list(data.Loader(X, 10, drop_last=True))) == 10
    with pytest.raises(TypeError, match="does not know"):
        len(data.Loader(samples))


def test_batches_keep_the_structure_of_the_data():
    class Sample(NamedTuple):
        features: tuple
        extras: dict

    for source in (Sample((X, None), {"y": Y}), [Sample((x, None), {"y": y}) for x, y in samples()]):
        batch = next(iter(data.Loader(source, 4)))
        assert batch.features[0].shape == (4, 2, 3, 4)
        assert batch.features[1] is None
        assert batch.extras["y"].tolist() == [0, 1, 2, 3]
    assert next(iter(data.Loader([(0.5, 1)] * 3)))[0].dtype == np.float32


def test_collate_and_transform():
    def pad(group):
        return np.array([sample + [0] * (3 - len(sample)) for sample in group])

    loader = data.Loader([[1], [2, 3, 4]], collate=pad, transform=lambda batch: batch * 2)
    assert next(iter(loader)).tolist() == [[2, 0, 0], [4, 6, 8]]


def test_samples_that_draw_random_numbers_are_repeatable_and_leave_the_stream_alone():
    class Noise:
        def __len__(self):
            return 6

        def __getitem__(self, row):
            return mg.random.uniform((1,))

    loader = data.Loader(Noise(), 2, True)
    state = mg.random.get_state()
    first, second = (np.concatenate(list(loader.batches(epoch))) for epoch in (0, 1))
    np.testing.assert_array_equal(np.concatenate(list(loader.batches(0, 1))), first[2:])
    assert len(np.unique([first, second])) == 12
    assert mg.random.get_state() == state


def prefetch_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("minigrad-prefetch")]


def test_only_reading_takes_a_thread_and_it_ends_with_the_epoch():
    before = len(prefetch_threads())
    for source, threads in (((X, Y), 0), (samples, 1)):
        batches = iter(data.Loader(source, 2))
        next(batches)
        assert len(prefetch_threads()) == before + threads
        batches.close()
        assert len(prefetch_threads()) == before


def test_an_error_while_reading_arrives_after_the_good_batches():
    def failing():
        yield from range(4)
        raise OSError("the disk is gone")

    batches = iter(data.Loader(failing, 2))
    assert [next(batches).tolist() for _ in range(2)] == [[0, 1], [2, 3]]
    with pytest.raises(OSError, match="disk is gone"):
        next(batches)


def test_a_spent_iterator_is_an_error_and_no_empty_epoch():
    loader = data.Loader(samples(), 10)
    assert len(list(loader)) == 11
    with pytest.raises(mg.MinigradError, match="one epoch only"):
        list(loader)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: data.Loader((X, Y[:5])), r"\(103, 2, 3, 4\), \(5,\)"),
        (lambda: data.Loader((X[:0], Y[:0])), "no samples"),
        (lambda: data.Loader([]), "no samples"),
        (lambda: data.Loader("table.csv"), "not str"),
        (lambda: data.Loader(X, 0), "batch_size"),
        (lambda: data.Loader(X, 200, drop_last=True), "no batch of 200"),
        (lambda: data.Loader(X).batches(0, rank=2, ranks=2), "ranks"),
        (lambda: list(data.Loader([X, Y])), "in a tuple"),
        (lambda: data.Loader(([[1], [1, 2]], [0, 1])), "differ in length"),
        (lambda: list(data.Loader(X[:, 0], augment=data.RandomFlip())), "channel axis"),
        (lambda: data.split(X, 20), "between 0 and 1"),
        (lambda: data.split(X[:1]), "at least 2"),
        (lambda: data.split(samples()), "can be split"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(mg.MinigradError, match=message):
        make()


def test_a_split_is_the_same_for_every_kind_of_data(source):
    if source is samples:
        source = list(samples())
    rest, held = (labels(data.Loader(part, 7, True)) for part in data.split(source, 0.25, seed=3))
    assert len(held) == 26
    assert sorted(rest + held) == list(Y)
    assert sorted(held) == data.split(Y, 0.25, seed=3)[1].tolist() != data.split(Y, 0.25, seed=4)[1].tolist()


@pytest.mark.parametrize("rows", [2, 10_000, 20_001, 25_000])
def test_a_split_of_any_size_loses_no_row(rows):
    rest, held = data.split(np.arange(rows), 0.1)
    np.testing.assert_array_equal(np.sort(np.concatenate([rest, held])), np.arange(rows))
    assert len(held) > 0 and abs(len(held) - rows / 10) < 1


def test_any_stretch_of_a_split_on_disk_is_that_of_the_split_in_memory(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(25_000))
    on_disk, in_memory = data.split(np.load(tmp_path / "x.npy", mmap_mode="r"))[0], data.split(np.arange(25_000))[0]
    edges = [0, 7, 7_999, 8_000, 8_001, 15_990, 16_000, 16_005, 20_000]  # a group of 10,000 rows leaves 8,000
    for rows in (slice(start, stop, step) for start in edges for stop in edges for step in (1, -3)):
        np.testing.assert_array_equal(on_disk[rows], in_memory[rows])


def test_sorted_data_on_disk_is_well_mixed(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "WINDOW_BYTES", 2**16)
    np.save(tmp_path / "y.npy", np.arange(50_000) // 5000)
    batches = data.Loader(np.load(tmp_path / "y.npy", mmap_mode="r"), 100, True)
    assert np.mean([len(set(batch)) for batch in batches]) > 9.9


def test_ten_times_the_rows_on_disk_take_no_more_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "WINDOW_BYTES", 2**20)
    monkeypatch.setattr(sources, "BLOCKS_IN_WINDOW", 16)
    peaks = []
    for rows in (20_000, 200_000):
        with h5py.File(tmp_path / f"{rows}.h5", "w") as file:
            x = file.create_dataset("x", data=np.ones((rows, 32), np.float32))
            tracemalloc.start()
            seen = sum(len(batch) for batch in data.Loader(data.split(x)[0], 512, True, prefetch=0))
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        assert seen == 0.8 * rows
    assert peaks[1] < 1.1 * peaks[0] < 3 * 2**20


def test_flip(rng, backend):
    flipped = mg.to_numpy(data.RandomFlip()(mg.asarray(X), rng))
    mirrored = (flipped == X[..., ::-1]).all(axis=(1, 2, 3))
    assert 30 < mirrored.sum() < 73
    np.testing.assert_array_equal(flipped[~mirrored], X[~mirrored])
    np.testing.assert_array_equal(mg.to_numpy(data.RandomFlip(1, vertical=True)(mg.asarray(X), rng)), X[:, :, ::-1])


def test_shift_moves_all_channels_together_to_every_place_in_reach(rng, backend):
    x = np.zeros((200, 2, 5, 7), np.uint8)
    x[:, :, 2, 3] = 1, 2
    moved = mg.to_numpy(data.RandomShift(1)(mg.asarray(x), rng))
    assert moved.dtype == np.uint8 and moved.sum() == 600
    np.testing.assert_array_equal(moved[:, 1], 2 * moved[:, 0])
    assert {(row, column) for _, row, column in np.argwhere(moved[:, 0])} == {
        (r, c) for r in (1, 2, 3) for c in (2, 3, 4)
    }


def test_erase(rng, backend):
    x = np.ones((100, 2, 5, 7), np.float32)
    erased = mg.to_numpy(data.RandomErase(3)(mg.asarray(x), rng))
    assert set((erased == 0).sum(axis=(1, 2, 3))) == {0, 18}
    assert x.all()


@pytest.mark.parametrize(("memory", "uploads"), [(2**30, 1), (X.nbytes, 22)])
def test_on_a_gpu_data_stays_on_the_device_if_it_fits_and_no_batch_waits(emulated, memory, uploads):
    emulated.memory = memory
    loader = data.Loader((X, Y), 10, True)
    list(loader)
    emulated.uploads = 0
    batches = list(loader)
    assert emulated.uploads == uploads  # the epoch's order, or else both arrays of each batch
    loader.augment = AUGMENT
    augmented = list(loader.batches(1))
    assert not emulated.waits
    assert all(mg.xp(array) is not np for batch in batches + augmented for array in batch)
    with mg.use_backend("numpy"):
        assert on_host(augmented) == on_host(loader.batches(1))
