"""A Griffe extension that fits the docstrings, which are written to be read in the source, to the reference."""

import re
import textwrap
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import griffe

COLUMNS = re.compile(r"\S {3,}\S")
SECTION = re.compile(r"\w+:\n")  # such as "Args:", which becomes a list


def as_markdown(docstring: str) -> str:
    """Fence the paragraphs whose layout matters: those that are indented, or aligned in columns."""
    paragraphs = []
    for paragraph in docstring.split("\n\n"):
        laid_out = paragraph.startswith("    ") or COLUMNS.search(paragraph)
        if laid_out and not (paragraph.startswith("|") or SECTION.match(paragraph) or "```" in docstring):
            paragraph = f"```text\n{textwrap.dedent(paragraph)}\n```"
        paragraphs.append(paragraph)
    return "\n\n".join(paragraphs).replace("\n```\n\n```text\n", "\n\n")


def exported(module: griffe.Module) -> Iterator[griffe.Object]:
    """What the `__all__` of `module`, and of those below it, lists."""
    for name in module.exports or ():
        if isinstance(name, str) and name in module.members:
            member = module.members[name]
            yield member.final_target if isinstance(member, griffe.Alias) else member
    for member in module.members.values():
        if isinstance(member, griffe.Module):
            yield from exported(member)


def worth_showing(member: Any) -> bool:
    """Documented members, properties and the fields of records. Not `self.x = x`, nor a layer's `backprop`."""
    if member.name.startswith("_"):
        return member.name == "__call__"
    is_field = member.is_attribute and member.annotation and "__init__" not in member.parent.members
    return bool(member.docstring or "property" in member.labels or is_field)


def adopt(kind: griffe.Class, bases: list[griffe.Class]) -> None:
    """Show what a class has from its private bases. `Conv2d` is a bare subclass: its equations are in `Conv`."""
    bare = not any(member.is_function for member in kind.members.values())
    if bare and bases and kind.docstring and bases[0].docstring:
        kind.docstring.value += "\n\n" + bases[0].docstring.value
    for base in bases:
        for name, member in base.members.items():
            if name not in kind.members and member.docstring and worth_showing(member):
                kind.set_member(name, griffe.Alias(name, member))


class FitToReference(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **kwargs: Any) -> None:
        if obj.docstring:
            obj.docstring.value = as_markdown(obj.docstring.value)

    def on_package(self, *, pkg: griffe.Module, **kwargs: Any) -> None:
        public = {item.path: item for item in exported(pkg) if isinstance(item, griffe.Class)}
        for kind in public.values():
            adopt(kind, list(takewhile(lambda base: base.path not in public, kind.mro())))
            for name, member in list(kind.members.items()):
                if name != "__init__" and not worth_showing(member):
                    del kind.members[name]
