"""Which keys a query may not look at."""

from typing import Any, NamedTuple, Self

import numpy as np

from minigrad.backend.arrays import Array, beside, xp
from minigrad.core.checks import shape_error
from minigrad.core.module import Module
from minigrad.core.printing import layer_error
from minigrad.errors import InputTypeError


class _Masks(NamedTuple):
    key_padding_mask: Any = None  # (B, S)
    attn_mask: Any = None  # (T, S) or (B, heads, T, S), where B or heads may be 1; or (B · heads, T, S)


class Mask(_Masks):
    """The masks of an attention layer. As in PyTorch's layer, True blocks a key, and floats are added to the scores.

    A float mask gets its gradient on the tape; `backprop` by itself saves that work, and gives None.
    `positions` are for a layer with `rotary`: where each token stands, if not at 0, 1, 2, ...
    """

    __slots__ = ()
    left_to_tape = True

    def __new__(cls, key_padding_mask: Any = None, attn_mask: Any = None, positions: Any = None) -> Self:
        return cls._make((key_padding_mask, attn_mask, *(() if positions is None else (positions,))))

    @classmethod
    def _make(cls, iterable: Any) -> Self:  # type: ignore[override]
        return tuple.__new__(cls, iterable)

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**self._asdict() | changes)

    @property
    def _fields(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*_Masks._fields, "positions")[: len(self)]

    @property
    def positions(self) -> Any:
        """Integers, (B, T) or (T,). Only if they are given are they a third item of the tuple."""
        return self[2] if len(self) > 2 else None

    def __repr__(self) -> str:
        return f"Mask({', '.join(f'{name}={item!r}' for name, item in self._asdict().items())})"


def additive_mask(layer: Module, mask: Any, q: Array, keys: int) -> Array | None:
    """Both masks as one array of floats, which broadcasts to the (B, heads, T, S) scores of q (B, heads, T, D)."""
    if mask is None:
        return None
    if not isinstance(mask, Mask):
        fix = " To attend to another sequence, pass (query, key, value)." if getattr(mask, "ndim", 0) == 3 else ""
        raise layer_error(
            InputTypeError,
            layer,
            f"got a bare {type(mask).__name__} as its mask, which could mean either kind. "
            f"Pass nn.Mask(key_padding_mask=...) or nn.Mask(attn_mask=...).{fix}",
        )
    batch, heads, queries, _ = q.shape
    padding = _as_floats(layer, "key_padding_mask", mask.key_padding_mask, q)
    if padding is not None:
        if padding.shape != (batch, keys):
            raise shape_error(layer, f"a key_padding_mask of shape (batch, keys) = {(batch, keys)}", padding.shape)
        padding = padding[:, None, None]
    pairs = _as_floats(layer, "attn_mask", mask.attn_mask, q)
    if pairs is None:
        return padding
    leading = {(): (1, 1), (batch * heads,): (batch, heads)} | {(b, h): (b, h) for b in (1, batch) for h in (1, heads)}
    if pairs.shape[-2:] != (queries, keys) or pairs.shape[:-2] not in leading:
        expected = f"an attn_mask of shape {(queries, keys)} or {(batch, heads, queries, keys)}"
        raise shape_error(layer, expected, pairs.shape)
    pairs = pairs.reshape(*leading[pairs.shape[:-2]], queries, keys)
    return pairs if padding is None else pairs + padding


def _as_floats(layer: Module, name: str, mask: Any, like: Array) -> Array | None:
    if mask is None:
        return None
    mask = beside(mask, like)
    if mask.dtype.kind == "b":
        return xp(like).where(mask, like.dtype.type(-np.inf), like.dtype.type(0))
    if mask.dtype.kind != "f":
        raise layer_error(
            InputTypeError,
            layer,
            f"needs {name} to hold booleans (True blocks) or floats, but got {mask.dtype}. "
            "If 1 marks a real token, pass `mask == 0`.",
        )
    return mask.astype(like.dtype, copy=False)
