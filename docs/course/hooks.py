"""Hooks for MkDocs that add the chapters to the site, and typeset mathematics.

With COURSE_OUTPUTS=no, the chapters are not run, and their pages have no outputs.
"""

import functools
import html
import os
import re
from pathlib import Path
from typing import Any

from latex2mathml.converter import convert
from mkdocs.structure.files import File, Files
from pages import page_of, run

from minigrad.course import engine
from minigrad.course.notebooks import CHAPTERS, read_chapter

# In the repository, these links lead to the sources. The site has a page for each chapter, and shows the engine's file.
TO_A_CHAPTER = re.compile(r"(?<=\]\()((?:\.\./)*)\.\./minigrad/course/chapters/")
TO_THE_ENGINE = "[Read the file.](../../minigrad/course/engine.py)"
FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)
FUNCTION_NAME = re.compile(r"\\(?:log|sin|tanh)(?:\^\d)?(?= )")  # the converter leaves no space after one
PRIME = re.compile(r"<msup>(<mi>\w</mi><mi>&#x0203[234];</mi>)</msup>")  # its glyph is small and raised already


@functools.cache  # `mkdocs serve` runs a chapter again only when its text has changed
def built(chapter: Path, _text: bytes) -> tuple[str, dict[str, bytes]]:
    solved = read_chapter(chapter, solutions=True)
    return page_of(chapter, solved if os.environ.get("COURSE_OUTPUTS") == "no" else run(solved))


def on_files(files: Files, config: Any, **_: Any) -> None:
    for chapter in CHAPTERS:
        page, figures = built(chapter, chapter.read_bytes())
        for name, content in {chapter.name: page, **figures}.items():
            files.append(File.generated(config, f"course/{name}", content=content))


def on_page_markdown(markdown: str, **_: Any) -> str:
    source = Path(engine.__file__).read_text(encoding="utf-8")
    markdown = markdown.replace(TO_THE_ENGINE, f"```python\n{source}```")
    return TO_A_CHAPTER.sub(r"\1course/", markdown)


def on_page_content(content: str, **_: Any) -> str:
    """Turn TeX into MathML, which browsers typeset without a script or a download."""

    def typeset(match: re.Match[str]) -> str:
        tex = FUNCTION_NAME.sub(r"\g<0>\\,", html.unescape(match[2]))
        mathml = convert(tex, display="block" if match[1] == "div" else "inline")
        mathml = PRIME.sub(r"<mrow>\1</mrow>", mathml)
        return f'<{match[1]} class="formula">{mathml}</{match[1]}>'

    return FORMULA.sub(typeset, content)
