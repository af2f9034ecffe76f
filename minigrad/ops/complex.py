"""Complex numbers, with PyTorch's convention: for a real loss L and z = x + iy, the gradient of z is ∂L/∂x + i ∂L/∂y.

So `z -= rate * dz` goes downhill. Where f has a complex derivative f′, the chain rule becomes dz = dy · conj(f′(z)).
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from minigrad.backend.arrays import Array
from minigrad.ops.op import op

F = TypeVar("F", bound=Callable[..., Any])


def is_complex(x: Any) -> bool:
    """Whether a number or an array has an imaginary part."""
    return x.dtype.kind == "c" if hasattr(x, "dtype") else isinstance(x, complex)


def conj(x: Any) -> Any:
    """The complex conjugate. Real numbers cost nothing."""
    return np.conjugate(x) if is_complex(x) else x


def holomorphic(backward: F) -> F:
    """Make the backward dy · f′(x) of real numbers serve complex ones: dy · conj(f′) = conj(conj(dy) · f′)."""

    @functools.wraps(backward)
    def conjugated(dy: Array, *kept: Any) -> Any:
        if dy.dtype.kind != "c":
            return backward(dy, *kept)
        grads = backward(conj(dy), *kept)
        return tuple(map(conj, grads)) if isinstance(grads, tuple) else conj(grads)

    return cast(F, conjugated)


@op
def real(z: Array) -> Array:
    """x, of z = x + iy."""
    return z.real


@op
def imag(z: Array) -> Array:
    """y, of z = x + iy."""
    return z.imag


@op
def conjugate(z: Array) -> Array:
    """x − iy, of z = x + iy."""
    return z.conj()


real.backward(lambda dy: dy)
imag.backward(lambda dy: 1j * dy)
conjugate.backward(lambda dy: conj(dy))
