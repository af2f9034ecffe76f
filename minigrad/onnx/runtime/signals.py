"""Fourier transforms, as products with a table of waves, so that they have the product's derivative.

A signal's last axis holds one real number, or a real and an imaginary one.
"""

from typing import Any

import numpy as np

from minigrad.autodiff import functional as F
from minigrad.onnx.runtime.common import DType, Number, near


def dft(x: Any, length: Number = None, axis: Number = -2, *, inverse: bool = False, onesided: bool = False) -> Any:
    """y[k] = Σ x[t] · exp(−2πi kt / length). The inverse of a one-sided spectrum is a real signal."""
    signal = np.moveaxis(x, axis, -2).astype(np.float64)
    length = length or (2 * (signal.shape[-2] - 1) if inverse and onesided else signal.shape[-2])
    half = length // 2 + 1
    signal = signal[..., : half if inverse and onesided else length, :]
    steps, outputs = np.arange(signal.shape[-2])[:, None], np.arange(half if onesided and not inverse else length)
    waves = np.exp((2j if inverse else -2j) * np.pi * (steps * outputs % length) / length) / (length if inverse else 1)
    if inverse and onesided:  # each frequency but the first and Nyquist's also stands for its mirror image
        waves *= np.where(2 * steps % length == 0, 1, 2)
    table = np.stack([waves, 1j * waves], 1)[:, : signal.shape[-1]].reshape(-1, len(outputs))
    flat = signal.reshape(*signal.shape[:-2], len(table))
    parts = [F.matmul(flat, near(part, x)) for part in (table.real, table.imag)[: 1 if inverse and onesided else 2]]
    return np.moveaxis(np.stack(parts, -1), -2, axis).astype(x.dtype)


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
