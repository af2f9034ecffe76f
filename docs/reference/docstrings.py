"""A Griffe extension that fits the docstrings, which are written to be read in the source, to Markdown."""

import re
import textwrap
from typing import Any

import griffe

COLUMNS = re.compile(r"\S {3,}\S")


def as_markdown(docstring: str) -> str:
    """Fence the paragraphs whose layout matters: those that are indented, or aligned in columns."""
    paragraphs = []
    for paragraph in docstring.split("\n\n"):
        laid_out = paragraph.startswith("    ") or COLUMNS.search(paragraph)
        if laid_out and not paragraph.startswith("|") and "```" not in docstring:
            paragraph = f"```text\n{textwrap.dedent(paragraph)}\n```"
        paragraphs.append(paragraph)
    return "\n\n".join(paragraphs).replace("\n```\n\n```text\n", "\n\n")


class KeepLayout(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **kwargs: Any) -> None:
        if obj.docstring:
            obj.docstring.value = as_markdown(obj.docstring.value)
