"""What to write in place of a function that cannot take a Tensor, since it turns its arguments into plain arrays."""

import inspect
import traceback

COUNTERPARTS = {
    **{name: f"functional.{name}" for name in ("logsumexp", "softmax", "log_softmax", "expm")},
    **{name: f"functional.{name}" for name in ("solve_triangular", "cho_solve")},
    **{name: f"np.linalg.{name}" for name in ("solve", "inv", "det", "norm", "pinv", "lstsq", "qr", "svd", "svdvals")},
    **{name: f"np.linalg.{name}" for name in ("cholesky", "eig", "eigh", "eigvals", "eigvalsh")},
    **{f"{kind}fft{axes}": f"np.fft.{kind}fft{axes}" for kind in ("", "i", "r", "ir") for axes in ("", "2", "n")},
    **{name: f"np.{name}" for name in ("convolve", "correlate", "trapezoid")},
    **dict.fromkeys(("convolve2d", "correlate2d", "fftconvolve"), "functional.conv or np.convolve"),
    **dict.fromkeys(("sqrtm", "logm"), "np.linalg.eigh, for a symmetric matrix"),
    **dict.fromkeys(("lu_factor", "lu_solve"), "np.linalg.solve"),
    **dict.fromkeys(("cdist", "pdist"), "np.linalg.norm(a[:, None] - b, axis=-1)"),
    "cho_factor": "np.linalg.cholesky",
    "block_diag": "np.block",
    "interp1d": "np.interp",
    "polygamma": "scipy.special.digamma, or (-1) ** (n + 1) * n! * scipy.special.zeta(n + 1, x)",
    "multigammaln": "a sum of scipy.special.gammaln",
}


def advice() -> str:
    """The remedy for the conversion of a Tensor that is going on now. It names the SciPy function that asked for it."""
    frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
    frames = [frame for frame in frames if frame.f_globals.get("__name__", "").startswith("scipy.")]
    for frame in reversed(frames):
        name = getattr(frame.f_locals.get("f"), "__name__", frame.f_code.co_name)  # SciPy's decorators call it `f`
        if name in COUNTERPARTS:
            return f"SciPy's {name} cannot take one. Use {COUNTERPARTS[name]}."
    if frames:
        return "Of SciPy, only the ufuncs of scipy.special take one. Write the formula with those and with NumPy."
    return (
        "Write np.stack, not np.array; `a @ x`, not `a.dot(x)`; np.broadcast_to, not np.full; "
        "or take `.data` to leave the tape."
    )
