"""The pages of the manual, their code blocks, and a way to run those."""

import re
import textwrap
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import minigrad as mg
from minigrad.course.notebooks import CHAPTERS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), *CHAPTERS]

FENCE = re.compile(r"^( *)(```+|~~~+) *(\w*)[^\n]*\n(.*?)^\1\2 *$", re.DOTALL | re.MULTILINE)
EXCUSE = re.compile(r"# Not run by the tests: \S+ \S+")


class Block(NamedTuple):
    page: Path
    line: int  # of its opening fence
    language: str
    code: str

    def compiled(self):
        """With the page's own name and line numbers, so that a traceback leads there."""
        return compile("\n" * self.line + self.code, str(self.page), "exec")

    def run(self, namespace):
        exec(self.compiled(), namespace)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def read(page):
    return page.read_text(encoding="utf-8")


def blocks(page):
    text = read(page)
    return [
        Block(page, text.count("\n", 0, match.start()) + 1, match[3], textwrap.dedent(match[4]))
        for match in FENCE.finditer(text)
    ]


def runnable(page):
    return [block for block in blocks(page) if block.language == "python" and not EXCUSE.match(block.code)]


def prose(page):
    return FENCE.sub("", read(page))


@contextmanager
def session():
    """A namespace as a script has it. The backend and the threads that the script chooses end with it."""
    threads = mg.get_num_threads()
    try:
        with mg.use_backend(mg.get_backend()):
            yield {"__name__": "__main__"}
    finally:
        mg.set_num_threads(threads)
