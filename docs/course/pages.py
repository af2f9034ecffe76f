"""Runs a chapter in a Jupyter kernel, and makes a page of Markdown from its cells and what came out of them."""

import base64
import os
import tempfile
from pathlib import Path
from typing import Any

from nbclient import NotebookClient
from traitlets.config import Config

from minigrad.course.notebooks import read_chapter


def run(notebook: Any) -> Any:
    """Fill in a notebook's outputs. An error in any cell is raised."""
    with tempfile.TemporaryDirectory() as folder:
        # Socket files where there are any: another program can take a TCP port between its choice and its use.
        files = {"transport": "ipc", "ip": os.path.join(folder, "kernel")}
        config = Config({"KernelManager": files if os.name == "posix" else {"transport_encryption": "auto"}})
        sharp = "--InlineBackend.figure_formats=retina"
        return NotebookClient(notebook, config=config, timeout=600, extra_arguments=[sharp]).execute(cwd=folder)


def page_of(chapter: Path, solved: Any) -> tuple[str, dict[str, bytes]]:
    """A chapter's Markdown and its figures by name. The outputs are those of `solved`, up to the exercise."""
    outputs = {cell.source: cell.outputs for cell in solved.cells if "outputs" in cell and "tags" not in cell.metadata}
    parts, figures = [], {}
    for cell in read_chapter(chapter, solutions=False).cells:
        if cell.cell_type == "markdown":
            parts.append(cell.source.replace("](../../../docs/", "](../"))
            continue
        parts.append(f"```python\n{cell.source}\n```")
        shown = outputs.get(cell.source, [])
        if text := "".join(map(text_of, shown)).rstrip():
            parts.append(f"```{{.text .output .no-copy}}\n{text}\n```")
        for output in filter(is_figure, shown):
            name = f"figures/{chapter.stem}-{len(figures) + 1}.png"
            figures[name] = base64.b64decode(output.data["image/png"])
            parts.append(f"![{cell.metadata['alt']}]({name}){{.figure {width_of(output)}}}")
    return "\n\n".join(parts) + "\n", figures


def is_figure(output: Any) -> bool:
    return "image/png" in output.get("data", {})


def width_of(figure: Any) -> str:
    """The attribute that shrinks a figure which was drawn at twice its size."""
    return f'width="{figure.metadata["image/png"]["width"]}"' if "image/png" in figure.metadata else ""


def text_of(output: Any) -> str:
    if output.output_type == "stream":
        return output.text
    return "" if is_figure(output) else output.data["text/plain"] + "\n"
