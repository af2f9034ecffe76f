"""Checks on a record, the saved state of one object. Its `kind` names the object, and `version` the layout."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from minigrad.errors import StateError

Record: TypeAlias = dict[str, Any]  # a tree of dicts and lists over arrays, numbers, strings and None


class ParseError(Exception):
    """A file that cannot be parsed. `files.decode` adds its name to the message, and raises a `FileError`."""


def check_tag(record: Any, kind: str, newest: int, what: str) -> int:
    """The version of a record of `kind`. Refuses another kind, and a version newer than `newest`."""
    found = field(record, "kind", str, what)
    if found != kind:
        raise StateError(f"The record of {what} is of kind {found!r}, but this one is of kind {kind!r}.")
    version = count(record, "version", what, least=1)
    if version > newest:
        raise StateError(
            f"The record of {what} has version {version} of {kind!r}, but the newest known here is {newest}. "
            "Load it with the newer code that wrote it."
        )
    return version


def field(record: Any, name: str, expected: Any, what: str) -> Any:
    """An entry that a record must have, of the type that it must have."""
    if not isinstance(record, Mapping):
        raise StateError(f"The record of {what} should be a dict, but is of type {type(record).__name__}.")
    if name not in record:
        raise StateError(f"The record of {what} has no {name!r}.")
    if not isinstance(record[name], expected):
        raise StateError(f"The record of {what} has a {name!r} of the wrong type, {type(record[name]).__name__}.")
    return record[name]


def count(record: Any, name: str, what: str, least: int = 0) -> int:
    """An entry that must be a whole number of at least `least`."""
    value = field(record, name, int | np.integer, what)
    if isinstance(value, bool) or value < least:
        raise StateError(f"The record of {what} has {name} = {value}, but it must be a count from {least} up.")
    return int(value)
