import json
import re
import shutil
import sys
from html import unescape

import numpy as np
import pytest

from minigrad import train, viz
from tests.cli.commands import attempt, succeed
from tests.viz.models import fit, mlp


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(runs, tmp_path):
    return shutil.copytree(runs["mlp"], tmp_path / "run")


def words(path):
    """The text that a reader sees."""
    source = re.sub(r"<(style|script).*?</\1>", "", path.read_text("utf-8"), flags=re.S)
    return " ".join(unescape(re.sub("<[^>]*>", " ", source)).split())


def test_one_run(run):
    assert attempt("report", run).out == f"The report is in {run / 'report.html'}.\n"
    text, held = words(run / "report.html"), train.read_run(run)
    best = min(held.epochs, key=lambda epoch: epoch["valid_loss"])
    assert f"{held.epochs[-1]['valid_loss']:.4f} best {best['valid_loss']:.4f} in epoch {best['epoch']}" in text
    first = [held.mistakes[name][0] for name in ("row", "target", "predicted")]
    assert "takes it {} {} {}".format(*first) in text
    for part in "learning rate", "Gradient norm", "Update-to-weight ratio", "0.weight (7, 12)", "of 16 right":
        assert part in text


def test_several_runs_are_compared_and_told_apart(rng, tmp_path):
    for folder, lr in ("a", 0.01), ("b", 0.02):
        fit(*mlp(rng), f"{folder}/run", lr=lr, epochs=1)
    assert attempt("report", "a/run", "b/run").status == 0
    text = words(tmp_path / "report.html")
    differences = text[text.index("What differs") : text.index("Curves")]
    assert re.search(r"a/run Adam.*0\.01.* b/run Adam.*0\.02", differences) and "eps" not in differences


def test_a_regression_from_the_command_line_is_shown_in_its_own_units(rng, tmp_path):
    x = rng.standard_normal((40, 3))
    np.savez("data.npz", x=x, y=500_000 + 1000 * x[:, 0])
    succeed("train", "data.npz", "--epochs", 2, "--out", "run")
    run = train.read_run("run")
    assert list(run.snapshots) == [0, 1, 2]
    assert re.search(r"takes it \d (49|50)\d,\d\d\d (49|50)\d,\d\d\d ", words(viz.report("run")))


@pytest.mark.parametrize("cause", ["it has no run.json", "there is no such folder", "Cannot read"])
def test_a_directory_without_a_run_gives_one_message_and_no_page(cause, run, tmp_path):
    if cause != "there is no such folder":
        (tmp_path / "other").mkdir()
    if cause == "Cannot read":
        (tmp_path / "other/run.json").write_text('{"format": "mini')
    result = attempt("report", run, "other")
    assert result.status == 2 and cause in result.err and len(result.err.splitlines()) == 1
    assert not list(tmp_path.rglob("*.html"))


def test_a_run_that_has_only_begun(run, tmp_path):
    (tmp_path / "begun").mkdir()
    shutil.copy(run / "run.json", "begun")
    text = words(viz.report("begun"))
    for part in "report is partial", "No step has been logged", "No gradients", "No weights", "No mistakes", "Adam":
        assert part in text


def test_a_run_whose_files_were_cut_short(run):
    lines = (run / "log.jsonl").read_text().splitlines(keepends=True)
    (run / "log.jsonl").write_text("".join(lines[:3]) + lines[3][:20])
    for path in run / "mistakes.npz", run / "snapshots/step-000000004.h5", run / "checkpoints/step-000000008.h5":
        path.write_bytes(path.read_bytes()[:300])
    text = words(viz.report(run))
    assert "unfinished 0 2" in text and "could not be read: step-000000004.h5" in text
    assert "Gradient norm" in text and "step 8" in text and "No mistakes" in text


def test_files_with_the_wrong_things_in_them(run, runs):
    settings = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(settings | {"about": [1], "higher_is_better": 3, "model": None}))
    odd = [
        {"kind": "step", "step": 9, "loss": "high", "lr": [1]},
        {"kind": "step", "step": 10, "loss": 1e308, "lr": None},
        {"kind": "layers", "step": 9, "gradient_norm": 7, "update_ratio": {"new": "x"}},
        {"kind": "epoch", "step": 9, "epoch": "three", "valid_loss": None, "table": [[1]], "seconds": {}},
    ]
    with (run / "log.jsonl").open("a") as log:
        log.writelines(json.dumps(record) + "\n" for record in odd)
    np.savez(run / "mistakes.npz", row=np.arange(2), input=np.array(3))
    shutil.copy(runs["cnn"] / "snapshots/step-000000000.h5", run / "snapshots")
    text = words(viz.report(run))
    assert "mistakes.npz does not hold" in text and "step-000000000.h5" in text and "Gradient norm" in text


def test_a_run_that_diverged_says_why(rng):
    model, x, target = mlp(rng)
    x[9] = np.nan
    with pytest.raises(train.DivergenceError):
        fit(model, x, target, "run")
    assert "Training diverged at step 3" in words(viz.report("run"))


def test_only_its_own_page_is_replaced_unasked(run):
    page = viz.report(run)
    assert viz.report(run) == page
    page.write_text("my notes")
    assert "is not a report of minigrad's" in attempt("report", run).err and page.read_text() == "my notes"
    assert "ends in .html" in attempt("report", run, "--out", run / "run.json").err
    assert "there is no folder" in attempt("report", run, "--out", "nowhere/page.html").err
    assert "1 to 12 run directories" in attempt("report", *[run] * 13).err


def test_without_matplotlib(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    for result in attempt("report", run), attempt("train", "digits", "--film", "film.gif"):
        assert result.status == 2 and 'pip install ".[viz]"' in result.err and not result.out
