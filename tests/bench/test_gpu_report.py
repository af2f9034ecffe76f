"""The report is one file whatever its parts do. Here they are small programs, since there may be no card."""

import sys
from pathlib import Path

from bench import gpu_report
from bench.__main__ import main
from bench.gpu_report import PARTS, Part


def python(title, code, seconds=60, essential=False):
    return Part(title, [sys.executable, "-c", code], seconds, essential)


def test_the_limits_add_up_to_less_than_ten_minutes_and_the_tests_exist():
    assert sum(part.seconds for part in PARTS) < 600
    paths = [word for part in PARTS for word in part.command if word.startswith("tests/")]
    assert paths and all((gpu_report.ROOT / path).exists() for path in paths)


def test_a_part_that_fails_or_hangs_costs_only_itself(tmp_path):
    parts = [
        Part("missing", [str(tmp_path / "no such program")], 5),
        python("hangs", "import time; time.sleep(60)", 0.2),
        python("fails", "print('a PASSED [ 50%]'); print('b FAILED [100%]'); raise SystemExit(1)"),
        python("works", "import os; print(os.environ['MINIGRAD_TEST_BACKENDS'], os.path.expanduser('~/x'))"),
    ]
    assert not gpu_report.write(tmp_path / "report.txt", parts)
    text = (tmp_path / "report.txt").read_text(encoding="utf-8")
    for expected in ("missing: could not start", "hangs: stopped", "fails: failed", "works: passed", "cuda "):
        assert expected in text
    assert "1 tests passed.\nb FAILED" in text and f"{Path.home() / 'x'}" not in text


def test_without_a_gpu_it_stops_and_says_why(tmp_path, monkeypatch, capsys):
    parts = [python("first", "raise SystemExit('no driver')", essential=True), python("second", "")]
    monkeypatch.setattr(gpu_report, "PARTS", parts)
    assert main(["gpu-report", "--output", str(tmp_path / "report.txt")]) == 2
    assert "no driver" in capsys.readouterr().out
    assert "second" not in (tmp_path / "report.txt").read_text(encoding="utf-8")
    assert main(["gpu-report", "--output", str(tmp_path / "no folder" / "report.txt")]) == 2
