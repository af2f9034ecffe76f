"""Products, inverses and determinants of matrices, or of stacks of them: the matrices are on the last two axes."""

from math import prod

import numpy as np

from minigrad.backend.arrays import Array, ArrayProxy, xp
from minigrad.ops.linear import linear
from minigrad.ops.op import op
from minigrad.ops.shapes import broadcast


def _t(a: Array) -> Array:
    return a.swapaxes(-1, -2)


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
    """da = dy · bᵀ"""
    return matmul(dy, _t(b))


@matmul.backward(of="b")
def matmul_backward_right(dy: Array, a: Array, b: Array) -> Array:
    """db = aᵀ · dy"""
    if b.ndim > 2:
        return matmul(_t(a), dy)
    rows = prod(a.shape[:-1])
    a, dy = a.reshape(rows, b.shape[0]), dy.reshape(rows, b.shape[1])
    # Where b is `weight.T`, the transposed product leaves the weight's gradient laid out like the weight.
    return matmul(a.T, dy) if isinstance(b, ArrayProxy) or b.flags.c_contiguous else matmul(dy.T, a).T


matmul.flops(lambda y, a, b: 2 * y.size * a.shape[-1])


@op
def solve(a: Array, b: Array) -> Array:
    """y = a⁻¹ · b, with b (..., N, K)."""
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])  # CuPy would not broadcast them
    return xp(a).linalg.solve(broadcast(a, stack + a.shape[-2:]), broadcast(b, stack + b.shape[-2:]))


@solve.backward
def solve_backward(dy: Array, y: Array, a: Array) -> tuple[Array, Array]:
    """db = a⁻ᵀ · dy,  da = −db · yᵀ"""
    db = solve(_t(a), dy)
    return -db @ _t(y), db


@op
def inverse(a: Array) -> Array:
    """y = a⁻¹"""
    return xp(a).linalg.inv(a)


@inverse.backward
def inverse_backward(dy: Array, y: Array) -> Array:
    """da = −yᵀ · dy · yᵀ"""
    return -_t(y) @ dy @ _t(y)


@op
def determinant(a: Array) -> Array:
    """y = det a"""
    return xp(a).linalg.det(a)


@determinant.backward
def determinant_backward(dy: Array, a: Array) -> Array:
    """da = dy · det a · a⁻ᵀ. With a = u · diag(s) · v that needs no division, so it holds for a singular a too."""
    library = xp(a)
    u, s, v = library.linalg.svd(a)
    others = library.where(library.eye(a.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
    return (dy * determinant(u @ v))[..., None, None] * (u * others[..., None, :]) @ v


@op(returns="sign y")
def log_determinant(a: Array) -> tuple[Array, Array]:
    """The sign of det a, and y = log |det a|."""
    sign, y = xp(a).linalg.slogdet(a)
    return sign, y


@log_determinant.backward
def log_determinant_backward(dsign: Array, dy: Array, a: Array) -> Array:
    """da = dy · a⁻ᵀ"""
    return dy[..., None, None] * _t(inverse(a))


@op
def cholesky(a: Array) -> Array:
    """The lower triangle y with y · yᵀ = a, for a symmetric a."""
    return xp(a).linalg.cholesky(a)


@cholesky.backward
def cholesky_backward(dy: Array, y: Array) -> Array:
    """da = y⁻ᵀ · m · y⁻¹, where m is half the lower triangle of yᵀ · dy, mirrored into the upper one."""
    product, y_inverse = _t(y) @ dy, inverse(y)
    mirrored = np.tril(product) + _t(np.tril(product, -1))
    return _t(y_inverse) @ (mirrored / 2) @ y_inverse
