"""Random changes to a batch of images, (B, C, H, W). Each image gets its own draw; the input is left as it was."""

import numpy as np

from minigrad.backend.arrays import Array, beside, xp
from minigrad.core.arguments import real_number, whole_number
from minigrad.errors import ShapeError


class RandomFlip:
    """Mirrors each image from left to right with probability `p`, or from top to bottom if `vertical`."""

    def __init__(self, p: float = 0.5, vertical: bool = False) -> None:
        self.p = real_number(self, "p", p, 0, 1)
        self.vertical = vertical

    def __call__(self, x: Array, rng: np.random.Generator) -> Array:
        _check_images(self, x)
        flipped = beside(rng.random((len(x), 1, 1, 1)) < self.p, x)
        return xp(x).where(flipped, x[:, :, ::-1] if self.vertical else x[:, :, :, ::-1], x)


class RandomShift:
    """Moves each image by up to `pixels` along each axis, and fills the gap with zeros: a padded random crop."""

    def __init__(self, pixels: int) -> None:
        self.pixels = whole_number(self, "pixels", pixels, least=0)

    def __call__(self, x: Array, rng: np.random.Generator) -> Array:
        _check_images(self, x)
        library, margin = xp(x), (self.pixels, self.pixels)
        padded = library.pad(x, ((0, 0), (0, 0), margin, margin))
        # A view of every possible crop. CuPy's `sliding_window_view` would wait for the GPU.
        shape = (*x.shape[:2], 2 * self.pixels + 1, 2 * self.pixels + 1, *x.shape[2:])
        crops = library.lib.stride_tricks.as_strided(padded, shape, padded.strides + padded.strides[2:])
        top, left = beside(rng.integers(0, 2 * self.pixels + 1, (2, len(x))), x)
        return crops[library.arange(len(x)), :, top, left]


class RandomErase:
    """With probability `p`, sets a square of `size` pixels to zero in each image."""

    def __init__(self, size: int, p: float = 0.5) -> None:
        self.size = whole_number(self, "size", size)
        self.p = real_number(self, "p", p, 0, 1)

    def __call__(self, x: Array, rng: np.random.Generator) -> Array:
        _check_images(self, x)
        rows, columns = (self._span(len(x), length, rng) for length in x.shape[2:])
        rows &= rng.random((len(x), 1)) < self.p
        erased = beside(rows[:, None, :, None], x) & beside(columns[:, None, None, :], x)
        return xp(x).where(erased, x.dtype.type(0), x)

    def _span(self, images: int, length: int, rng: np.random.Generator) -> Array:
        """(B, length): True on `size` consecutive pixels."""
        offsets = np.arange(length) - rng.integers(0, max(1, length - self.size + 1), (images, 1))
        return (offsets >= 0) & (offsets < self.size)


def _check_images(owner: object, x: Array) -> None:
    if x.ndim != 4:
        fix = " Add the channel axis: x[:, None]." if x.ndim == 3 else ""
        raise ShapeError(f"{type(owner).__name__} needs images of shape (B, C, H, W), but got {x.shape}.{fix}")
