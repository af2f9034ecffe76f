"""The keys and values of earlier tokens, as attention finds them inside `nn.KVCache.extend`.

Each call of attention takes its turn: it recalls the entry that it left the last time, and leaves a longer one.
An entry is the start of a buffer with room to spare, so a new token costs no copy of the old ones. Entries never
change: the room is used only if no living entry reaches into it, and otherwise the past moves to a new buffer.
"""

from __future__ import annotations

import threading
import weakref
from contextvars import ContextVar
from typing import Any, NamedTuple

from minigrad.backend.arrays import Array, ArrayProxy, xp
from minigrad.errors import ShapeError, StateError, UnsupportedError

OTHER_MODEL = "This KVCache was filled by another model. Start each sequence with a new nn.KVCache()."
LEAST_ROOM = 16  # tokens


class _Buffer:
    """Keys and values (B, ..., capacity, D), and the entries that are views of them."""

    def __init__(self, keys: Array, values: Array, length: int) -> None:
        capacity = length + max(length // 2, LEAST_ROOM)
        self.keys, self.values = (xp(x).empty((*x.shape[:-2], capacity, x.shape[-1]), x.dtype) for x in (keys, values))
        self.entries: weakref.WeakSet[Entry] = weakref.WeakSet()


class Entry:
    """What one call of attention leaves for the next token: keys and values (B, ..., S, D), or None for neither."""

    def __init__(self, owner: Any, keys: Any, values: Any, memory: tuple[Array, ...] = (), buffer: Any = None) -> None:
        self.owner, self.keys, self.values, self.buffer = owner, keys, values, buffer
        self.memory = memory  # what cross-attention projected them from; empty for self-attention
        if buffer is not None:
            buffer.entries.add(self)

    def cropped(self, length: int) -> Entry:
        if self.buffer is None:
            return self
        with _lock:
            return _view(self.owner, self.buffer, length)

    def reordered(self, rows: Array) -> Entry:
        if self.buffer is None:  # the memory that comes next has other rows, so it is projected again
            return Entry(self.owner, None, None)
        return _appended(self.owner, None, *(x[xp(x).asarray(rows)] for x in (self.keys, self.values)))

    def __deepcopy__(self, memo: Any) -> Entry:
        return self


class Extension(NamedTuple):
    """One running call of `KVCache.extend`."""

    length: int  # tokens before this call
    past: tuple[Entry, ...]
    entries: list[Entry]  # those left so far, in the order of the calls


running: ContextVar[Extension | None] = ContextVar("extension", default=None)
_lock = threading.Lock()


def is_caching() -> bool:
    """Whether this call is inside `KVCache.extend`."""
    return running.get() is not None


def first_position() -> int:
    """The position of the first token of this call: 0, unless a cache holds earlier ones."""
    extension = running.get()
    return 0 if extension is None else extension.length


def recall(owner: Any) -> Entry | None:
    """What this call by `owner`, a layer or a function, left the last time. None where no tokens came before."""
    extension = running.get()
    if extension is None or not extension.length:
        return None
    turn = len(extension.entries)
    if turn >= len(extension.past) or extension.past[turn].owner is not owner:
        raise StateError(OTHER_MODEL)
    return extension.past[turn]


def remember(entry: Entry) -> None:
    """End a turn with an entry for the next token."""
    extension = running.get()
    assert extension is not None
    extension.entries.append(entry)


def append(owner: Any, keys: Array, values: Array) -> tuple[Array, Array]:
    """Take a turn: the cached keys and values, followed along axis −2 by these new ones."""
    if isinstance(keys, ArrayProxy) or isinstance(values, ArrayProxy):
        raise UnsupportedError("A KVCache is for inference: no gradient passes through it. Call the model itself.")
    old = recall(owner)
    if old is not None:
        if old.buffer is None:
            raise StateError(OTHER_MODEL)
        if len(old.keys) != len(keys):
            raise ShapeError(f"The KVCache has cached {len(old.keys)} sequences, but got {len(keys)}.")
        if _layout(old.keys) != _layout(keys) or _layout(old.values) != _layout(values):
            raise StateError(OTHER_MODEL)
    entry = _appended(owner, old, keys, values)
    remember(entry)
    return entry.keys, entry.values


def _layout(x: Array) -> tuple[Any, ...]:
    return type(x), x.dtype, x.shape[:-2], x.shape[-1]


def _appended(owner: Any, old: Entry | None, keys: Array, values: Array) -> Entry:
    start = 0 if old is None else old.keys.shape[-2]
    stop = start + keys.shape[-2]
    with _lock:
        in_place = old is not None and _is_free(old.buffer, start, stop)
        buffer = old.buffer if old is not None and in_place else _Buffer(keys, values, stop)
        entry = _view(owner, buffer, stop)
    if old is not None and not in_place:
        buffer.keys[..., :start, :], buffer.values[..., :start, :] = old.keys, old.values
    buffer.keys[..., start:stop, :], buffer.values[..., start:stop, :] = keys, values
    return entry


def _is_free(buffer: _Buffer, start: int, stop: int) -> bool:
    return stop <= buffer.keys.shape[-2] and all(entry.keys.shape[-2] <= start for entry in buffer.entries)


def _view(owner: Any, buffer: _Buffer, length: int) -> Entry:
    return Entry(owner, buffer.keys[..., :length, :], buffer.values[..., :length, :], buffer=buffer)
