import io
import json
import struct
import sys
import types

import numpy as np
import pytest

import minigrad as mg
from minigrad import data, losses, nn, optim, train
from minigrad.errors import FileError, MissingFileError
from minigrad.train.run import display, sampling
from minigrad.train.step import updater
from tests.train.problems import assert_same_weights, blobs, finish, learner, loader, mlp, start_python


def test_the_directory_holds_what_the_run_saw(backend, tmp_path):
    about = {"classes": ["<a>", 'b"\n', "é"], "file": tmp_path}
    run = learner(directory=tmp_path / "new" / "run")
    summary = run.fit(loader(), loader(seed=2), epochs=2, about=about, progress=False)
    saved = train.read_run(tmp_path / "new" / "run")
    assert (saved.status, saved.epochs, saved.about) == ("finished", summary.history, about | {"file": str(tmp_path)})
    assert (saved.settings["version"], saved.settings["parameters"], saved.settings["batch_size"]) == (1, 66, 8)
    rows = [8] * 6 + [2]
    assert np.average([s["loss"] for s in saved.steps[:7]], weights=rows) == pytest.approx(saved.epochs[0]["loss"])


def test_layer_samples_are_the_true_norms(backend, tmp_path):
    model, (x, y) = mlp(), blobs()
    output, trace = model.traced_forward(x)
    grads = mg.flatten(model.backprop(trace, losses.CrossEntropy()(output, y)[1])[1])
    before = model.state_dict()
    learner(model, optimizer=optim.SGD(lr=0.1), directory=tmp_path).fit([(x, y)], progress=False)
    (sample,) = train.read_run(tmp_path).layers
    norms = {path: np.linalg.norm(mg.to_numpy(grad)) for path, grad in grads.items()}
    assert sample["gradient_norm"] == pytest.approx(norms, rel=1e-4)
    assert sample["update_ratio"] == pytest.approx({p: 0.1 * norms[p] / np.linalg.norm(before[p]) for p in norms}, 1e-3)


def test_the_log_of_a_long_run_is_thin():
    assert sum(map(sampling.samples_loss, range(1, 10**6))) < 2000
    assert sum(map(sampling.samples_layers, range(1, 10**6))) < 200


def test_the_worst_mistakes_are_the_worst(backend, tmp_path):
    run, (x, y) = learner(directory=tmp_path, optimizer=optim.SGD(lr=0.0)), blobs(120, seed=2)
    run.fit(loader(8), data.Loader((x, y), 50), progress=False)
    mistakes, output = train.read_run(tmp_path).mistakes, run.predict(x)
    worst = np.argsort(output[np.arange(120), y] - output.max(axis=1))[:24]
    np.testing.assert_array_equal(mistakes["row"], worst)
    np.testing.assert_array_equal(mistakes["input"], x[worst])
    assert (mistakes["predicted"] != mistakes["target"]).all()
    assert (mistakes["confusion"].sum(), mistakes["confusion"].trace()) == (120, (output.argmax(1) == y).sum())


def test_the_worst_mistakes_of_a_regression(tmp_path):
    x = blobs(30)[0]
    run = mg.Learner(nn.Linear(5, 1), losses.MSE(), optim.SGD(lr=0.0), directory=tmp_path)
    run.fit([(x, x[:, :1])], data.Loader((x, x[:, :1]), 7), progress=False)
    assert train.read_run(tmp_path).mistakes["row"][0] == np.abs(run.predict(x) - x[:, :1]).argmax()


def test_a_half_written_run_can_be_read(tmp_path):
    learner(directory=tmp_path).fit(loader(), loader(), epochs=2, progress=False)
    lines = (tmp_path / "log.jsonl").read_bytes().splitlines(keepends=True)
    strangers = [b'{"kind": "of a later version", "step": 1}\n', b"[1]\n", b"\0\xff\n", b'{"kind": "epoch"}\n']
    (tmp_path / "log.jsonl").write_bytes(b"".join([*strangers, *lines[:-2], lines[-2][:40]]))
    (tmp_path / "mistakes.npz").write_bytes(b"PK")
    run = train.read_run(tmp_path)
    assert (run.status, len(run.epochs), len(run.steps), run.mistakes) == ("unfinished", 1, 14, None)
    (tmp_path / "log.jsonl").unlink()
    assert train.read_run(tmp_path).best_checkpoint is None


def test_what_is_no_run_is_refused_by_name(tmp_path):
    with pytest.raises(MissingFileError, match=r"no run\.json"):
        train.read_run(tmp_path)
    for text, words in [("{", "Cannot read"), (json.dumps({"format": "minigrad-run", "version": 2}), "newer")]:
        (tmp_path / "run.json").write_text(text)
        with pytest.raises(FileError, match=words):
            train.read_run(tmp_path)
    with pytest.raises(FileError, match="not a folder"):
        learner(directory=tmp_path / "run.json").fit(loader())


@pytest.mark.parametrize(("every", "steps"), [(None, [0, 7, 14]), (5, [0, 5, 10])])
def test_snapshots(tmp_path, every, steps):
    run, fresh = learner(directory=tmp_path), mlp()
    start = run.model.state_dict()
    run.fit(loader(), epochs=2, callbacks=[train.Snapshots(every)], progress=False)
    snapshots = train.read_run(tmp_path).snapshots
    mg.load(snapshots[0], fresh)
    assert list(snapshots) == steps
    assert_same_weights(fresh, start)


def test_tensorboard_events_hold_the_log(tmp_path):
    events = pytest.importorskip("tensorboardX.proto.event_pb2")
    summary = learner(directory=tmp_path).fit(loader(), loader(), 2, callbacks=[train.TensorBoard()], progress=False)
    (path,) = (tmp_path / "tensorboard").iterdir()
    rest, scalars = path.read_bytes(), {}
    while rest:  # a length, its checksum, an event, its checksum
        (length,) = struct.unpack("<Q", rest[:8])
        event, rest = events.Event.FromString(rest[12 : 12 + length]), rest[16 + length :]
        scalars |= {(value.tag, event.step): value.simple_value for value in event.summary.value}
    assert scalars["epoch/valid_loss", 14] == pytest.approx(summary.history[1]["valid_loss"])
    assert {("step/lr", 3), ("gradient_norm/0.weight", 1)} <= scalars.keys()


def test_plain_lines_where_there_is_no_terminal(capsys, monkeypatch):
    summary = learner().fit(loader(), loader(), epochs=2)
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].startswith(f"epoch 2/2  loss {summary.history[1]['loss']:.4f}  accuracy ")
    assert "\n".join(lines[2:]) == str(summary) and lines[2].startswith("Finished after 2 epochs and 14 steps")
    monkeypatch.setattr(display, "PLAIN_SECONDS", 0)
    monkeypatch.setattr(updater, "READ_SECONDS", 0)
    learner().fit(loader())
    out = capsys.readouterr().out
    assert "3/7" in out and "samples/s" in out and "\x1b" not in out
    learner().fit(loader(), progress=False)
    assert capsys.readouterr() == ("", "")


def test_a_terminal_gets_a_bar_and_its_cursor_back(monkeypatch):
    class Screen(io.StringIO):
        def isatty(self):
            return True

    screen = Screen()
    monkeypatch.setattr(sys, "stdout", screen)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("rich.console.detect_legacy_windows", lambda: False)  # there, a bar is made of hyphens
    monkeypatch.setattr(updater, "READ_SECONDS", 0)
    learner(metrics=[mg.metrics.Accuracy(name="[bold]")]).fit(loader(), epochs=2)
    text = screen.getvalue()
    assert "━" in text and "3/7" in text and "epoch 2/2  loss" in text and "[bold]" in text
    assert text.rindex("\x1b[?25h") > text.rindex("\x1b[?25l") and sys.stdout is screen


def test_a_notebook_gets_one_line_that_renews_itself(monkeypatch, capsys):
    shown = []
    handle = types.SimpleNamespace(update=lambda bundle, raw: shown.append(bundle["text/plain"]))
    shell = types.SimpleNamespace(kernel=object())
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", types.SimpleNamespace(display=lambda *_, **__: handle))
    monkeypatch.setattr(updater, "READ_SECONDS", 0)
    learner().fit(loader())
    assert "█" * 20 in shown[-2] and shown[-1] == "" and "\x1b" not in capsys.readouterr().out


def test_a_notebook_shows_the_summary_once_in_a_cell(monkeypatch):
    shell = types.SimpleNamespace(execution_count=1)
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    printed, silent = learner().fit(loader()), learner().fit(loader(), progress=False)
    printed._ipython_display_()
    with pytest.raises(NotImplementedError):  # IPython then shows the repr
        silent._ipython_display_()
    shell.execution_count += 1
    with pytest.raises(NotImplementedError):
        printed._ipython_display_()


def test_short_times_keep_their_digits():
    times = [0.0004, 0.0321, 0.9999, 12.34, 61]
    assert list(map(display.duration, times)) == ["0.4 ms", "32 ms", "1.0 s", "12.3 s", "1 min 01 s"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands a parent's peak to its child")
def test_the_memory_is_not_that_of_the_parent_process():
    child = "from minigrad.train.run.sampling import peak_memory_mb; print(peak_memory_mb())"
    parent = f"import subprocess, sys; held = b'x' * 200_000_000; subprocess.run([sys.executable, '-c', {child!r}])"
    assert 10 < float(finish(start_python("-c", parent))[1]) < 200
