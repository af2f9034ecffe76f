"""Eigenvalues, singular values, QR and the pseudo-inverse, of matrices or of stacks of them.

Some factors have no derivative at some matrices: an eigenvector has none where two eigenvalues meet. There the
backward raises an error. It gets None for a factor that nothing used, so the eigenvalues alone never do.
"""

from typing import Any

import numpy as np

from minigrad.backend.arrays import Array, xp
from minigrad.errors import UnsupportedError
from minigrad.ops.arithmetic import where
from minigrad.ops.complex import conj, is_complex
from minigrad.ops.matrices import adjoint, eye_like, mirrored, solve, solve_triangular
from minigrad.ops.op import op

_REPEATED = (
    "Two {0}values are equal, up to rounding, so their vectors have no derivative (nor have the values a second one). "
    "Use the values alone, or det, slogdet, solve or functional.expm; or part them by a small diagonal matrix."
)
_ARBITRARY = (
    "The result depends on a choice that has no derivative: the phase of a complex vector, or the basis in which "
    "svd or qr completes a matrix. Use what is the same for every choice, such as abs(v) or v @ v.conj().T."
)
_LOW_RANK = "{0} has no derivative here, since the matrix has not its full rank."
_CUT_OFF = "pinv and lstsq have no derivative on the tape where `rcond` cuts off more than rounding. Use svd."


@op(returns="w v")
def eigh(a: Array, triangle: str) -> tuple[Array, Array]:
    """a = v · diag(w) · vᴴ, for the Hermitian matrix that has the lower ("L") or upper ("U") triangle of a."""
    w, v = xp(a).linalg.eigh(a, triangle)
    return w, v


@eigh.backward
def eigh_backward(dw: Array | None, dv: Array | None, w: Array, v: Array) -> Array:
    """da = v · (diag(dw) + m) · vᴴ, where mᵢⱼ = (vᴴ · dv)ᵢⱼ / (wⱼ − wᵢ), made Hermitian."""
    inner = _diagonal(dw)
    if dv is not None:
        turns = _over_gaps(_without_phase(adjoint(v) @ dv, dv), w, _is_used(dw, dv), "eigen")
        inner = inner + (turns + adjoint(turns)) / 2
    return v @ inner @ adjoint(v)


@op(returns="w v")
def eig(a: Array) -> tuple[Array, Array]:
    """a · v = v · diag(w), with columns of length 1 in v."""
    w, v = xp(a).linalg.eig(a)
    return w, v


@eig.backward
def eig_backward(dw: Array | None, dv: Array | None, w: Array, v: Array) -> Array:
    """da = v⁻ᴴ · (diag(dw) + m) · vᴴ, with m as for `eigh` out of the part of dv that keeps the lengths.

    Where two eigenvalues meet, v may have no inverse, so here the values alone have no derivative either.
    """
    dv = np.zeros_like(v) if dv is None else dv
    across = dv - v * (conj(v) * dv).sum(-2, keepdims=True).real
    turns = _over_gaps(_without_phase(adjoint(v) @ across, dv), conj(w), _is_used(dw, dv), "eigen")
    return solve(adjoint(v), (_diagonal(dw) + turns) @ adjoint(v))


@op(returns="u s vh")
def svd(a: Array, full: bool) -> tuple[Array, Array, Array]:
    """a = u · diag(s) · vh. With `full`, u and vh are completed to square matrices."""
    u, s, vh = xp(a).linalg.svd(a, full)
    return u, s, vh


@svd.backward
def svd_backward(du: Array | None, ds: Array | None, dvh: Array | None, u: Array, s: Array, vh: Array) -> Array:
    """da = u · (diag(ds) + m) · vh, where mᵢⱼ = (J + K)ᵢⱼ / 2(sⱼ − sᵢ) + (J − K)ᵢⱼ / 2(sⱼ + sᵢ).

    J = uᴴ · du − duᴴ · u, and K is the same of v. A tall matrix adds (I − u · uᴴ) · du · diag(s)⁻¹ · vh.
    """
    count = s.shape[-1]
    if du is None and dvh is None:
        return u[..., :count] @ _diagonal(ds) @ vh[..., :count, :]
    if u.shape[-2] < vh.shape[-1]:
        dv, duh = (None if grad is None else adjoint(grad) for grad in (dvh, du))
        return adjoint(svd_backward(dv, ds, duh, adjoint(vh), s, adjoint(u)))

    u, du = _leading_columns(u, du, count)
    dv = np.zeros_like(vh) if dvh is None else adjoint(dvh)
    used, left, right = _is_used(ds, du) | _is_used(ds, dv), adjoint(u) @ du, vh @ dv
    together = _over_gaps(_without_phase(left + right, du, dv), s, used, "singular ")
    sums = s[..., None, :] + s[..., :, None]
    if is_complex(u):  # the phase of uᵢ against that of vᵢ
        sums = refuse(sums, (sums <= _rounding(s)[..., None]) & used[..., None], _LOW_RANK.format("svd"))
    apart = (left - right) / (sums + (sums == 0))
    da = u @ (_diagonal(ds) + (together + adjoint(together) + apart - adjoint(apart)) / 2)
    if u.shape[-2] > count:
        vanishing = (s == 0) | ((s <= _rounding(s)) & used)
        da = da + (du - u @ left) / refuse(s, vanishing, _LOW_RANK.format("svd"))[..., None, :]
    return da @ vh


@op(returns="q r")
def qr(a: Array, full: bool) -> tuple[Array, Array]:
    """a = q · r, with orthonormal columns in q and an upper triangle r. With `full`, q is completed to a square."""
    q, r = xp(a).linalg.qr(a, "complete" if full else "reduced")
    return q, r


@qr.backward
def qr_backward(dq: Array | None, dr: Array | None, q: Array, r: Array, a: Array) -> Array:
    """da = (dq + q · m) · r⁻ᴴ, where m is the lower triangle of r · drᴴ − dqᴴ · q, mirrored into the upper one.

    In a wide matrix that holds for the leading square. The other columns of r are qᴴ · a.
    """
    count = min(a.shape[-2:])
    q, dq = _leading_columns(q, dq, count)
    dr = np.triu(np.zeros_like(r) if dr is None else dr)[..., :count, :]
    square, dsquare, drest = r[..., :count, :count], dr[..., :count], dr[..., count:]
    if a.shape[-1] > count:
        dq = dq + a[..., count:] @ adjoint(drest)
    pivots = abs(square.diagonal(0, -2, -1))
    square = refuse(square, pivots <= _rounding(abs(square).max(-2)), _LOW_RANK.format("qr"))
    scaled = dq + q @ mirrored(square @ adjoint(dsquare) - adjoint(dq) @ q)
    da = adjoint(solve_triangular(square, adjoint(scaled), False))
    return np.concatenate([da, q @ drest], -1) if a.shape[-1] > count else da


for _op in (eigh, eig, svd, qr):
    _op.signature.fills_zeros = False


@op
def pinv(a: Array, rcond: float) -> Array:
    """The pseudo-inverse. Singular values up to `rcond` times the largest count as zero."""
    return xp(a).linalg.pinv(a, rcond)


@pinv.backward
def pinv_backward(dy: Array, y: Array, a: Array, rcond: float) -> Array:
    """da = −yᴴ · dy · yᴴ + (I − a · y) · dyᴴ · y · yᴴ + yᴴ · y · dyᴴ · (I − y · a), among matrices of this rank."""
    if a.shape[-2] < a.shape[-1]:  # so that every square below is the small one
        return adjoint(pinv_backward(adjoint(dy), adjoint(y), adjoint(a), rcond))
    s = svd(a, False)[1]
    dy = refuse(dy, (s <= rcond * s[..., :1]) & (s > a.shape[-2] * _rounding(s)), _CUT_OFF)
    yh, dyh = adjoint(y), adjoint(dy)
    left, right = dyh @ (y @ yh), yh @ (y @ dyh)
    return left - a @ (y @ left) + right - right @ (y @ a) - yh @ (dy @ yh)


def _diagonal(values: Array | None) -> Any:
    return 0 if values is None else where(eye_like(values), values[..., None, :], 0)


def _is_used(dvalues: Array | None, dvectors: Array) -> Array:
    """For each value, whether it or its vector has a gradient."""
    used = (dvectors != 0).any(-2)
    return used if dvalues is None else used | (dvalues != 0)


def _rounding(values: Array) -> Array:
    """How far rounding may have moved the values of one matrix."""
    return 4 * float(np.finfo(values.dtype).eps) * abs(values).max(-1, keepdims=True)


def _over_gaps(m: Array, values: Array, used: Array, kind: str) -> Array:
    """mᵢⱼ / (valuesⱼ − valuesᵢ), and 0 on the diagonal. Values that rounding alone parts must be of no use."""
    on_diagonal, message = eye_like(values), _REPEATED.format(kind)
    gaps = where(on_diagonal, 1, values[..., None, :] - values[..., :, None])
    close = (abs(gaps) <= _rounding(values)[..., None]) & ~on_diagonal
    gaps = refuse(gaps, close & ((gaps == 0) | used[..., None, :] | used[..., :, None]), message)
    return require_zero(where(on_diagonal, 0, m), close, message) / gaps


def _is_more_than_rounding(part: Array, *grads: Array) -> Array:
    size = sum(abs(grad).max((-2, -1), keepdims=True) for grad in grads)
    return abs(part) > float(np.finfo(part.dtype).eps) ** 0.4 * size


def _without_phase(m: Array, *grads: Array) -> Array:
    """m = vᴴ · dv, whose diagonal is real unless the loss changes with the phase of a column of v."""
    return refuse(m, eye_like(m) & _is_more_than_rounding(m.imag, *grads), _ARBITRARY) if is_complex(m) else m


def _leading_columns(q: Array, dq: Array | None, count: int) -> tuple[Array, Array]:
    """The first columns of q and their gradient. The others only turn as they must to stay orthogonal to those."""
    dq = np.zeros_like(q) if dq is None else dq
    if q.shape[-1] == count:
        return q, dq
    first, rest, drest = q[..., :count], q[..., count:], dq[..., count:]
    within = adjoint(rest) @ drest
    drest = refuse(drest, _is_more_than_rounding(within - adjoint(within), dq), _ARBITRARY)
    return first, dq[..., :count] - rest @ (adjoint(drest) @ first)


@op
def refuse(x: Array, wrong: Array, message: str, error: type[Exception] = UnsupportedError) -> Array:
    """y = x, or an error if any entry of `wrong` is true. As an op, the check is also made in a replayed program."""
    if wrong.any():
        raise error(message)
    return x


@op
def require_zero(x: Array, mask: Array, message: str) -> Array:
    """y = x, or an error unless x is 0 under the mask. The same goes for its gradient."""
    return refuse(x, mask & (x != 0), message)


refuse.backward(lambda dy: dy)
require_zero.backward(lambda dy, mask, message: require_zero(dy, mask, message))
