"""Products, inverses and determinants of matrices, or of stacks of them: the matrices are on the last two axes."""

from math import prod
from typing import Any

import numpy as np

from minigrad.backend.arrays import Array, ArrayProxy, xp
from minigrad.backend.cuda import checking_matrices
from minigrad.errors import MinigradError
from minigrad.ops.arithmetic import stop_gradient, where
from minigrad.ops.complex import conj, holomorphic, is_complex
from minigrad.ops.linear import linear
from minigrad.ops.op import op
from minigrad.ops.shapes import broadcast


class MatrixError(MinigradError, np.linalg.LinAlgError):
    """A matrix that is singular, not square or not positive definite."""


def adjoint(a: Array) -> Array:
    """aᴴ: the transpose, and for complex numbers its conjugate."""
    return conj(a.swapaxes(-1, -2))


def eye_like(a: Array) -> Array:
    """True on the diagonal of a square matrix as wide as a."""
    return xp(a).eye(a.shape[-1], dtype=bool)


def mirrored(a: Array) -> Array:
    """The Hermitian matrix with the lower triangle of a."""
    below = np.tril(a, -1)
    return below + adjoint(below) + where(eye_like(a), a.real, 0)


@op
def stacked_matmul(a: Array, b: Array) -> Array:
    """y = a · b, with a (..., M, K) and b (..., K, N), whose leading axes broadcast."""
    return a @ b


@op
def matmul(a: Array, b: Array) -> Array:
    """y = a · b. One matrix b for a whole stack is a dense layer's product, which has the fastest kernel."""
    return linear(a, b.T, None) if b.ndim == 2 else stacked_matmul(a, b)


@matmul.backward(of="a")
def matmul_backward_left(dy: Array, b: Array) -> Array:
    """da = dy · bᴴ"""
    return matmul(dy, adjoint(b))


@matmul.backward(of="b")
def matmul_backward_right(dy: Array, a: Array, b: Array) -> Array:
    """db = aᴴ · dy"""
    if b.ndim > 2:
        return matmul(adjoint(a), dy)
    rows = prod(a.shape[:-1])
    a, dy = conj(a).reshape(rows, b.shape[0]), dy.reshape(rows, b.shape[1])
    # Where b is `weight.T`, the transposed product leaves the weight's gradient laid out like the weight.
    array: Any = b
    while isinstance(array, ArrayProxy):
        array = array.data
    return matmul(a.T, dy) if array.flags.c_contiguous else matmul(dy.T, a).T


matmul.flops(lambda y, a, b: 2 * y.size * a.shape[-1])


@op
def solve(a: Array, b: Array) -> Array:
    """y = a⁻¹ · b, with b (..., N, K)."""
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])  # CuPy would not broadcast them
    try:
        with checking_matrices(xp(a)):
            return xp(a).linalg.solve(broadcast(a, stack + a.shape[-2:]), broadcast(b, stack + b.shape[-2:]))
    except np.linalg.LinAlgError as error:
        raise MatrixError(f"This needs a matrix that has an inverse: {error}.") from error


@solve.backward
def solve_backward(dy: Array, y: Array, a: Array) -> tuple[Array, Array]:
    """db = a⁻ᴴ · dy,  da = −db · yᴴ"""
    db = solve(adjoint(a), dy)
    return -db @ adjoint(y), db


_BLOCK = 64  # up to this size, a general solver is quicker than more steps of Python


@op
def solve_triangular(a: Array, b: Array, lower: bool) -> Array:
    """y = a⁻¹ · b, for the lower or the upper triangle of a. Half of y is solved for first, and put into the rest."""
    if a.shape[-1] <= _BLOCK:  # in an upper triangle, the general solver finds no rows to exchange
        return solve(np.tril(a)[..., ::-1, ::-1], b[..., ::-1, :])[..., ::-1, :] if lower else solve(np.triu(a), b)
    halves = slice(a.shape[-1] // 2), slice(a.shape[-1] // 2, None)
    first, rest = halves if lower else halves[::-1]
    known = solve_triangular(a[..., first, first], b[..., first, :], lower)
    found = solve_triangular(a[..., rest, rest], b[..., rest, :] - a[..., rest, first] @ known, lower)
    return np.concatenate([known, found] if lower else [found, known], -2)


@solve_triangular.backward
def solve_triangular_backward(dy: Array, y: Array, a: Array, lower: bool) -> tuple[Array, Array]:
    """As for `solve`, with zeros in the triangle that was not read."""
    db = solve_triangular(adjoint(a), dy, not lower)
    return (np.tril if lower else np.triu)(-db @ adjoint(y)), db


@op
def inverse(a: Array) -> Array:
    """y = a⁻¹"""
    with checking_matrices(xp(a)):
        return xp(a).linalg.inv(a)


@inverse.backward
def inverse_backward(dy: Array, y: Array) -> Array:
    """da = −yᴴ · dy · yᴴ"""
    return -adjoint(y) @ dy @ adjoint(y)


@op
def determinant(a: Array) -> Array:
    """y = det a"""
    return xp(a).linalg.det(a)


@determinant.backward
@holomorphic
def determinant_backward(dy: Array, a: Array) -> Array:
    """da = dy · the cofactors of a."""
    return dy[..., None, None] * cofactors(a)


@op
def cofactors(a: Array) -> Array:
    """y = det a · a⁻ᵀ. With a = u · diag(s) · v that needs no division, so it holds for a singular a too."""
    finite = np.isfinite(a).all((-2, -1), keepdims=True)
    u, s, v = xp(a).linalg.svd(where(finite, a, 0))
    others = where(eye_like(a), 1, s[..., None, :]).prod(-1)
    return where(finite, determinant(u @ v)[..., None, None] * conj((u * others[..., None, :]) @ v), np.nan)


@cofactors.backward
@holomorphic
def cofactors_backward(dy: Array, a: Array) -> Array:
    """Σ dy · y is a sum of N determinants, each of a with one row taken from dy. Their gradients are cofactors."""
    taken = eye_like(a)[:, :, None]
    return where(taken, 0, cofactors(where(taken, dy[..., None, :, :], a[..., None, :, :]))).sum(-3)


@op(returns="sign y")
def log_determinant(a: Array) -> tuple[Array, Array]:
    """The sign of det a, and y = log |det a|."""
    sign, y = xp(a).linalg.slogdet(a)
    return sign, y


@log_determinant.backward
def log_determinant_backward(dsign: Array, dy: Array, sign: Array, a: Array) -> Array:
    """da = dy · a⁻ᴴ. A complex sign turns with the imaginary part of log det a."""
    if is_complex(a):
        dy = dy + 1j * (dsign * conj(sign)).imag
    return dy[..., None, None] * solve(adjoint(a), eye_like(a).astype(a.dtype))


@op
def cholesky(a: Array) -> Array:
    """The lower triangle y with y · yᴴ = a, for a Hermitian a."""
    with checking_matrices(xp(a)):
        return xp(a).linalg.cholesky(a)


@cholesky.backward
def cholesky_backward(dy: Array, y: Array) -> Array:
    """da = y⁻ᴴ · m · y⁻¹, where m is half the lower triangle of yᴴ · dy, mirrored into the upper one."""
    upper = adjoint(y)
    return solve_triangular(upper, adjoint(solve_triangular(upper, mirrored(upper @ dy) / 2, False)), False)


_PADE_DEGREE = 13
_PADE_REACH = 5.0  # up to this norm, the approximant of that degree is exact in float64


@op
def expm(a: Array) -> Array:
    """y = I + a + a²/2! + …, as a Padé approximant p(x) / p(−x) of x = a / 2ᵏ that is then squared k times."""
    norm = abs(a).sum(-2, keepdims=True).max(-1, keepdims=True)
    finite = np.isfinite(norm)
    halvings = np.ceil(np.log2(np.maximum(where(finite, norm, 0) / _PADE_REACH, 1)))
    x, m = where(finite, a, 0) / 2**halvings, _PADE_DEGREE
    even = term = eye_like(a).astype(a.dtype)
    odd = np.zeros_like(x)
    for k in range(1, m + 1):
        term = term @ x * ((m - k + 1) / (k * (2 * m - k + 1)))
        even, odd = (even, odd + term) if k % 2 else (even + term, odd)
    y = solve(even - odd, even + odd)
    for k in range(int(halvings.max())):
        y = where(k < halvings, y @ y, y)
    return where(finite, y, np.nan)


@expm.backward
def expm_backward(dy: Array, a: Array) -> Array:
    """da is the upper right block of expm [[aᴴ, dy], [0, aᴴ]]. dy is scaled to 1, so that it adds no squarings."""
    scale = stop_gradient(abs(dy).max((-2, -1), keepdims=True))
    scale, size, corner = scale + (scale == 0), a.shape[-1], adjoint(a)
    rows = np.concatenate([corner, dy / scale], -1), np.concatenate([np.zeros_like(corner), corner], -1)
    return expm(np.concatenate(rows, -2))[..., :size, size:] * scale
