"""The norm of all gradients. The update equations are in `optim/rules/`."""

from typing import Any

import numpy as np

from minigrad.backend.arrays import Array, xp
from minigrad.ops.op import op


@op
def squared_norm(arrays: list[Array]) -> Any:
    """Σ x² over all the arrays, a 0-d array on a GPU. In float64, since it is exploding gradients that get clipped."""
    return sum((xp(x).square(x, dtype=np.float64).sum() for x in arrays), 0.0)
