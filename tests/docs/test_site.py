"""The site builds without a warning, and its reference has every public name."""

import importlib.util
import re
import runpy
import subprocess
import sys

import pytest

from tests.docs.pages import CHAPTERS, ROOT, read
from tests.kernels.cuda.stand_in import require
from tests.test_public_names import pinned


@pytest.fixture(autouse=True)
def docs_extra():
    require(
        all(map(importlib.util.find_spec, ["mkdocs", "material", "mkdocstrings", "latex2mathml"])),
        'pip install ".[docs]"',
    )


def test_the_site_builds_strictly_with_every_public_name(tmp_path, monkeypatch):
    monkeypatch.setenv("COURSE_OUTPUTS", "no")  # test_course.py runs the chapters
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

    shown = {name for page in (tmp_path / "reference").glob("*.html") for name in re.findall(r'id="(.+?)"', read(page))}
    public = {
        f"{module}.{match[0]}"
        for module, lines in pinned().items()
        if module != "minigrad.onnx.exporter"  # minigrad.onnx has its names
        for match in map(re.compile(r"\w+").match, lines)
        if match
    }
    assert not public - shown

    assert "train_on_digits" in read(tmp_path / "course" / "engine.html")
    for chapter in CHAPTERS:
        page = read(tmp_path / "course" / f"{chapter.stem}.html")
        formulas = re.findall(r"<math .*?</math>", page, re.DOTALL)
        assert formulas and "\\" not in "".join(formulas) and "$" not in page, chapter.name
        assert not re.search(r"&#x0203[234];</m[io]></msup>", page), "a prime is raised twice"


def test_equations_keep_their_layout():
    as_markdown = runpy.run_path(str(ROOT / "docs" / "reference" / "docstrings.py"))["as_markdown"]
    docstring = "A layer.\n\ny = x      dx = dy\n\nUse it so:\n\n    a()\n\n    b()"
    assert (
        as_markdown(docstring)
        == "A layer.\n\n```text\ny = x      dx = dy\n```\n\nUse it so:\n\n```text\na()\n\nb()\n```"
    )
