"""`numpy.fft` on Tensors. Every transform comes down to the complex one along a single axis."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from minigrad.autodiff.overrides import OVERRIDES, override
from minigrad.autodiff.recording import Function
from minigrad.autodiff.routines.arguments import along, constant, cut
from minigrad.autodiff.shapes import integers
from minigrad.errors import ConfigError, InputTypeError, ShapeError
from minigrad.ops.complex import conj, is_complex
from minigrad.ops.signals import OPPOSITE_NORM, fourier


def _norm(norm: str | None) -> str:
    if norm is not None and norm not in OPPOSITE_NORM:
        raise ConfigError(f"`norm` is 'backward', 'ortho' or 'forward', not {norm!r}.")
    return norm or "backward"


def _transform(a: Any, n: int | None, axis: int, norm: str | None, inverse: bool) -> Any:
    """Cut the axis to n points or fill it with zeros, and transform it."""
    axis = normalize_axis_index(axis, a.ndim)
    missing = 0 if n is None else n - a.shape[axis]
    if a.shape[axis] + missing < 1:
        raise ShapeError(f"A Fourier transform needs at least one point, but got shape {a.shape} and n={n}.")
    if missing > 0:
        a = np.pad(a, [(0, missing if i == axis else 0) for i in range(a.ndim)])
    return fourier(cut(a, axis, None, n) if missing < 0 else a, axis, inverse, _norm(norm))


@override(np.fft.fft)
def _fft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    return _transform(a, n, axis, norm, inverse=False)


@override(np.fft.ifft)
def _ifft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    return _transform(a, n, axis, norm, inverse=True)


@override(np.fft.rfft)
def _rfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    if is_complex(a):
        raise InputTypeError("np.fft.rfft is for real numbers. For complex ones, use np.fft.fft.")
    spectrum = _fft(a, n, axis, norm)
    return cut(spectrum, axis, None, spectrum.shape[axis] // 2 + 1)


@override(np.fft.irfft)
def _irfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    """A frequency counts twice, for its mirror image too, unless it is its own."""
    axis = normalize_axis_index(axis, a.ndim)
    n = 2 * (a.shape[axis] - 1) if n is None else n
    a = cut(a, axis, None, n // 2 + 1)
    counts = [1 if 2 * k in (0, n) else 2 for k in range(a.shape[axis])]
    return _ifft(a * along(constant(counts, a), axis, a.ndim), n, axis, norm).real


@override(np.fft.hfft)
def _hfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    return _irfft(conj(a), n, axis, OPPOSITE_NORM[_norm(norm)])


@override(np.fft.ihfft)
def _ihfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    return conj(_rfft(a, n, axis, OPPOSITE_NORM[_norm(norm)]))


def _over_axes(last: Function, others: Function, default_axes: Any) -> Function:
    """One transform along the last of several axes, and another along the rest. A real result is made last."""

    def transform(a: Any, s: Any = None, axes: Any = default_axes, norm: str | None = None) -> Any:
        axes = range(-(a.ndim if s is None else len(s)), 0) if axes is None else axes
        sizes = [None] * len(axes) if s is None else s
        if len(sizes) != len(axes):
            raise ConfigError(f"`s` needs one size for each of the axes {tuple(axes)}, but is {s!r}.")
        steps = list(zip([*[others] * (len(axes) - 1), last], sizes, axes, strict=False))
        for step, n, axis in steps if last is _irfft else steps[::-1]:
            a = step(a, a.shape[axis] if n == -1 else n, axis, norm)
        return a

    return transform


for _name, _last, _others in [
    ("fft", _fft, _fft),
    ("ifft", _ifft, _ifft),
    ("rfft", _rfft, _fft),
    ("irfft", _irfft, _ifft),
]:
    OVERRIDES[getattr(np.fft, f"{_name}2")] = _over_axes(_last, _others, (-2, -1))
    OVERRIDES[getattr(np.fft, f"{_name}n")] = _over_axes(_last, _others, None)


def _shift(x: Any, axes: Any, direction: int) -> Any:
    for axis in range(x.ndim) if axes is None else integers(axes):
        x = np.roll(x, direction * (x.shape[axis] // 2), axis)
    return x


OVERRIDES[np.fft.fftshift] = lambda x, axes=None: _shift(x, axes, 1)
OVERRIDES[np.fft.ifftshift] = lambda x, axes=None: _shift(x, axes, -1)
