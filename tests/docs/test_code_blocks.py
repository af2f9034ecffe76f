"""Every Python block of the README and the manual runs. test_course.py runs those of the chapters."""

import re

import pytest

from tests.docs.pages import CHAPTERS, PAGES, blocks, name_of, runnable

PEERS = {"jax", "onnxruntime", "optax", "sklearn", "torch"}


def peers_of(page):
    code = "".join(block.code for block in runnable(page))
    return sorted(PEERS & set(re.findall(r"^\s*(?:import|from) (\w+)", code, re.MULTILINE)))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=name_of(page), marks=[pytest.mark.peers] if peers_of(page) else [])
        for page in PAGES
        if page not in CHAPTERS and runnable(page)
    ],
)
def test_the_page_runs(page, namespace):
    for peer in peers_of(page):
        pytest.importorskip(peer)
    for block in runnable(page):
        block.run(namespace)


def test_no_python_hides_under_another_name():
    hidden = [
        f"{name_of(page)}:{block.line}"
        for page in PAGES
        for block in blocks(page)
        if block.language != "python" and (not block.language or block.language.lower().startswith(("py", "ipy")))
    ]
    assert not hidden, "Name each block's language. Python that cannot run starts `# Not run by the tests: REASON`."


def test_blocks_that_are_not_run_are_still_python():
    for page in PAGES:
        for block in blocks(page):
            if block.language == "python":
                block.compiled()


def test_the_runner_finds_indented_blocks_and_names_the_failing_line(tmp_path, namespace):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\n# Not run by the tests: it fails.\n1 / 0\n```\n"
        "1. A list\n\n    ```python\n    a = 1\n    ```\n"
        "```python\n# Not run by the tests:\nassert a == 2\n```\n"
    )
    first, without_a_reason = runnable(page)
    first.run(namespace)
    with pytest.raises(AssertionError) as failure:
        without_a_reason.run(namespace)
    assert (failure.traceback[-1].path, failure.traceback[-1].lineno + 1) == (page, 12)
