"""Each chapter runs, and its `mark` fails the blank exercise and likely mistakes, and passes the solution."""

import runpy
import subprocess
import sys

import pytest

from tests.docs.pages import CHAPTERS, ROOT, blocks, read, runnable
from tests.kernels.cuda.conftest import gpu  # noqa: F401 (a fixture)
from tests.kernels.cuda.test_nvrtc import nvrtc  # noqa: F401 (a fixture)

START = ROOT / "docs" / "course" / "start.py"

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
    4: [("0.5 * dy", "dy"), ("dy + dx", "dx"), ("0.5 * branch", "branch")],
    5: [(' / (1 - 0.9 ** state["t"])', ""), ("weight -= ", "weight = weight - "), ("(i + 1)", "i"), ("0.999", "0.9")],
    6: [("np.exp(x - y)", "np.exp(np.minimum(x, 99)) / np.exp(np.minimum(y, 98))"), ("dy * ", "")],
    7: [(" / q.shape[-1] ** 0.5", ""), ("dproduct.mT @ q", "None"), (".sum(-1,", ".sum(-2,")],
    8: [("(below * below)\n", "below\n"), ("range(len(x))", "range(len(x) // 4 * 4)")],
}


def changed(block, old, new):
    assert old in block.code
    return block._replace(code=block.code.replace(old, new))


def test_there_are_eight_chapters_and_each_ends_in_its_solution():
    assert [int(chapter.name[0]) for chapter in CHAPTERS] == list(MISTAKES) == list(range(1, 9))
    for chapter in CHAPTERS:
        assert runnable(chapter) == [block for block in blocks(chapter) if block.language == "python"]
        assert read(chapter).partition("<details")[2].count("```python") == 1


@pytest.mark.parametrize("chapter", CHAPTERS, ids=lambda chapter: chapter.stem)
def test_the_chapter_runs_and_marks_its_exercise(chapter, namespace, capsys):
    *lesson, solution = runnable(chapter)
    for block in lesson:
        block.run(namespace)
    with pytest.raises((AssertionError, TypeError, ValueError)):
        namespace["mark"]()
    for old, new in MISTAKES[int(chapter.name[0])]:
        mistaken = changed(solution, old, new)
        with pytest.raises(AssertionError):
            mistaken.run(namespace)
    assert "Passed." not in capsys.readouterr().out
    solution.run(namespace)
    assert capsys.readouterr().out.startswith("Passed.")


def test_the_cuda_kernels_compile_run_and_are_marked(nvrtc, gpu, namespace, capsys):  # noqa: F811
    first, *lesson, solution = runnable(CHAPTERS[-1])
    for block in [changed(first, "1_000_000", "1000"), *lesson, solution]:
        block.run(namespace)
    printed = capsys.readouterr().out
    assert "CUDA:" in printed and printed.endswith("Passed.\n")
    for source in (namespace["FORWARD"], namespace["BACKWARD"]):
        binary, log = nvrtc(source, "sm_80")
        assert binary.startswith(b"\x7fELF") and "warning" not in log
    mistaken = changed(solution, "fabsf(x[i])", "x[i]")
    with pytest.raises(AssertionError, match="Not equal"):
        mistaken.run(namespace)


def test_the_emulator_command_catches_a_missing_bounds_check(emulated, tmp_path):
    script = runpy.run_path(str(START))["script"](CHAPTERS[-1])
    path = tmp_path / "chapter8.py"
    path.write_text(script.replace("1_000_000", "1000").replace("if (i < size) ", ""), encoding="utf-8")
    result = subprocess.run(
        [sys.executable, "-m", "tests.docs.emulate", path], cwd=ROOT, capture_output=True, text=True
    )
    assert "KernelFault: softsign" in result.stderr


def test_start_writes_a_chapter_to_solve_and_never_overwrites_it(tmp_path):
    def python(*arguments):
        return subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True)

    assert python(START, "1").returncode == 0
    assert "but nudging gives" in python("chapter1.py").stderr

    path = tmp_path / "chapter1.py"
    path.write_bytes(path.read_bytes().replace(b"dz = 0 * p", b"dz = (p - yes) / 4"))
    again = python(START, "1")
    assert again.returncode == 2 and "chapter1.py exists" in again.stderr
    assert python("chapter1.py").stdout.endswith("Passed.\n")
