"""The reading order comes from a trace of real code. `python -m tests.docs.test_reading_order` renews the page."""

import re
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad import losses, nn, optim
from tests.docs.pages import ROOT, read

PAGE = ROOT / "docs" / "course" / "reading-order.md"
ROW = re.compile(r"^\| `(\S+)` \| \d+ \| \d+ \| (.*) \|$", re.MULTILINE)
TABLE = re.compile(r"(?<=\|---\|--:\|--:\|---\|\n)(?:\|.*\n)+")


def training_step():
    model = nn.Sequential(nn.LR(nn.Linear(8, 16), 0.1), nn.ReLU(), nn.Linear(16, 3))
    loss, optimizer = losses.CrossEntropy(), optim.Adam()
    x, target = np.ones((4, 8), np.float32), np.array([0, 1, 2, 0])

    def step():
        y, trace = model.traced_forward(x)
        _, dy = loss(y, target)
        _, grads = model.backprop(trace, dy)
        optimizer.step(model, grads)

    return step


def product():
    a, b = mg.Tensor(2.0, requires_grad=True), mg.Tensor(3.0, requires_grad=True)
    return lambda: (a * b).backward()


def calls(program):
    """How often a later run of the program enters each file of the package, in the order of the first times."""
    found = Counter()

    def count(frame, event, _):
        path = Path(frame.f_code.co_filename)
        if event == "call" and ROOT / "minigrad" in path.parents:
            found[path.relative_to(ROOT).as_posix()] += 1

    with mg.use_backend("numpy"), pytest.MonkeyPatch.context() as patch:
        patch.delitem(sys.modules, "cupy", raising=False)  # a reader has not imported it, though another test may have
        run = program()
        run()
        sys.setprofile(count)
        try:
            run()
        finally:
            sys.setprofile(None)
    return found


def lines(path):
    return len(read(ROOT / path).splitlines())


def renewed():
    """The page, with its tables in the order of the traces. What to look for in a file is kept."""
    traces = [calls(training_step), calls(product)]

    def table(old):
        notes, trace = dict(ROW.findall(old[0])), traces.pop(0)
        rows = [f"| `{path}` | {lines(path)} | {count} | {notes.get(path, '?')} |\n" for path, count in trace.items()]
        return "".join(rows) + f"| **{len(trace)} files** | {sum(map(lines, trace)):,} | {trace.total()} | |\n"

    return TABLE.sub(table, read(PAGE))


@pytest.mark.parametrize(("position", "program"), [(0, training_step), (1, product)])
def test_every_file_that_runs_is_listed_with_what_to_look_for(position, program):
    notes = dict(ROW.findall(TABLE.findall(read(PAGE))[position]))
    assert list(notes) == list(calls(program)), "run `python -m tests.docs.test_reading_order`"
    assert "?" not in notes.values()


def test_the_counts_are_true():
    if sys.version_info < (3, 12):  # later versions run a comprehension without a call
        assert read(PAGE) == renewed(), "run `python -m tests.docs.test_reading_order`"
    assert all(f"| `{path}` | {lines(path)} |" in read(PAGE) for path, _ in ROW.findall(read(PAGE)))


def test_a_step_can_be_read_in_an_afternoon():
    trace = calls(training_step)
    assert len(trace) <= 18
    assert sum(map(lines, trace)) <= 1800
    assert trace.total() <= 90


if __name__ == "__main__":
    PAGE.write_text(renewed(), encoding="utf-8")
