import re

import pytest

from tests.docs.pages import ROOT, read

RUNS_A_PROGRAM = re.compile(r'\["main"\]|run_name="__main__"|sys\.executable')


@pytest.mark.parametrize("example", sorted(path.name for path in (ROOT / "examples").glob("*.py")))
def test_some_test_runs_the_example(example):
    """To borrow one of its functions is not enough: a test must name the file and run its program."""
    sources = map(read, (ROOT / "tests").rglob("test_*.py"))
    assert any(f'{example}"' in text and RUNS_A_PROGRAM.search(text) for text in sources), "add one to tests/examples"
