"""Finding out whether a model can be cached, by comparing its first new tokens with a pass over the whole sequence.

A convolution along time, a running sum or a hand-made `np.arange(T)` sees only the new tokens, and no layer could
notice that. The result shows it. It is compared at the first continuation, and after a short prompt again each time
that the sequence has grown fourfold, until one of ENOUGH tokens has passed.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from minigrad.backend.arrays import Array, is_float, to_numpy
from minigrad.backend.precision import get_matmul_precision
from minigrad.core.module import Module, walk
from minigrad.core.trees import leaves, map_leaves, with_leaves
from minigrad.errors import ConfigError
from minigrad.nn.norm import LayerNorm, RMSNorm
from minigrad.nn.parallel import Residual

ENOUGH = 16  # tokens
TOLERANCES = {"float32": 1e-3, "bfloat16": 5e-2}  # of the largest output, by the precision of products
_FAMILIES = ("activations", "attention", "dropout", "embedding", "linear", "positions", "sequential", "transformer")
_KNOWN_FILES = {f"minigrad.nn.{family}" for family in (*_FAMILIES, "wrappers", "lora")}


def is_known_to_cache(model: Module) -> bool:
    """Whether it is made only of library layers that use the cache, or that treat each position by itself."""
    return all(
        type(layer).__module__ in _KNOWN_FILES
        or type(layer) is Residual
        or (type(layer) in (LayerNorm, RMSNorm) and len(vars(layer)["normalized_shape"]) == 1)
        for _, layer in walk(model)
        if isinstance(layer, Module)
    )


class History(NamedTuple):
    """The input that stands for all the tokens so far, and the length at which the next comparison is due."""

    x: Any
    due: int = 0

    @staticmethod
    def of(x: Any) -> History:
        return History(map_leaves(lambda leaf: to_numpy(leaf).copy() if hasattr(leaf, "dtype") else leaf, x))

    def extended(self, model: Module, x: Any, y: Any) -> History | None:
        """Add the tokens x, for which the model gave y. None once nothing more is to be compared, or can be."""
        old, new = leaves(self.x), leaves(History.of(x).x)
        if len(old) != len(new) or len(old[0]) != len(new[0]):
            return None
        before, added = old[0].shape[:2], new[0].shape[:2]
        joined = [np.concatenate([old[0], new[0]], 1)]
        joined += [_joined(*pair, before, added) for pair in zip(old[1:], new[1:], strict=True)]
        if any(leaf is NotImplemented for leaf in joined):
            return None
        whole, length = with_leaves(x, joined), before[1] + added[1]
        if length < self.due:
            return History(whole, self.due)
        expected = model.forward(whole)
        if not _ends_alike(y, expected) and _ends_alike(model.forward(whole), expected):  # else it is random
            raise ConfigError(
                f"{type(model).__name__} gives other results behind a KVCache than for the whole sequence. A part "
                "of it works across time but sees only the new tokens, such as a convolution, a running sum, attention "
                "without `causal` or `functional.with_past`, or np.arange in place of `functional.positions`."
            )
        return None if length >= ENOUGH else History(whole, min(4 * length, ENOUGH))

    def cropped(self, length: int) -> History | None:
        return None if isinstance(self.x, tuple) else History(self.x[:, :length], self.due)

    def reordered(self, rows: Array) -> History:
        batch = len(leaves(self.x)[0])
        return self._replace(x=map_leaves(lambda x: x[rows] if np.ndim(x) > 1 and len(x) == batch else x, self.x))


def _joined(old: Any, new: Any, before: tuple[int, ...], added: tuple[int, ...]) -> Any:
    """What a further input is for the whole sequence, or NotImplemented if that is unclear. The shapes are (B, T)."""
    if not hasattr(old, "dtype") or not hasattr(new, "dtype"):
        return new if type(old) is type(new) and old == new else NotImplemented
    options = []
    if np.array_equal(old, new):  # a memory
        options.append(new)
    if old.shape[:2] == before and new.shape[:2] == added and old.shape[2:] == new.shape[2:]:  # an entry for each token
        options.append(np.concatenate([old, new], 1))
    if old.shape == before[1:] and new.shape == added[1:] and new.dtype.kind in "iu":  # positions
        options.append(np.concatenate([old, new]))
    keys = before[1] + added[1]
    if old.shape == (before[0], *[1] * (old.ndim - 2), before[1]) and new.shape == (*old.shape[:-1], keys):  # padding
        options.append(new)
    return options[0] if len(options) == 1 else NotImplemented


def _ends_alike(y: Any, whole: Any) -> bool:
    """Whether each array of y is the end of its counterpart along every axis."""
    for part, full in zip(leaves(y), leaves(whole), strict=False):
        if is_float(part) and is_float(full) and part.ndim == full.ndim and np.less_equal(part.shape, full.shape).all():
            end = to_numpy(full[tuple(slice(n - m, n) for m, n in zip(part.shape, full.shape, strict=True))])
            allowed = TOLERANCES[get_matmul_precision()] * np.abs(end[np.isfinite(end)]).max(initial=0)
            if not np.allclose(to_numpy(part), end, rtol=0, atol=allowed, equal_nan=True):
                return False
    return True
