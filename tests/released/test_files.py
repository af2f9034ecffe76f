"""Files that commit bd5d5b1 saved open, give the results that it gave, and train on as it did."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from minigrad import train
from tests.cli.commands import attempt, succeed
from tests.released.problems import OWN_NETWORK, TRAIN_ON_TABLE, fit, history, run_imported

FILES = Path(__file__).with_name("files")


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FILES, tmp_path / "files", ignore=shutil.ignore_patterns("imported")))


def assert_recorded(results, path):
    with np.load(path) as recorded:
        for name, expected in recorded.items():
            np.testing.assert_allclose(results[name], expected, rtol=1e-4, atol=1e-5, err_msg=name)
            assert np.shape(results[name]) == expected.shape, name
            assert not isinstance(results[name], np.ndarray) or results[name].dtype == expected.dtype, name


def assert_recorded_answers(directory, source, backend):
    recorded = json.loads(Path(f"{directory}.json").read_text())
    scores = succeed("evaluate", directory, source, "--json", "--backend", backend).json
    assert {name: scores[name] for name in recorded["evaluate"]} == pytest.approx(recorded["evaluate"], rel=1e-3)
    predicted = succeed("predict", directory, source, "--json", "--backend", backend).json
    assert predicted["columns"] == recorded["predict"]["columns"]
    for row, expected in zip(predicted["rows"], recorded["predict"]["rows"], strict=True):
        assert row == [cell if isinstance(cell, str) else pytest.approx(cell, rel=1e-3) for cell in expected]


def test_a_fit_that_stopped_in_mid_epoch_ends_as_the_unbroken_one(backend):
    assert len(train.read_run("stopped_fit").epochs) == 1
    model = fit("stopped_fit", seed=7, resume=True)  # another seed, so that all must come from the checkpoint
    assert_recorded(model.state_dict() | history("stopped_fit"), "stopped_fit.npz")
    assert train.read_run("stopped_fit").status == "finished"


def test_a_train_command_that_was_interrupted_in_mid_epoch_ends_as_the_unbroken_one(backend):
    before = train.read_run("stopped_train")
    assert (before.status, len(before.epochs)) == ("interrupted", 1)
    succeed(*TRAIN_ON_TABLE, *OWN_NETWORK, "--out", "stopped_train", "--resume", "--backend", backend)
    assert train.read_run("stopped_train").epochs[0] == before.epochs[0]  # with its timings, so it did not start again
    assert_recorded_answers("stopped_train", "houses.csv", backend)


@pytest.mark.parametrize(
    ("directory", "source"), [("regression", "houses.csv"), ("classes", "houses.csv"), ("cnn", "images.npz")]
)
def test_a_run_directory_predicts_and_evaluates(backend, directory, source):
    assert_recorded_answers(directory, source, backend)


def test_a_run_directory_gives_a_report():
    pytest.importorskip("matplotlib")
    assert attempt("report", "stopped_train").status == 0
    assert "stopped_train" in Path("stopped_train/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("family", sorted(path.name for path in (FILES / "imported").iterdir()))
def test_generated_source_runs_and_trains(backend, family):
    folder = FILES / "imported" / family
    assert_recorded(run_imported(folder), folder / "results.npz")
