"""Arithmetic on gradient trees, as if each were one long vector. A leaf that a tree lacks counts as zeros.

Nothing here changes its arguments, or waits for a GPU: there a number comes back as a 0-d array.
"""

from typing import Any

from minigrad.backend.arrays import xp
from minigrad.core.module import Module
from minigrad.core.trees import Grads, flatten, unflatten
from minigrad.errors import ShapeError
from minigrad.ops.optimizers import squared_norm
from minigrad.optim.bookkeeping.index import ModelIndex


def zero_grads(model: Module) -> Grads:
    """Zeros for each parameter that is not frozen."""
    return unflatten({path: xp(p.data).zeros_like(p.data) for path, p in ModelIndex(model).trainable().items()})


def add_grads(a: Grads, b: Grads) -> Grads:
    """a + b. A leaf that only one of them has is shared, not copied."""
    return unflatten(flatten(a) | flatten(b) | {path: xp(x).asarray(x + y) for path, (x, y) in _paired(a, b).items()})


def scale_grads(grads: Grads, factor: Any) -> Grads:
    """factor · grads, in the dtypes of `grads`."""
    return unflatten({path: xp(x).asarray(x * factor, x.dtype) for path, x in flatten(grads).items()})


def blend_grads(a: Grads, b: Grads, weight: float) -> Grads:
    """(1 − weight) · a + weight · b."""
    return add_grads(scale_grads(a, 1 - weight), scale_grads(b, weight))


def grad_norm(grads: Grads) -> Any:
    """‖grads‖ = √Σ g². A tied parameter's leaves count apart: only an optimizer knows to sum them first."""
    return squared_norm([xp(x).asarray(x) for x in flatten(grads).values()]) ** 0.5


def grad_cosine(a: Grads, b: Grads) -> Any:
    """a · b / (‖a‖ ‖b‖): 1 where two gradients agree, −1 where they pull apart, and 0 if either is zero."""
    product = sum(xp(x).multiply(x, y, dtype="float64").sum() for x, y in _paired(a, b).values())
    lengths = grad_norm(a) * grad_norm(b)
    return product / (lengths + (lengths == 0))


def _paired(a: Grads, b: Grads) -> dict[str, tuple[Any, Any]]:
    others = flatten(b)
    pairs = {path: (x, others[path]) for path, x in flatten(a).items() if path in others}
    for path, (x, y) in pairs.items():
        if x.shape != y.shape:
            raise ShapeError(f"The two gradients for {path!r} have the shapes {x.shape} and {y.shape}.")
    return pairs
