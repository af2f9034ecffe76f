import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.cli import main


def test_a_wrong_kernel_shows_as_a_difference():
    @mg.op
    def double(x):
        return 2 * x

    @double.kernel("cpu")
    def _(x):
        return 3 * x

    compared = mg.compare(double, [10, (4, 5)], seconds=0)
    assert [(row.size, row.backend, row.bytes) for row in compared.rows[1:3]] == [
        (10, "cpu", 80),
        ((4, 5), "numpy", 160),
    ]
    assert [row.difference for row in compared.rows] == pytest.approx([0, 0.5, 0, 0.5])
    assert "double" in str(compared)


def test_flops_are_counted_or_unknown():
    subjects = {"layer": nn.Linear(8, 3), "product": lambda x: x @ x.T, "opaque": lambda x: len(x.tobytes())}
    compared = mg.compare(subjects, [4], lambda n: np.ones((n, 8), np.float32), backends=["numpy"], seconds=0)
    assert [row.flops for row in compared.rows] == [2 * 4 * 8 * 3, 2 * 4 * 8 * 4, None]
    with pytest.raises(mg.MinigradError, match="opaque"):
        compared.roofline()


def test_the_command_lists_the_suites(capsys):
    assert main(["bench"]) == 0 and "steps" in capsys.readouterr().out
    assert main(["bench", "ops", "no-such-op"]) == 2
