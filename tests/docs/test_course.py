"""Each chapter runs in a Jupyter kernel. Its `mark` passes the solution, and fails the blank and likely mistakes."""

import json
import runpy
import subprocess
import sys

import pytest

from minigrad.course.notebooks import notebooks, read_chapter
from tests.docs.pages import CHAPTERS, ROOT
from tests.kernels.cuda.conftest import gpu  # noqa: F401 (a fixture)
from tests.kernels.cuda.test_nvrtc import nvrtc  # noqa: F401 (a fixture)

jupytext, nbformat = pytest.importorskip("jupytext"), pytest.importorskip("nbformat")

# By chapter: a piece of the solution, and a slip that a learner may make there.
MISTAKES = {
    1: [("(p - yes) / len(x)", "p - yes"), ("(p - yes)", "(yes - p)")],
    2: [('"second": second_grads', '"second": {}'), ("return dx,", "return -dx,")],
    3: [
        ("return dy * (1 + wave),", "dy *= 1 + wave\n        return dy,"),
        ("return x + np.sin(a * x) ** 2 / a, x", "kept = x.copy(); x += np.sin(a * x) ** 2 / a; return x, kept"),
        (
            ", x\n\n    def backprop(self, x, dy):",
            ", setattr(self, 'x', x)\n\n    def backprop(self, _, dy):\n        x = self.x",
        ),
        ("    def traced_forward", "    def forward(self, x):\n        return x\n\n    def traced_forward"),
        ("** 2 / a, x", "** 2 / a"),
        ("da.sum(0)", "da.mean(0)"),
        (" - np.sin(a * x) ** 2 / a**2", ""),
        ("(1 + wave)", "wave"),
    ],
    4: [("q) / batch", "q)"), (" + epsilon / classes", ""), ("- q)", "- np.eye(classes)[labels])")],
    5: [("0.5 * dy", "dy"), ("dy + dx", "dx"), ("0.5 * branch", "branch")],
    6: [(' / (1 - 0.9 ** state["t"])', ""), ("weight -= ", "weight = weight - "), ("(i + 1)", "i"), ("0.999", "0.9")],
    7: [(" / (1 - self.p)", ""), (">=", "<"), ("dy * trace", "dy"), ("not self.training", "False")],
    8: [("dy * self.weight.data", "dy"), (" - unit * mean(dunit * unit)", ""), (".sum(0)", ".mean(0)")],
    9: [("largest * dy", "(0 * largest + 0.25) * dy"), ("max((3, 5), keepdims", "max(5, keepdims")],
    10: [("np.exp(x - y)", "np.exp(np.minimum(x, 99)) / np.exp(np.minimum(y, 98))"), ("dy * ", "")],
    11: [(" + from_later", ""), ("(h[t] - g", "(h[t + 1] - g"), ("(df, dg), {}", "(None, dg), {}")],
    12: [(" / q.shape[-1] ** 0.5", ""), ("dproduct.mT @ q", "None"), (".sum(-1,", ".sum(-2,")],
    13: [("np.add.at(dweight, ids, dy)", "dweight[ids] += dy"), ('{"weight": dweight}', "{}")],
    14: [(" * v))(w)", "))(w) * v"), ("mg.grad(f)(w) * v", "f(w) * v")],
    15: [("(below * below)\n", "below\n"), ("range(len(x))", "range(len(x) // 4 * 4)")],
}


each_chapter = pytest.mark.parametrize("chapter", CHAPTERS, ids=lambda chapter: chapter.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def exercise(notebook):
    (cell,) = [cell for cell in notebook.cells if "exercise" in cell.metadata.get("tags", ())]
    return cell.source


def changed(code, old, new):
    assert old in code
    return code.replace(old, new)


@each_chapter
def test_the_chapter_runs_marks_its_exercise_and_makes_a_page(chapter):
    pytest.importorskip("nbclient")
    pages = runpy.run_path(str(ROOT / "docs" / "course" / "pages.py"))
    solved = read_chapter(chapter, solutions=True)
    lesson, solution = code_cells(solved), exercise(solved)
    blank = exercise(read_chapter(chapter, solutions=False))
    attempts = [
        nbformat.v4.new_code_cell(f"{code}\nmark()", metadata={"tags": ["raises-exception"]})
        for code in [blank, *(changed(solution, *slip) for slip in MISTAKES[int(chapter.name[:2])])]
    ]
    solved.cells += attempts
    pages["run"](solved)

    assert lesson[-1].outputs[0].text.startswith("Passed.")
    assert not [output.text for cell in lesson for output in cell.outputs if output.get("name") == "stderr"]
    untouched, *slips = [cell.outputs[-1].get("ename") for cell in attempts]
    assert untouched and set(slips) <= {"AssertionError", "GradientError"}, slips

    page, figures = pages["page_of"](chapter, solved)
    assert figures and all(name in page and png.startswith(b"\x89PNG") for name, png in figures.items())
    assert "$$" in page and "{.text .output" in page
    assert blank in page and solution not in page


def test_the_code_is_formatted_to_fit_a_page():
    pytest.importorskip("ruff")
    command = ["ruff", "format", "--isolated", "--line-length=80", "--diff", *CHAPTERS[0].parent.rglob("*.md")]
    result = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    code = [
        cell.source for chapter in CHAPTERS for key in (False, True) for cell in code_cells(read_chapter(chapter, key))
    ]
    assert not [line for line in "\n".join(code).splitlines() if len(line) > 80]


def test_only_the_key_has_solutions_and_links_lead_to_notebooks():
    blank, key = notebooks(solutions=False), notebooks(solutions=True)
    assert [int(name[:2]) for name in blank] == list(MISTAKES) == list(range(1, 16))
    assert blank == notebooks(solutions=False)
    for name, text in blank.items():
        nbformat.validate(json.loads(text))
        assert "NotImplementedError" in text and "NotImplementedError" not in key[name]
        assert ".md)" not in text and "../" not in text
    assert "(02-four-methods.ipynb)" in blank["01-neuron.ipynb"]


def kernels_script():
    """The last chapter, solved, as its text says to run it in the emulator."""
    script = jupytext.writes(read_chapter(CHAPTERS[-1], solutions=True), fmt="py")
    return changed(script, "[100, 1000, 10_000, 100_000, 1_000_000, 4_000_000]", "[100]")


def test_the_cuda_kernels_compile_run_and_are_marked(nvrtc, gpu, namespace, capsys, monkeypatch):  # noqa: F811
    monkeypatch.setattr("matplotlib.pyplot.show", lambda: None)
    exec(kernels_script(), namespace)
    printed = capsys.readouterr().out
    assert "cuda:" in printed and printed.endswith("Passed.\n")
    for source in (namespace["FORWARD"], namespace["BACKWARD"]):
        binary, log = nvrtc(source, "sm_80")
        assert binary.startswith(b"\x7fELF") and "warning" not in log
    namespace["BACKWARD"] = changed(namespace["BACKWARD"], "fabsf(x[i])", "x[i]")
    with pytest.raises(AssertionError, match="Not equal"):
        namespace["mark"]()


def test_the_emulator_command_catches_a_missing_bounds_check(emulated, tmp_path):
    path = tmp_path / "15-kernels.py"
    path.write_text(changed(kernels_script(), "if (i < size) ", ""), encoding="utf-8")
    result = subprocess.run(
        [sys.executable, "-m", "tests.docs.emulate", path], cwd=ROOT, capture_output=True, text=True
    )
    assert "KernelFault: softsign" in result.stderr
