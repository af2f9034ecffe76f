"""Choosing parameters or modules by their paths, with patterns such as `blocks.0` or `*.weight`."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

from minigrad.errors import ConfigError, InputTypeError

Patterns: TypeAlias = str | Sequence[str]


def matching(paths: Collection[str], patterns: Patterns | None, kind: str = "parameter") -> list[str]:
    """The paths that a pattern fits, and all that lie under those, in order. `*` stands for any text, dots included.

    None chooses all. A pattern that fits nothing is refused, since it is most likely misspelt.
    """
    chosen = set()
    for pattern in as_patterns("*" if patterns is None else patterns):
        found = [path for path in paths if fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}.*")]
        if not found:
            some = ", ".join(list(paths)[:6]) + ", ..." * (len(paths) > 6)
            raise ConfigError(f"The pattern {pattern!r} matches no {kind}. The model has: {some or 'none'}.")
        chosen.update(found)
    return [path for path in paths if path in chosen]


def as_patterns(given: Any) -> list[str]:
    """One pattern or several, as a list."""
    patterns = list(given) if isinstance(given, list | tuple) else [given]
    if not patterns or not all(isinstance(pattern, str) for pattern in patterns):
        raise InputTypeError(f'Expected a path pattern such as "*.linear1", or a list of them, but got {given!r}.')
    return patterns
