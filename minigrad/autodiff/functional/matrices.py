"""What only `scipy.linalg` has, under its names and with its arguments. Each also takes a stack of matrices."""

from typing import Any

import numpy as np

from minigrad.autodiff.elementwise import where
from minigrad.autodiff.functional.arguments import require
from minigrad.autodiff.routines.arguments import inexact, operands
from minigrad.autodiff.routines.linalg import solve_with
from minigrad.errors import ConfigError
from minigrad.ops import matrices as ops


def solve_triangular(a: Any, b: Any, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False) -> Any:
    """x with a · x = b, for the upper or the `lower` triangle of a (..., N, N), and b (N,) or (..., N, K).

    `trans="T"` or 1 solves with aᵀ, and "C" or 2 with aᴴ. `unit_diagonal` takes the diagonal to be ones.
    """
    if trans not in (0, "N", 1, "T", 2, "C"):
        raise ConfigError(f"`trans` is 0 or 'N', 1 or 'T', or 2 or 'C', not {trans!r}.")

    def solve(a: Any, b: Any) -> Any:
        a = where(ops.eye_like(a), 1, a) if unit_diagonal else a
        if trans in (0, "N"):
            return ops.solve_triangular(a, b, bool(lower))
        return ops.solve_triangular(ops.adjoint(a) if trans in (2, "C") else a.swapaxes(-1, -2), b, not lower)

    return solve_with(solve, a, b)


def cho_solve(factor: Any, b: Any) -> Any:
    """x with a · x = b, where `factor` is `np.linalg.cholesky(a)`, or as in SciPy a pair `(triangle, lower)`."""
    triangle, lower = factor if isinstance(factor, tuple) else (factor, True)

    def solve(triangle: Any, b: Any) -> Any:
        below = triangle if lower else ops.adjoint(triangle)
        return ops.solve_triangular(ops.adjoint(below), ops.solve_triangular(below, b, True), False)

    return solve_with(solve, triangle, b)


def expm(a: Any) -> Any:
    """The matrix exponential I + a + a²/2! + …, of a (..., N, N)."""
    a = inexact(operands(a)[0])
    require(a.ndim >= 2 and a.shape[-1] == a.shape[-2], "expm", "a (..., N, N)", a=a)
    return ops.expm(a) if a.size else np.copy(a)
