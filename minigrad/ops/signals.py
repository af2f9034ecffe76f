"""The Fourier transform, and the convolution of two sequences. Both are linear, so each is its own backward."""

from minigrad.backend.arrays import Array, xp
from minigrad.ops.complex import holomorphic
from minigrad.ops.op import op

# NumPy's `norm` names the direction that is divided by N.
OPPOSITE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


@op
def fourier(x: Array, axis: int, inverse: bool, norm: str) -> Array:
    """yₖ = c · Σ xₜ · exp(∓2πi · kt / N), with + for the inverse. `norm` makes c 1, 1/√N or 1/N."""
    return (xp(x).fft.ifft if inverse else xp(x).fft.fft)(x, None, axis, norm)


@fourier.backward
def fourier_backward(dy: Array, axis: int, inverse: bool, norm: str) -> Array:
    """The conjugate transpose: the other sign, and the same c."""
    return fourier(dy, axis, not inverse, OPPOSITE_NORM[norm])


@op
def convolve(a: Array, v: Array, full: bool) -> Array:
    """yₖ = Σ aₖ₋ⱼ · vⱼ: for every k with a term if `full`, and else where all of v, the shorter, lies inside a."""
    return xp(a).convolve(a, v, "full" if full else "valid")


@convolve.backward(of="a")
@holomorphic
def convolve_backward_signal(dy: Array, v: Array, full: bool) -> Array:
    """daᵢ = Σ dyᵢ₊ⱼ · vⱼ"""
    return convolve(dy, v[::-1], not full)


@convolve.backward(of="v")
@holomorphic
def convolve_backward_filter(dy: Array, a: Array, full: bool) -> Array:
    """dvⱼ = Σ dyᵢ₊ⱼ · aᵢ"""
    return convolve(dy, a[::-1], False) if full else convolve(a[::-1], dy, False)
