"""The key-value cache: generating a token without working through the earlier ones again."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from minigrad.backend.arrays import Array
from minigrad.core.arguments import child_module
from minigrad.core.module import Module
from minigrad.errors import ShapeError, StateError

_OTHER_MODEL = "This KVCache was filled by another model. Start each sequence with a new nn.KVCache()."


class Entry(NamedTuple):
    """What one call of one attention layer leaves for the next token."""

    layer: Module
    keys: Array  # (B, heads, S, D)
    values: Array
    memory: tuple[Array, ...]  # what cross-attention projected them from; empty for self-attention


@dataclass(frozen=True, eq=False)
class KVCache:
    """The keys and values of the tokens that a causal model has seen. They cannot change, so they are worth keeping.

        logits, cache = nn.KVCache().extend(model, prompt)     # (B, T) ids
        logits, cache = cache.extend(model, next_token)        # (B, 1): as if the model had been given all T + 1

    A cache is a value: `extend` changes neither it nor the model, so one prompt can be continued in several ways.
    The attention and position layers find it however deep they lie. Every other layer of the model must treat each
    position by itself, as `Linear` and `LayerNorm` do.
    """

    length: int = field(default=0, init=False)  # tokens seen so far
    _entries: tuple[Entry, ...] = field(default=(), init=False, repr=False)  # in the order of the calls

    def extend(self, model: Module, x: Any) -> tuple[Any, KVCache]:
        """`model(x)` for new tokens x (B, T, ...) that follow the cached ones, and a cache that holds them too."""
        tokens = x[0] if isinstance(x, tuple) else x
        if len(getattr(tokens, "shape", ())) < 2:
            raise ShapeError("KVCache needs an array of shape (batch, time, ...). For one new token each: x[:, None].")
        running = _Extension(self, [])
        token = _running.set(running)
        try:
            y = child_module(self, model).forward(x)
        finally:
            _running.reset(token)
        if len(running.entries) < len(self._entries):
            raise StateError(_OTHER_MODEL)
        longer = KVCache()
        vars(longer).update(length=self.length + tokens.shape[1], _entries=tuple(running.entries))
        return y, longer


class _Extension(NamedTuple):
    past: KVCache
    entries: list[Entry]


_running: ContextVar[_Extension | None] = ContextVar("cache", default=None)


def is_caching() -> bool:
    """Whether this call is inside `KVCache.extend`."""
    return _running.get() is not None


def first_position() -> int:
    """The position of the first token of this call: 0, unless a cache holds earlier ones."""
    running = _running.get()
    return 0 if running is None else running.past.length


def recall(layer: Module) -> Entry | None:
    """What this call of `layer` left the last time. None where no tokens came before."""
    running = _running.get()
    if running is None or not running.past.length:
        return None
    past, turn = running.past._entries, len(running.entries)
    if turn >= len(past) or past[turn].layer is not layer:
        raise StateError(_OTHER_MODEL)
    return past[turn]


def remember(entry: Entry) -> None:
    """Leave an entry for the next token, if a cache is being extended."""
    running = _running.get()
    if running is not None:
        running.entries.append(entry)
