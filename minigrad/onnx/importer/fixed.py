"""The constants that the user wants to stay as they are, such as a filter bank. ONNX itself cannot say."""

import difflib
from collections.abc import Sequence
from fnmatch import fnmatchcase

from minigrad.errors import ConfigError, InputTypeError


class FixedNames:
    """Names, or patterns such as "stft.*". Each must match something."""

    def __init__(self, patterns: str | Sequence[str]) -> None:
        given = list(patterns) if isinstance(patterns, list | tuple | set) else [patterns]
        self.patterns = [pattern for pattern in given if isinstance(pattern, str)]
        if len(self.patterns) < len(given):
            raise InputTypeError(f"`fixed` takes the names of initializers, or patterns of them, not {patterns!r}.")
        self.names: list[str] = []

    def match(self, name: str) -> bool:
        self.names.append(str(name))
        return any(_fits(str(name), pattern) for pattern in self.patterns)

    def check(self, model: str) -> None:
        """Refuse a pattern that none of the names so far has matched."""
        for pattern in self.patterns:
            if not any(_fits(name, pattern) for name in self.names):
                nearest = ", ".join(map(repr, difflib.get_close_matches(pattern, self.names, 6, cutoff=0)))
                raise ConfigError(f"{model} has no initializer {pattern!r} to keep fixed. It has: {nearest or 'none'}.")


def _fits(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)
