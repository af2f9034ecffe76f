"""`minigrad course` and `minigrad grade`."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from minigrad.course.assignments.exercises import EXERCISES
from minigrad.course.assignments.handout import replace_bodies, solution
from minigrad.course.grading import processes
from tests.cli.commands import attempt
from tests.docs.pages import ROOT


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_from_a_wheel_the_key_earns_full_marks_and_the_untouched_course_none(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("minigrad", "kernels", "bench"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)

    def python(*arguments, status=0):
        environment = os.environ | {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": ""}
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True)
        assert done.returncode == status, done
        return done.stdout.decode().splitlines()[-1]

    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--no-cache-dir"]
    python("-m", "pip", "install", *offline, "--target", site, source)  # builds the wheel, and installs that
    shutil.rmtree(source)
    assert python("-c", "import minigrad; print(minigrad.__file__)").startswith(str(site))

    for folder, options, status, mark in [("key", ["--solutions"], 0, "passed"), ("new", [], 1, "unwritten")]:
        python("-m", "minigrad", "course", folder, *options)
        before = contents(tmp_path / folder)
        result = json.loads(python("-m", "minigrad", "grade", folder, "--json", "--timeout", "120", status=status))
        assert [row["status"] for row in result["exercises"]] == [mark] * len(EXERCISES)
        assert (result["passed"], result["total"]) == (0 if status else len(EXERCISES), len(EXERCISES))
        assert contents(tmp_path / folder) == before and any(path.suffix == ".ipynb" for path in before)


def test_the_course_overwrites_nothing_and_restores_what_is_missing(tmp_path):
    assert attempt("course", tmp_path).status == 0
    (tmp_path / "assignments/engine.py").write_text("my work")
    before = contents(tmp_path)
    (tmp_path / "assignments/cnn.py").unlink()

    refused = attempt("course", tmp_path, "--solutions")
    assert refused.status == 2 and "new folder" in refused.err and not (tmp_path / "assignments/cnn.py").exists()
    again = attempt("course", tmp_path)
    assert "Wrote 1 of" in again.out and "engine.py" in again.out and contents(tmp_path) == before


def test_bad_input_is_refused(tmp_path):
    (tmp_path / "assignments").write_text("a file")
    for arguments, words in [(["course"], "needs a folder"), (["grade"], "has no engine.py")]:
        result = attempt(*arguments, tmp_path)
        assert result.status == 2 and words in result.err
    assert os.listdir(tmp_path) == ["assignments"]
    (tmp_path / "engine.py").touch()
    assert "Give its folder" in attempt("grade", tmp_path / "engine.py").err
    assert "no assignment or exercise 1.9" in attempt("grade", tmp_path, "--only", "1", "1.9").err


def test_a_crash_or_an_endless_loop_costs_that_exercise_alone(tmp_path):
    bodies = {
        "ReLU.backprop": "while True: print(dy)",
        "Linear.backprop": "import os; os._exit(3)",
        "cross_entropy": "kept = []\nwhile True: kept.append(np.ones(10**6))",
        "Module.update": "input()",
        "LR.update": "self.update(applyer, grads)",
        "Adam.move": "raise SystemExit",
    }
    (tmp_path / "engine.py").write_text(replace_bodies(solution("engine.py"), bodies), encoding="utf-8")
    endless = attempt("grade", tmp_path, "--only", "1.1", "--timeout", "1", "--json").json["exercises"]
    result = attempt("grade", tmp_path, "--only", "1.2", "1.3", "1.4", "2", "4.1", "--json")
    expected = [
        ("stopped", "still running after 1 s"),
        ("crashed", "status 3"),
        ("passed", ""),
        ("stopped", "512 MB of memory, at engine.py, line"),
        ("crashed", "EOFError"),
        ("crashed", "RecursionError"),
        ("crashed", "SystemExit"),
        ("passed", ""),
        ("wrong", "There is no cnn.py"),
    ]
    assert result.status == 1 and "2 of 8 passed." in result.out
    for row, (status, words) in zip(endless + result.json["exercises"], expected, strict=True):
        assert row["status"] == status and words in row["message"], row


def test_what_was_left_in_for_debugging_costs_no_mark(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")  # as on Windows
    body = "print('∂y', dy)\nbreakpoint()\nreturn dy * trace, {}"
    (tmp_path / "engine.py").write_text(replace_bodies(solution("engine.py"), {"ReLU.backprop": body}), "utf-8")
    assert list(processes.grade(tmp_path, EXERCISES[:1], 20)) == [("passed", "")]


@pytest.mark.parametrize(("pause", "seconds", "status"), [(1.5, 1.4, "passed"), (1000, 0.2, "stopped")])
def test_the_limit_counts_processor_time_but_ends_an_endless_wait(pause, seconds, status, tmp_path):
    (tmp_path / "engine.py").write_text(f"{solution('engine.py')}import time\ntime.sleep({pause})", "utf-8")
    assert [mark.status for mark in processes.grade(tmp_path, EXERCISES[:1], seconds)] == [status]


def test_a_worker_that_cannot_stop_itself_is_killed(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "GRACE_SECONDS", 1)
    monkeypatch.setattr(processes, "WAIT_FACTOR", 1)
    never_yields = "import itertools\nsum(itertools.repeat(0))"  # a loop in C, during which no other thread runs
    (tmp_path / "engine.py").write_text(never_yields)
    assert list(processes.grade(tmp_path, EXERCISES[:1], 1)) == [("stopped", "It was still running after 1 s.")]


@pytest.mark.parametrize("name", ["minigrad", "minigrad.cli"])
def test_the_course_is_not_imported_with_the_library(name):
    subprocess.run(
        [sys.executable, "-c", f"import sys, {name}; assert 'minigrad.course' not in sys.modules"], check=True
    )
