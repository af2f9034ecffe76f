"""The README as a newcomer runs it: in new processes that print into a pipe, which on Windows is not UTF-8."""

import os
import shlex
import subprocess
import sys

import pytest

from tests.docs.pages import ROOT, blocks, runnable

README = ROOT / "README.md"


def python(folder, *arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout


def test_the_example_prints(tmp_path):
    (tmp_path / "example.py").write_text("".join(block.code for block in runnable(README)), encoding="utf-8")
    assert b"Linear" in python(tmp_path, "example.py")


def test_the_commands_that_download_nothing(tmp_path):
    pytest.importorskip("matplotlib")
    pytest.importorskip("onnx")
    lines = [line for block in blocks(README) if block.language == "sh" for line in block.code.splitlines()]
    commands = [line for line in lines if line.startswith("minigrad ") and "downloads" not in line]
    output = b"".join(python(tmp_path, "-m", *shlex.split(line, comments=True)) for line in commands)
    assert b"nan" not in output.split()
    assert {".h5", ".html", ".onnx", ".py"} <= {path.suffix for path in tmp_path.rglob("*")}
