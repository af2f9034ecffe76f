"""The chapters as Jupyter notebooks.

A chapter is one Markdown file in `chapters/`, in the format of Jupytext. Its cell tagged `exercise` has the gaps,
and its last cell, tagged `marking`, marks them. The file of the same name in `chapters/solutions/` fills them in.
"""

import re
from pathlib import Path
from typing import Any

from minigrad.errors import import_extra

CHAPTERS = sorted((Path(__file__).parent / "chapters").glob("*.md"))
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}

CHAPTER_LINK = re.compile(r"\]\((\d\d-[\w-]+)\.md\)")
MANUAL_LINK = re.compile(r"\[([^\]]+)\]\(\.\./\.\./\.\./(docs/[^)#]+)[^)]*\)")


def notebooks(solutions: bool) -> dict[str, str]:
    """The text of each chapter's notebook, by file name. With `solutions`, the exercises are filled in."""
    nbformat = import_extra("nbformat", "course", "Writing the course's notebooks")
    texts = {}
    for chapter in CHAPTERS:
        notebook = read_chapter(chapter, solutions)
        for cell in notebook.cells:
            if cell.cell_type == "markdown":
                cell.source = CHAPTER_LINK.sub(r"](\1.ipynb)", cell.source)
                cell.source = MANUAL_LINK.sub(r"\1 (`\2`)", cell.source)  # the manual is not installed
        texts[f"{chapter.stem}.ipynb"] = nbformat.writes(notebook) + "\n"
    return texts


def read_chapter(chapter: Path, solutions: bool) -> Any:
    """One chapter as a notebook of `nbformat`, with its links as the source has them."""
    jupytext = import_extra("jupytext", "course", "Writing the course's notebooks")
    notebook = jupytext.read(chapter)
    if solutions:
        (place,) = [i for i, cell in enumerate(notebook.cells) if "exercise" in cell.metadata.get("tags", ())]
        notebook.cells[place : place + 1] = jupytext.read(chapter.parent / "solutions" / chapter.name).cells
    notebook.metadata = {"kernelspec": KERNEL}
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number}"  # not random, so that the same source gives the same file
    return notebook
