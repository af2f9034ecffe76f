"""Kills, full disks, damage and strangers' files."""

import errno
import os
import pickle
import stat
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import minigrad as mg
from minigrad import optim
from minigrad.errors import FileError
from minigrad.records import hdf5
from minigrad.records.atomic import atomic_file, write_atomic
from tests.optim.models import Weights, noisy, snapshot, train

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals and file modes")


def trained():
    model, optimizer = noisy(), optim.Adam()
    model.scalar = mg.Parameter(np.float32(0.5))
    train(model, optimizer, 2)
    return model, optimizer


@pytest.fixture
def path(tmp_path):
    mg.save(tmp_path / "run.h5", *trained())
    return tmp_path / "run.h5"


def assert_refused(path, cause):
    target = trained()
    before = snapshot(*target), mg.random.get_state()
    with pytest.raises(FileError, match=f"{path.name}.*{cause}"):
        mg.load(path, *target)
    assert (snapshot(*target), mg.random.get_state()) == before


def run_script(name, *arguments):
    command = [sys.executable, "-m", f"tests.records.{name}", *map(str, arguments)]
    environment = os.environ | {"MINIGRAD_BACKEND": "numpy", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@posix
def test_a_kill_at_any_moment_leaves_a_whole_file(tmp_path):
    loaded, interrupted_writes = map(int, run_script("kill_while_saving", tmp_path, 50).split())
    assert loaded >= 50 and interrupted_writes > 0
    assert len(list(tmp_path.iterdir())) <= 2 + sum(not file.stat().st_size for file in tmp_path.iterdir())


@pytest.mark.parametrize("suffix", ["h5", "npz", "safetensors"])
def test_200_corrupted_bytes_each_give_an_error_or_the_right_values(suffix, tmp_path, rng):
    if suffix == "safetensors":
        pytest.importorskip("safetensors")
    path, count = tmp_path / f"run.{suffix}", 2 if suffix == "h5" else 1
    source, target = trained()[:count], trained()[:count]
    mg.save(path, *source)
    good, expected, errors = path.read_bytes(), (snapshot(*source), mg.random.get_state()), 0
    # HDF5 pads its structures with zeros, where damage is mostly harmless, so half the trials avoid those.
    for position in [*rng.choice(len(good), 100), *rng.choice(np.flatnonzero(np.frombuffer(good, np.uint8)), 100)]:
        damaged = bytearray(good)
        damaged[position] ^= int(rng.integers(1, 256))
        path.write_bytes(damaged)
        before = snapshot(*target), mg.random.get_state()
        try:
            mg.load(path, *target)
        except mg.MinigradError as error:
            errors += 1
            assert path.name in str(error)
            assert (snapshot(*target), mg.random.get_state()) == before
        else:
            assert snapshot(*target) == expected[0]
            assert count == 1 or mg.random.get_state() == expected[1]
            train(target[0], target[1] if count == 2 else optim.SGD(0.1))
    assert errors > 100


@pytest.mark.parametrize("keep", [4, 30, 0.5, -1])
def test_a_truncated_file(path, keep):
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2 if keep == 0.5 else keep])
    assert_refused(path, "truncated")


@pytest.mark.parametrize("name", ["0.weight", "scalar"])
def test_an_array_wiped_to_zeros(path, name):
    with h5py.File(path) as file:
        dataset = file["model"][name]
        start = dataset.id.get_chunk_info(0).byte_offset if dataset.chunks else dataset.id.get_offset()
        size = dataset.id.get_storage_size()
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(size))
    assert_refused(path, f"/model/{name} fails its checksum")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not a minigrad"),
        (pickle.dumps({"w": 1}), "pickle"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
def test_a_file_of_another_kind(path, data, cause):
    path.write_bytes(data)
    assert_refused(path, cause)


def test_a_strangers_hdf5_file(path):
    with h5py.File(path, "w") as file:
        file["model/w"] = [1.0]
    assert_refused(path, "not one of minigrad's")


def test_nothing_is_unpickled(tmp_path):
    np.savez(tmp_path / "objects.npz", w=np.array([{"a": 1}]))
    assert_refused(tmp_path / "objects.npz", "pickled")
    with zipfile.ZipFile(tmp_path / "torch.pt", "w") as archive:
        archive.writestr("torch/data.pkl", pickle.dumps({}))
    assert_refused(tmp_path / "torch.pt", "pickle.*safetensors")


def virtual(group, other):
    layout = h5py.VirtualLayout((1,), "f8")
    layout[:] = h5py.VirtualSource(other, "w", (1,))
    group.create_virtual_dataset("x", layout)


def deep(group, other):
    group.create_group("/".join("x" * 40))


EDITS = {
    "newer": (lambda group, other: group.file.attrs.modify("version", 2), "version 2, newer"),
    "external link": (lambda group, other: group.update(x=h5py.ExternalLink(other, "w")), "link"),
    "soft link": (lambda group, other: group.update(x=h5py.SoftLink("/random")), "link"),
    "cycle": (lambda group, other: group.update(x=group), "second link"),
    "external data": (
        lambda group, other: group.create_dataset("x", (1,), "f8", external=[(other, 0, 8)]),
        "another file",
    ),
    "virtual": (virtual, "another file"),
    "huge": (lambda group, other: group.create_dataset("x", (10**6, 10**6), "f4", chunks=(9, 9)), "4,000,000,000,000"),
    "unwritten": (lambda group, other: group.create_dataset("x", (4,), "f4"), "declares"),
    "compressed": (lambda group, other: group.create_dataset("x", data=np.zeros(9), compression="gzip"), "compressed"),
    "strings": (lambda group, other: group.update(x="text"), "no array of real numbers"),
    "variable string": (lambda group, other: group.attrs.update(x="text"), "fixed-length"),
    "deep": (deep, "nested"),
}


@pytest.mark.parametrize("name", EDITS)
def test_a_file_outside_the_format(path, name):
    edit, cause = EDITS[name]
    other = path.with_name("other.h5")
    with h5py.File(other, "w") as file:
        file["w"] = [1.0]
    with h5py.File(path, "r+") as file:
        edit(file["model"], str(other))
    assert_refused(path, cause)


@pytest.mark.parametrize("failing", ["fsync", "replace"])
def test_a_full_disk_leaves_the_previous_file(path, failing, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = path.read_bytes()
    monkeypatch.setattr(os, failing, full)
    with pytest.raises(FileError, match=r"run.h5: No space"):
        mg.save(path, noisy())
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def save_streaming(path, model):
    with atomic_file(path) as file:
        hdf5.write(file, {"model": model.state_dict()})


@posix
@pytest.mark.parametrize("save", [mg.save, save_streaming])
def test_a_write_that_the_system_cuts_short_leaves_the_previous_file(path, save):
    import resource

    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    model = Weights(w=np.ones(2**21), v=np.ones(9))
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**23, limits[1]))
    try:
        with pytest.raises(FileError, match=r"run.h5: File too large"):
            save(path, model)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]
    save(path, model)
    assert mg.load(path, model) == ([], [])


@posix
def test_the_file_is_synced_before_the_rename_and_the_folder_after(tmp_path, monkeypatch):
    events, replace = [], os.replace
    monkeypatch.setattr(
        os, "fsync", lambda fd: events.append("folder" if stat.S_ISDIR(os.fstat(fd).st_mode) else os.fstat(fd).st_size)
    )
    monkeypatch.setattr(os, "replace", lambda *names: events.append("rename") or replace(*names))
    write_atomic(tmp_path / "note", "né")
    assert events == [3, "rename", "folder"]


@posix
def test_a_link_stays_a_link_and_a_private_file_private(path):
    link = path.with_name("latest.h5")
    link.symlink_to(path)
    path.chmod(0o600)
    write_atomic(link, b"new")
    assert link.is_symlink() and path.read_bytes() == b"new" and stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_dead_writers_leftover_is_removed_but_not_a_live_ones(tmp_path):
    (tmp_path / ".note.0123456789abcdef.tmp").write_bytes(b"half")
    with atomic_file(tmp_path / "note") as file:
        file.write(b"slow")
        file.flush()
        write_atomic(tmp_path / "note", b"quick")
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("note", b"slow")]
