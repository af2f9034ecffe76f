"""The norm of all gradients. The update equations are in `optim/rules/`."""

import math
from typing import Any

import numpy as np

from minigrad.backend.arrays import Array, on_gpu, xp
from minigrad.backend.replay import Stale, require_finite_on_cpu
from minigrad.ops.op import op


@op
def squared_norm(arrays: list[Array]) -> Any:
    """Σ x² over all the arrays, a 0-d array on a GPU. In float64, since it is exploding gradients that get clipped."""
    return sum((xp(x).square(x, dtype=np.float64).sum() for x in arrays), 0.0)


@op(differentiable=False)
def require_finite(loss: Any, *grads: Array) -> None:
    """Give up a replayed step whose loss or gradients are not finite. On a GPU, that would mean waiting for it."""
    if not on_gpu(loss) and not (math.isfinite(loss) and math.isfinite(squared_norm(list(grads)) if grads else 0)):
        raise Stale


@require_finite.kernel("cpu")
def _(loss: Any, *grads: Array) -> Any:
    return require_finite_on_cpu(loss, grads)
