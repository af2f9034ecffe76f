"""Fourier transforms. A signal's last axis holds one real number, or a real and an imaginary one.

The transform is linear. So on the tape it is a product with its responses to impulses, and has that derivative.
"""

from typing import Any

import numpy as np

from minigrad.autodiff import functional as F
from minigrad.autodiff.tensor import Tensor
from minigrad.onnx.runtime.common import DType, Number, library, near


def dft(x: Any, length: Number = None, axis: Number = -2, *, inverse: bool = False, onesided: bool = False) -> Any:
    """y[k] = Σ x[t] · exp(−2πi kt / length). The inverse of a one-sided spectrum is a real signal."""
    signal = np.moveaxis(x, axis, -2)
    length = length or (2 * (signal.shape[-2] - 1) if inverse and onesided else signal.shape[-2])
    if isinstance(signal, Tensor):
        steps, parts = signal.shape[-2:]
        impulses = library(x).eye(steps * parts, dtype=x.dtype).reshape(-1, steps, parts)
        responses = _fft(impulses, length, inverse, onesided)
        flat = F.matmul(signal.reshape(*signal.shape[:-2], steps * parts), responses.reshape(steps * parts, -1))
        return np.moveaxis(flat.reshape(*signal.shape[:-2], *responses.shape[1:]), -2, axis)
    return np.moveaxis(_fft(signal, length, inverse, onesided), -2, axis)


def _fft(signal: Any, length: int, inverse: bool, onesided: bool) -> Any:
    fft = library(signal).fft
    numbers = signal[..., 0] if signal.shape[-1] == 1 else signal[..., 0] + 1j * signal[..., 1]
    if inverse and onesided:
        return fft.irfft(numbers, length)[..., None].astype(signal.dtype)
    result = (fft.ifft if inverse else fft.fft)(numbers, length)[..., : length // 2 + 1 if onesided else None]
    return np.stack([result.real, result.imag], -1).astype(signal.dtype)


def stft(x: Any, step: Number, window: Any = None, length: Number = None, *, onesided: bool = True) -> Any:
    """The `dft` of each windowed frame of x (B, T, 1 or 2): gives (B, frames, frequencies, 2)."""
    x = x if x.ndim == 3 else x[..., None]
    length = length or (x.shape[1] if window is None else len(window))
    frames = x[:, near(np.arange(0, x.shape[1] - length + 1, step)[:, None] + np.arange(length), x)]
    return dft(frames if window is None else frames * window[:, None], onesided=onesided)


def mel_weight_matrix(
    bands: Number, length: Number, rate: Number, low: Number, high: Number, *, output_datatype: DType
) -> Any:
    """Triangular filters (frequencies, bands), evenly spaced on the mel scale from `low` to `high` hertz."""
    mels = np.linspace(np.log1p(low / 700), np.log1p(high / 700), bands + 2, endpoint=False)
    edges = (length + 1) * 700 * np.expm1(mels) // rate
    left, centre, right, bins = edges[:-2], edges[1:-1], edges[2:], np.arange(length // 2 + 1)[:, None]
    rising, falling = (bins - left) / np.maximum(centre - left, 1), (right - bins) / np.maximum(right - centre, 1)
    return np.where(bins == centre, 1, np.where(bins < centre, rising, falling).clip(0)).astype(output_datatype)
