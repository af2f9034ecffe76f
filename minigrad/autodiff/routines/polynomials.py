"""Polynomials as vectors of coefficients, the highest power first."""

from typing import Any

import numpy as np

from minigrad.autodiff.elementwise import astype
from minigrad.autodiff.overrides import OVERRIDES, override
from minigrad.autodiff.routines.arguments import constant, operands
from minigrad.autodiff.routines.calculus import convolve
from minigrad.autodiff.shapes import broadcast_to, concatenate
from minigrad.errors import ShapeError


@override(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    p, x = operands(p, x)
    y = np.zeros_like(x)
    for coefficient in p:
        y = y * x + coefficient
    return y


def _aligned(a1: Any, a2: Any) -> list[Any]:
    both = [np.atleast_1d(a) for a in operands(a1, a2)]
    return [np.pad(a, (max(map(len, both)) - len(a), 0)) for a in both]


OVERRIDES[np.polyadd] = lambda a1, a2: np.add(*_aligned(a1, a2))
OVERRIDES[np.polysub] = lambda a1, a2: np.subtract(*_aligned(a1, a2))


@override(np.polyder)
def _polyder(p: Any, m: int = 1) -> Any:
    for _ in range(m):
        p = p[:-1] * constant(range(len(p) - 1, 0, -1), p, np.int64)
    return p


@override(np.polyint)
def _polyint(p: Any, m: int = 1, k: Any = None) -> Any:
    for start in broadcast_to(operands(0.0 if k is None else k, p)[0], m):
        p = concatenate([p / constant(range(len(p), 0, -1), p, np.int64), start[None]])
    return p


@override(np.vander)
def _vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    if x.ndim != 1:
        raise ShapeError(f"np.vander needs a vector, but got shape {x.shape}.")
    x, columns = astype(x, np.result_type(x.dtype, np.int64))[:, None], len(x) if N is None else N
    powers = concatenate([np.ones_like(x), broadcast_to(x, (len(x), columns))], 1)[:, :columns].cumprod(1)
    return powers if increasing else powers[:, ::-1]


@override(np.polyfit)
def _polyfit(x: Any, y: Any, deg: int, rcond: float | None = None, *, w: Any = None) -> Any:
    x, y, w = operands(x, y, w)
    rcond = len(x) * float(np.finfo((x + 0.0).dtype).eps) if rcond is None else rcond
    powers = _vander(x + 0.0, deg + 1)
    if w is not None:
        powers, y = powers * w[:, None], (y.T * w).T
    scale = np.linalg.norm(powers, axis=0)
    return (np.linalg.lstsq(powers / scale, y, rcond)[0].T / scale).T


@override(np.polymul)
def _polymul(a1: Any, a2: Any) -> Any:
    """NumPy drops leading zeros. Here they stay, since they have a gradient."""
    return convolve(a1, a2)
