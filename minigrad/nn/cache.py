"""The key-value cache: generating a token without working through the earlier ones again."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from minigrad.autodiff.recording import has_gradient, pair
from minigrad.backend.arrays import to_numpy
from minigrad.core import past
from minigrad.core.arguments import child_module, whole_number
from minigrad.core.module import Module
from minigrad.core.trees import map_leaves
from minigrad.errors import ConfigError, ShapeError, StateError, UnsupportedError
from minigrad.nn.cache_check import History, is_known_to_cache


@dataclass(frozen=True, eq=False)
class KVCache:
    """The keys and values of the tokens that a causal model has seen. They cannot change, so they are worth keeping.

        logits, cache = nn.KVCache().extend(model, prompt)     # (B, T) ids
        logits, cache = cache.extend(model, next_token)        # (B, 1): as if the model had been given all T + 1

    A cache is a value: no method changes it or the model, so one prompt can be continued in several ways. The attention
    and position layers find it however deep they lie, and so do `attention`, `with_past` and `positions` of
    `functional`. All else in the model must treat each position by itself, as `Linear` and `LayerNorm` do. Where that
    is in doubt, `check` compares the first new tokens with a pass over the whole sequence.
    """

    length: int = field(default=0, init=False)  # tokens seen so far
    check: bool = field(default=True, kw_only=True, repr=False)
    _rows: int = field(default=0, init=False, repr=False)
    _entries: tuple[past.Entry, ...] = field(default=(), init=False, repr=False)  # in the order of the calls
    _history: History | None = field(default=None, init=False, repr=False)  # while there is something to check

    def extend(self, model: Module, x: Any) -> tuple[Any, KVCache]:
        """`model(x)` for new tokens x (B, T, ...) that follow the cached ones, and a cache that holds them too."""
        tokens = x[0] if isinstance(x, tuple) else x
        if len(getattr(tokens, "shape", ())) < 2:
            raise ShapeError("KVCache needs an array of shape (batch, time, ...). For one new token each: x[:, None].")
        extension = past.Extension(self.length, self._entries, [])
        token = past.running.set(extension)
        try:
            y = child_module(self, model).forward(x)
        finally:
            past.running.reset(token)
        if len(extension.entries) < len(self._entries):
            raise StateError(past.OTHER_MODEL)
        if self.length:
            history = self._history and self._history.extended(model, x, y)
            y = map_leaves(lambda leaf: _after_cache(leaf) if has_gradient(leaf) else leaf, y)
        else:
            history = History.of(x) if self.check and not is_known_to_cache(model) else None
        return y, self._with(self.length + tokens.shape[1], len(tokens), extension.entries, history)

    def crop(self, length: int) -> KVCache:
        """The cache of the first `length` tokens, as when a guess is taken back. It copies nothing."""
        if whole_number(self, "length", length, least=0) > self.length:
            raise ConfigError(f"A KVCache of {self.length} tokens cannot be cropped to {length}.")
        if not length:
            return KVCache(check=self.check)
        entries = [entry.cropped(length) for entry in self._entries]
        return self._with(int(length), self._rows, entries, self._history and self._history.cropped(length))

    def reorder(self, rows: Any) -> KVCache:
        """The cache whose sequence i is this one's `rows[i]`, as beam search needs. Rows may repeat or be left out."""
        rows = to_numpy(rows)
        if rows.ndim != 1 or rows.dtype.kind not in "iu" or not np.all((rows >= 0) & (rows < self._rows)):
            raise ConfigError(f"This KVCache needs a list of row numbers below {self._rows}, not {rows}.")
        if any(entry.buffer is not None and len(entry.keys) != self._rows for entry in self._entries):
            raise ShapeError("This KVCache cannot be reordered: the first axis of its keys is not the batch.")
        entries = [entry.reordered(rows) for entry in self._entries]
        return self._with(self.length, len(rows), entries, self._history and self._history.reordered(rows))

    def _with(self, length: int, rows: int, entries: list[past.Entry], history: History | None) -> KVCache:
        cache = KVCache(check=self.check)
        vars(cache).update(length=length, _rows=rows, _entries=tuple(entries), _history=history)
        return cache


def _refuse_gradient(*_: Any) -> NoReturn:
    raise UnsupportedError("A KVCache is for inference: no gradient passes through it. Call the model itself.")


_after_cache = pair(lambda y: y, _refuse_gradient, name="KVCache")
