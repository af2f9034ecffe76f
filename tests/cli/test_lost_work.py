"""A kill, a full disk, and a missing or damaged neighbour, at each place that removes or rewrites a file."""

import errno
import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, train
from minigrad.cli import training
from minigrad.records import atomic
from tests.cli.commands import attempt, refusal, succeed
from tests.train.problems import finish, learner, loader, start_python

TRAIN = ["noise.npz", "--epochs", 4, "--batch-size", 64, "--lr", 0.02, "--model", "net.py:build"]
NETWORK = "from minigrad import nn\ndef build(): return nn.Sequential(nn.Linear(30, 40), nn.Linear(40, 2))\n"


@pytest.fixture(autouse=True)
def finished_run(tmp_path, monkeypatch, rng):
    """A run whose best epoch is not its last."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(training, "SNAPSHOTS", 1)
    np.savez("noise.npz", x=rng.normal(size=(60, 30)), y=rng.integers(0, 2, 60))
    Path("net.py").write_text(NETWORK)
    succeed("train", *TRAIN, "--out", "run")
    run = train.read_run("run")
    assert run.best_checkpoint != run.last_checkpoint


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != "lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files if "__pycache__" not in path.parts}


def predictions(folder):
    return succeed("predict", folder, "noise.npz").out


def faults(monkeypatch, kind, command):
    """Run the command once for each change that it makes to the disk. Yields a folder as each fault left it."""
    shutil.copytree(".", pristine := Path.cwd().with_name(f"{Path.cwd().name}-pristine"))
    names = ["fsync"] if kind == "full disk" else ["replace", "unlink"]
    if kind == "kill":  # a killed process leaves the disk just as it is at that moment, so one run gives every case
        copies = []

        def copying(original):
            def call(*arguments, **options):
                if not str(arguments[0]).endswith("-lock") and (options or os.path.exists(arguments[0])):
                    copies.append(shutil.copytree(".", f"{pristine}-{len(copies)}"))
                return original(*arguments, **options)

            return call

        with monkeypatch.context() as patch:
            for name in names:
                patch.setattr(os, name, copying(getattr(os, name)))
            assert attempt(*command).status == 0
        yield from map(Path, copies)
        return
    for room in itertools.count():
        calls = itertools.count()

        def fsync(descriptor, calls=calls, room=room):
            if next(calls) >= room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with monkeypatch.context() as patch:
            patch.chdir(folder := shutil.copytree(pristine, f"{pristine}-{room}"))
            patch.setattr(os, "fsync", fsync)
            result = attempt(*command)
        if result.status == 0:
            assert room
            return
        assert result.status == 2 and "No space" in result.err
        yield Path(folder)


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(b"damaged")], ids=["missing", "damaged"])
def test_resuming_a_finished_run_keeps_its_model_whatever_became_of_a_neighbour(harm):
    before = contents("run")
    for number, name in enumerate([*before.keys() - {"model.h5"}, "checkpoints"]):
        copy = Path(shutil.copytree("run", f"copy-{number}"))
        for path in list((copy / name).glob("*")) or [copy / name]:
            harm(path)
        result = attempt("train", *TRAIN, "--backend", "numpy", "--out", copy, "--resume")
        assert (copy / "model.h5").read_bytes() == before["model.h5"], name
        assert result.status == (2 if name == "model.json" or name.startswith("code") else 0), (name, result.err)
        assert result.status or predictions(copy) == predictions("run")


def test_filming_a_finished_run_keeps_its_model():
    pytest.importorskip("matplotlib")
    before = Path("run/model.h5").read_bytes()
    train.read_run("run").best_checkpoint.unlink()
    succeed("train", *TRAIN, "--out", "run", "--resume", "--film", "film.gif")
    assert Path("run/model.h5").read_bytes() == before and Path("film.gif").exists()


def test_a_damaged_model_is_made_again_and_a_missing_best_epoch_is_named():
    expected = predictions("run")
    Path("run/model.h5").write_bytes(b"damaged")
    assert "made again" in succeed("train", *TRAIN, "--out", "run", "--resume").err
    assert predictions("run") == expected and Path("run/model.unreadable").read_bytes() == b"damaged"
    Path("run/model.h5").unlink()
    train.read_run("run").best_checkpoint.unlink()
    assert "was the best, but has no checkpoint" in succeed("train", *TRAIN, "--out", "run", "--resume").err


@pytest.mark.parametrize("kind", ["kill", "full disk"])
def test_overwriting_keeps_the_old_run_until_the_new_model_is_whole(monkeypatch, kind):
    old = contents("run")
    options = ["noise.npz", "--epochs", 1, "--batch-size", 64, "--model", "net.py:build", "--seed", 1]
    Path("net.py").write_text(NETWORK.replace("40", "3"))
    succeed("train", *options, "--out", "new")
    new, outcomes = predictions("new"), set()
    for folder in faults(monkeypatch, kind, ["train", *options, "--backend", "numpy", "--out", "run", "--overwrite"]):
        run = folder / "run"
        if (run / "overwritten-run.moving").exists():
            assert "finished already" in succeed("train", "noise.npz", "--out", run, "--resume").out
        if old.items() <= contents(run).items():
            outcomes.add("in place")
        elif (run / "model.h5").exists():
            assert predictions(run) == new
        else:
            outcomes.add("aside")
            assert old.items() <= contents(run / "overwritten-run-1").items()
            assert "overwritten-run-1" in attempt("predict", run, "noise.npz", "--backend", "numpy").err
            succeed("train", *options, "--out", run, "--resume")
            assert predictions(run) == new and not list(run.glob("overwritten*")) and not list(run.rglob(".*"))
    assert outcomes == {"in place", "aside"}


@pytest.mark.parametrize("kind", ["kill", "full disk"])
def test_an_import_never_leaves_the_source_of_one_model_beside_the_weights_of_another(monkeypatch, kind):
    pytest.importorskip("onnx")
    for name, activation in ("old", nn.ReLU()), ("new", nn.Tanh()):
        mg.onnx.export(nn.Sequential(nn.Linear(2, 2), activation), np.ones((3, 2), np.float32), f"{name}.onnx")
        mg.onnx.convert(f"{name}.onnx", name)
    old, new = contents("old"), contents("new")
    for folder in faults(monkeypatch, kind, ["import-onnx", "new.onnx", "-o", "old", "--overwrite"]):
        found = contents(folder / "old")
        if "model.py" in found:
            assert found["model.h5"] == (old if found["model.py"] == old["model.py"] else new)["model.h5"]
        else:
            assert kind == "kill" and {old["model.py"], new["model.py"]} <= set(found.values())


@pytest.mark.parametrize("kind", ["kill", "full disk"])
@pytest.mark.parametrize(("command", "needs"), [("report run", "matplotlib"), ("export-onnx run --overwrite", "onnx")])
def test_a_file_that_is_written_again_stays_until_then(monkeypatch, kind, command, needs):
    pytest.importorskip(needs)
    assert attempt(*command.split()).status == 0
    before = contents("run")
    for folder in faults(monkeypatch, kind, command.split()):
        assert before.items() <= contents(folder / "run").items()


def test_a_command_that_loses_the_race_for_a_directory_takes_the_next(monkeypatch):
    load_problem = training.load_problem

    def overtaken(args):
        monkeypatch.setattr(training, "load_problem", load_problem)
        assert succeed("train", *TRAIN, "--json").json["directory"] == str(Path("runs/noise"))
        return load_problem(args)

    monkeypatch.setattr(training, "load_problem", overtaken)
    assert succeed("train", *TRAIN, "--json").json["directory"] == str(Path("runs/noise-2"))


def test_the_lock_lasts_until_the_model_is_saved(monkeypatch):
    save, refusals = training.checkpoint.save, []

    def intruding(path, model):
        if path.name == "model.h5":
            refusals.append(refusal("train", *TRAIN, "--out", "run", "--overwrite"))
        save(path, model)

    monkeypatch.setattr(training.checkpoint, "save", intruding)
    succeed("train", *TRAIN, "--out", "run", "--overwrite")
    assert "right now" in refusals[0]


FORKS = """
import os, signal, sys, time
from tests.train.problems import At, learner, loader

def fork_and_die(progress):
    ready, tell = os.pipe()
    if child := os.fork():
        print(child, flush=True)
        os.read(ready, 1)
        os.kill(os.getpid(), signal.SIGKILL)
    os.write(tell, b"!")
    time.sleep(60)
    os._exit(0)

learner(directory="forked").fit(loader(), epochs=2, callbacks=[At(9, fork_and_die)], progress=False)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_forked_child_that_outlives_a_killed_run_keeps_no_lock():
    parent = start_python("-c", FORKS)
    child = int(parent.stdout.readline())
    try:
        assert parent.wait() == -signal.SIGKILL
        assert learner(directory="forked").fit(loader(), epochs=2, resume=True, progress=False).steps == 14
    finally:
        os.kill(child, signal.SIGKILL)
        finish(parent)


def test_a_damaged_best_checkpoint_does_not_become_the_only_one():
    def fit(epochs, value):
        run = learner(metrics=[], directory="best", inference_step=lambda *_: mg.TrainOutput(loss=value))
        damage = train.Callback()
        damage.on_start = lambda _: [path.write_bytes(b"damaged") for path in Path("best").glob("checkpoints/*")]
        keep = train.Checkpoints(last=0)
        run.fit(loader(8), loader(8), epochs, resume=True, checkpoints=keep, callbacks=[damage], progress=False)
        return run

    fit(1, 0.5)
    fit(2, 0.9).restore("last")


def test_a_file_that_another_program_has_open_is_replaced_once_it_is_closed(monkeypatch):
    replace, denials = os.replace, [2]

    def denied(*names):
        denials[0] -= 1
        if denials[0] >= 0:
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(*names)

    monkeypatch.setattr(os, "replace", denied)
    monkeypatch.setattr(atomic, "RETRY_SECONDS", (0, 0))
    atomic.write_atomic("note", "first")
    denials[0] = 3
    with pytest.raises(mg.errors.FileError, match="note: Access is denied"):
        atomic.write_atomic("note", "second")
    assert Path("note").read_text() == "first" and not list(Path().glob(".*"))


def test_any_save_removes_what_killed_writers_left_in_its_folder():
    theirs = Path(".theirs.0123456789abcdef.tmp")
    for path in theirs, Path(".a.h5.0123456789abcdef.tmp"), Path(".a.h5.0123456789abcdef.minigrad-lock"):
        path.touch()
    atomic.write_atomic("b.h5", "")
    assert list(Path().glob(".*")) == [theirs]


@pytest.mark.skipif(sys.platform == "win32", reason="needs fcntl")
def test_on_macos_a_save_goes_past_the_drives_cache(monkeypatch):
    calls = []
    monkeypatch.setattr(atomic, "sys", type("macOS", (), {"platform": "darwin"}))
    monkeypatch.setattr(atomic, "fcntl", type("fcntl", (), {"F_FULLFSYNC": 51, "fcntl": lambda _, n: calls.append(n)}))
    atomic.write_atomic("note", "")
    assert calls == [51, 51]
