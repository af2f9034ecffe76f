"""Real ranks under a real `mpiexec`, on this machine's loopback. CI sets MINIGRAD_REQUIRE_MPI, so it cannot skip."""

import json
import os
import sys

import numpy as np
import pytest

import minigrad as mg
from minigrad import train
from minigrad.records import files
from minigrad.train import distributed
from minigrad.train.run.directory import as_json
from tests.train import mpi_jobs
from tests.train.problems import assert_same_weights, in_two_ranks, learner, loader, untimed


def launch(job, folder):
    return in_two_ranks(mpi_jobs.__file__, job, folder)


def test_two_ranks_match_one_process(tmp_path):
    status, out, errors = launch("alike", tmp_path)
    assert status == 0, errors
    first, second = (json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(2))
    assert first == second
    assert out.count("epoch 3/3") == 1 and train.read_run(tmp_path / "loader").settings["ranks"] == 2
    assert "layer '0'" in first["diverged"] and first["threads"] <= max(1, os.cpu_count() // 2)
    with mg.use_backend("numpy"):
        expected = mg.flatten(as_json(mpi_jobs.plain_runs(tmp_path / "alone")))
    actual = mg.flatten(first)
    assert len(expected) > 500
    for path, value in expected.items():
        assert actual[path] == pytest.approx(value, abs=1e-5, rel=1e-6), path


def test_a_rank_that_fails_ends_the_job_and_the_job_resumes(tmp_path):
    for job, words in [("raises", "Rank 1 of 2 failed"), ("killed", ""), ("terminated", "--resume")]:
        status, _, errors = launch(job, tmp_path / job)
        assert status != 0 and words in errors, errors
        assert max(train.read_run(tmp_path / job).checkpoints) in (7, 8)
    status, _, errors = launch("resumed", tmp_path)
    assert status == 0, errors
    unbroken = train.read_run(tmp_path / "unbroken")
    for job in ("raises", "killed", "terminated"):
        run = train.read_run(tmp_path / job)
        assert_same_weights(*(files.read(each.last_checkpoint).sections["model"] for each in (run, unbroken)))
        ours, theirs = (list(mg.flatten(untimed(each.epochs)).values()) for each in (run, unbroken))
        np.testing.assert_allclose(ours, theirs, rtol=1e-12)


def test_a_rank_that_leaves_keeps_no_other_waiting(tmp_path):
    status, out, errors = launch("leaves", tmp_path)
    assert status != 0 and out.startswith("alone 0.") and "every rank must take part" in errors


@pytest.fixture
def launched_without_mpi4py(monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    distributed.default_group.cache_clear()
    yield
    distributed.default_group.cache_clear()


@pytest.mark.usefixtures("launched_without_mpi4py")
def test_mpiexec_without_mpi4py_is_an_error_unless_mpi_is_off(monkeypatch):
    with pytest.raises(mg.MinigradError, match=r"2 processes needs mpi4py.*\[mpi\]"):
        learner().fit(loader())
    monkeypatch.setenv("MINIGRAD_MPI", "0")
    assert (train.rank(), train.ranks()) == (0, 1)
