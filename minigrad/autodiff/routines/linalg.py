"""`numpy.linalg` on Tensors: solving, decompositions and norms. The products are in `autodiff/products.py`."""

from collections import namedtuple
from math import prod
from typing import Any

import numpy as np

from minigrad.autodiff.elementwise import where
from minigrad.autodiff.overrides import OVERRIDES, override
from minigrad.autodiff.products import alike, matmul
from minigrad.autodiff.recording import Function
from minigrad.autodiff.reductions import axes_of, dropped, largest, smallest, squared, total
from minigrad.autodiff.routines.arguments import inexact, operands
from minigrad.autodiff.shapes import broadcast_to, reshape
from minigrad.errors import ConfigError, ShapeError, UnsupportedError
from minigrad.ops import decompositions, matrices
from minigrad.ops.matrices import adjoint
from minigrad.ops.reductions import root

SlogdetResult = namedtuple("SlogdetResult", "sign logabsdet")
EigResult = namedtuple("EigResult", "eigenvalues eigenvectors")
SVDResult = namedtuple("SVDResult", "U S Vh")
QRResult = namedtuple("QRResult", "Q R")

OVERRIDES[np.linalg.inv] = lambda a: matrices.inverse(a)
OVERRIDES[np.linalg.det] = lambda a: matrices.determinant(a)
OVERRIDES[np.linalg.slogdet] = lambda a: SlogdetResult(*matrices.log_determinant(a))
OVERRIDES[np.linalg.trace] = lambda x, *, offset=0: np.trace(x, offset, -2, -1)
OVERRIDES[np.linalg.diagonal] = lambda x, *, offset=0: np.diagonal(x, offset, -2, -1)


def solve_with(solver: Function, a: Any, b: Any) -> Any:
    """Run a solver, which takes a matrix for b. As in NumPy, b is a vector only if it has one axis."""
    a, b = map(inexact, alike(*operands(a, b)))
    if a.ndim < 2 or b.ndim < 1 or not a.shape[-2] == a.shape[-1] == b.shape[-2:][0]:
        raise ShapeError(f"Solving needs a (..., N, N) and b (N,) or (..., N, K), but got {a.shape} and {b.shape}.")
    return solver(a, b[:, None])[..., 0] if b.ndim == 1 else solver(a, b)


OVERRIDES[np.linalg.solve] = lambda a, b: solve_with(matrices.solve, a, b)


@override(np.linalg.tensorinv)
def _tensorinv(a: Any, ind: int = 2) -> Any:
    return reshape(np.linalg.inv(reshape(a, (prod(a.shape[:ind]), -1))), a.shape[ind:] + a.shape[:ind])


@override(np.linalg.tensorsolve)
def _tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    a, b = operands(a, b)
    a = a if axes is None else np.moveaxis(a, axes, range(-len(axes), 0))
    return reshape(np.linalg.solve(reshape(a, (b.size, -1)), b.ravel()), a.shape[b.ndim :])


def _hermitian(a: Any, upper: bool) -> Any:
    """The matrix that NumPy makes of one triangle of `a`, which alone then gets a gradient.

    A matrix that is Hermitian already stays as it is, so that its gradient is Hermitian too, as in PyTorch.
    """
    a = inexact(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise matrices.MatrixError(f"Expected square matrices, but got shape {a.shape}.")
    skew, size = (total(abs(each), (-2, -1), keepdims=True) for each in (a - adjoint(a), a))
    is_hermitian = skew <= float(np.finfo(a.dtype).eps) ** 0.5 * size
    return where(is_hermitian, a, matrices.mirrored(adjoint(a) if upper else a))


@override(np.linalg.cholesky)
def _cholesky(a: Any, *, upper: bool = False) -> Any:
    a = _hermitian(a, upper)
    return adjoint(matrices.cholesky(adjoint(a))) if upper else matrices.cholesky(a)


@override(np.linalg.eigh)
def _eigh(a: Any, UPLO: str = "L") -> EigResult:
    return EigResult(*decompositions.eigh(_hermitian(a, UPLO.upper() == "U"), UPLO))


OVERRIDES[np.linalg.eigvalsh] = lambda a, UPLO="L": _eigh(a, UPLO).eigenvalues
OVERRIDES[np.linalg.eig] = lambda a: EigResult(*decompositions.eig(a))
OVERRIDES[np.linalg.eigvals] = lambda a: decompositions.eig(a)[0]


@override(np.linalg.svd)
def _svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    a = matrices.mirrored(a) if hermitian else a
    return SVDResult(*decompositions.svd(a, bool(full_matrices))) if compute_uv else _svdvals(a)


@override(np.linalg.svdvals)
def _svdvals(x: Any) -> Any:
    return decompositions.svd(x, False)[1]


@override(np.linalg.qr)
def _qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise UnsupportedError(f"On the tape, np.linalg.qr has the modes 'reduced', 'complete' and 'r', not {mode!r}.")
    q, r = decompositions.qr(a, mode == "complete")
    return r if mode == "r" else QRResult(q, r)


def _usual_cutoff(a: Any) -> float:
    return max(a.shape[-2:]) * float(np.finfo(a.dtype).eps)


@override(np.linalg.pinv)
def _pinv(a: Any, rcond: float | None = None, hermitian: bool = False, *, rtol: float | None = 1e-15) -> Any:
    a = matrices.mirrored(inexact(a)) if hermitian else inexact(a)
    cutoff = rcond if rcond is not None else _usual_cutoff(a) if rtol is None else rtol
    return decompositions.pinv(a, float(cutoff))


@override(np.linalg.lstsq)
def _lstsq(a: Any, b: Any, rcond: float | None = None) -> tuple[Any, Any, Any, Any]:
    a, b = map(inexact, alike(*operands(a, b)))
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise ShapeError(f"lstsq needs a (M, N) and b (M,) or (M, K), but got shapes {a.shape} and {b.shape}.")
    cutoff = _usual_cutoff(a) if rcond is None else float(np.finfo(a.dtype).eps) if rcond < 0 else rcond
    x, s = matmul(_pinv(a, cutoff), b), _svdvals(a)
    rank = total(s > cutoff * s[:1], dtype=np.int32)
    residuals = np.atleast_1d(total(squared(b - matmul(a, x)), 0))
    reported = (rank == a.shape[1]) & (len(a) > a.shape[1])  # or else NumPy gives an empty array
    return x, residuals[broadcast_to(reported, residuals.shape)], rank, s


@override(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes = axes_of(x, axis)
    if ord is None or (ord in ("fro", "f") and len(axes) == 2):
        return _vector_norm(x, axis=axes, keepdims=keepdims)
    if len(axes) == 1 and not isinstance(ord, str):
        return _vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2 or ord not in ("nuc", 1, -1, 2, -2, np.inf, -np.inf):
        raise ConfigError(f"There is no norm with ord={ord!r} over {len(axes)} axes.")
    combine = total if ord == "nuc" else largest if ord > 0 else smallest
    if ord in ("nuc", 2, -2):
        y = combine(_svdvals(np.moveaxis(x, axes, (-2, -1))), -1)
        return np.expand_dims(y, axes) if keepdims else y
    summed, compared = axes if abs(ord) == 1 else axes[::-1]
    return dropped(combine(total(abs(inexact(x)), summed, keepdims=True), compared, keepdims=True), axes, keepdims)


@override(np.linalg.vector_norm)
def _vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Any:
    x = inexact(x)
    if abs(ord) == np.inf:
        extreme = largest if ord > 0 else smallest
        return extreme(abs(x), axis, keepdims=keepdims, initial=0 if ord > 0 and not x.size else None)
    if ord in (0, 1):
        return total(abs(x) if ord else np.sign(abs(x)), axis, keepdims=keepdims)
    if ord > 1:
        return root(total(squared(x) if ord == 2 else abs(x) ** ord, axis, keepdims=keepdims), float(ord))
    powers = where(x == 0, 0 if ord > 0 else np.inf, abs(where(x == 0, 1, x)) ** ord)  # a zero has no finite slope
    return root(total(powers, axis, keepdims=keepdims), float(ord))


OVERRIDES[np.linalg.matrix_norm] = lambda x, *, keepdims=False, ord="fro": _norm(x, ord, (-2, -1), keepdims)


@override(np.linalg.cond)
def _cond(x: Any, p: Any = None) -> Any:
    if p in (None, 2, -2):
        s = _svdvals(x)
        return smallest(s, -1) / largest(s, -1) if p == -2 else largest(s, -1) / smallest(s, -1)
    return _norm(x, p, (-2, -1)) * _norm(np.linalg.inv(x), p, (-2, -1))
