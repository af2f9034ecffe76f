"""A hook for MkDocs that makes the course's pages: it runs each chapter in a Jupyter kernel, and shows what came out.

With COURSE_OUTPUTS=no, the pages are made without running anything, and so without outputs.
"""

import base64
import functools
import html
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from latex2mathml.converter import convert
from mkdocs.structure.files import File, Files
from nbclient import NotebookClient

from minigrad.course.notebooks import CHAPTERS, read_chapter

# In the repository, links lead to a chapter's source and from there back to docs/. On the site, all are under docs/.
TO_A_CHAPTER = re.compile(r"(?<=\]\()((?:\.\./)*)\.\./minigrad/course/chapters/")
FROM_A_CHAPTER = "](../../../docs/"
FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def run(notebook: Any) -> Any:
    """Fill in a notebook's outputs. An error in any cell is raised."""
    with tempfile.TemporaryDirectory() as folder:
        sharp = "--InlineBackend.figure_formats=retina"
        return NotebookClient(notebook, timeout=600, extra_arguments=[sharp]).execute(cwd=folder)


def page_of(chapter: Path, solved: Any) -> tuple[str, dict[str, bytes]]:
    """A chapter's Markdown and its figures by name. The outputs are those of `solved`, up to the exercise."""
    outputs = {cell.source: cell.outputs for cell in solved.cells if "outputs" in cell and "tags" not in cell.metadata}
    parts, figures = [], {}
    for cell in read_chapter(chapter, solutions=False).cells:
        if cell.cell_type == "markdown":
            parts.append(cell.source.replace(FROM_A_CHAPTER, "](../"))
            continue
        parts.append(f"```python\n{cell.source}\n```")
        shown = outputs.get(cell.source, [])
        if text := "".join(map(text_of, shown)).rstrip():
            parts.append(f"```{{.text .output .no-copy}}\n{text}\n```")
        for output in filter(is_figure, shown):
            name = f"figures/{chapter.stem}-{len(figures) + 1}.png"
            figures[name] = base64.b64decode(output.data["image/png"])
            parts.append(f'![{cell.metadata["alt"]}]({name}){{.figure width="{width_of(output)}"}}')
    return "\n\n".join(parts) + "\n", figures


def is_figure(output: Any) -> bool:
    return "image/png" in output.get("data", {})


def width_of(figure: Any) -> int:
    return figure.metadata.get("image/png", {}).get("width", 640)


def text_of(output: Any) -> str:
    if output.output_type == "stream":
        return output.text
    return "" if is_figure(output) else output.data["text/plain"] + "\n"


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
    return TO_A_CHAPTER.sub(r"\1course/", markdown)


def on_page_content(content: str, **_: Any) -> str:
    """Turn TeX into MathML, which browsers typeset without a script or a download."""

    def typeset(match: re.Match[str]) -> str:
        mathml = convert(html.unescape(match[2]), display="block" if match[1] == "div" else "inline")
        return f'<{match[1]} class="formula">{mathml}</{match[1]}>'

    return FORMULA.sub(typeset, content)
