import re
import runpy
from pathlib import Path


def test_all_three_are_learned_to_the_end(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "toy_problems.py"))["main"]([])
    addition, parity, line = capsys.readouterr().out.splitlines()
    assert "100 of 100 right" in addition
    assert "16 of 16 right" in parity
    assert float(re.search(r"largest error (\S+)", line)[1]) < 0.03
