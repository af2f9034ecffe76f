"""Arrays of shape (B, C, ...), and numbers that are one for each channel."""

from minigrad.backend.arrays import Array


def per_channel(values: Array, x: Array) -> Array:
    """`values` of shape (C,), shaped to broadcast along axis 1 of x."""
    return values.reshape(len(values), *[1] * (x.ndim - 2))


def other_axes(x: Array) -> tuple[int, ...]:
    """All axes of x but that of the channels."""
    return (0, *range(2, x.ndim))
