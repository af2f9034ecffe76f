"""Limits on the size of gradients. All of them return new arrays, and none waits for a GPU."""

from minigrad.backend.arrays import Array, on_gpu, xp
from minigrad.core.arguments import real_number
from minigrad.ops.optimizers import squared_norm
from minigrad.optim.updates import PendingUpdate

_EPS = 1e-6  # as in PyTorch's clip_grad_norm_


class Clipping:
    """Clip each number, then each array's norm, then the norm of all together. None is no limit."""

    def __init__(self, owner: object, value: float | None, norm: float | None, global_norm: float | None) -> None:
        self.value = None if value is None else real_number(owner, "clip_value", value, least=0)
        self.norm = None if norm is None else real_number(owner, "clip_norm", norm, least=0)
        self.global_norm = None if global_norm is None else real_number(owner, "clip_global_norm", global_norm, least=0)

    def __call__(self, updates: list[PendingUpdate]) -> list[PendingUpdate]:
        grads = [grad for _, grad, _ in updates]
        if self.value is not None:
            grads = [xp(grad).asarray(grad.clip(-self.value, self.value)) for grad in grads]
        if self.norm is not None:
            grads = [_shrunk([grad], self.norm)[0] for grad in grads]
        if self.global_norm is not None and grads:
            grads = _shrunk(grads, self.global_norm)
        return [(parameter, grad, multiplier) for (parameter, _, multiplier), grad in zip(updates, grads, strict=True)]


def _shrunk(grads: list[Array], limit: float) -> list[Array]:
    """g · min(1, limit / ‖g‖), where the norm is that of all the arrays as one vector."""
    library = xp(grads[0])
    factor = library.minimum(limit / (library.sqrt(squared_norm(grads)) + _EPS), 1.0)
    if not on_gpu(grads[0]) and factor == 1:
        return grads
    return [library.asarray(grad * factor.astype(grad.dtype, copy=False)) for grad in grads]
