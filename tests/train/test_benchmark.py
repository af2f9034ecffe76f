import re

import pytest

import minigrad as mg
from bench import learner


def test_the_benchmark_reports_each_loop_and_each_size(monkeypatch, capsys):
    monkeypatch.setenv("MINIGRAD_BACKEND", "numpy")
    monkeypatch.setattr(learner, "STEPS_IN_EPOCH", 2)
    monkeypatch.setattr(learner, "FEWER_ROWS", 40)
    with mg.use_backend("numpy"):
        assert learner.main(["overhead", "hdf5", "--rounds", "1"]) == 0
    out = capsys.readouterr().out
    assert len(re.findall(r"[+-]\d+\.\d%", out)) == 6 and "HDF5, 400 rows: command" in out
    with pytest.raises(mg.MinigradError, match="no part 'rows'"):
        learner.main(["rows"])
