"""Limits on the size of gradients. All of them return new arrays, and none waits for a GPU."""

from dataclasses import dataclass

from minigrad.backend.arrays import Array, on_gpu, xp
from minigrad.ops.optimizers import squared_norm

_EPS = 1e-6  # as in PyTorch's clip_grad_norm_


@dataclass(frozen=True)
class Clipping:
    """Clip each number, then each array's norm, then the norm of all together. None is no limit."""

    value: float | None
    norm: float | None
    global_norm: float | None

    def __call__(self, grads: list[Array]) -> list[Array]:
        if self.value is not None:
            grads = [xp(grad).asarray(grad.clip(-self.value, self.value)) for grad in grads]
        if self.norm is not None:
            grads = [_shrunk([grad], self.norm)[0] for grad in grads]
        if self.global_norm is not None and grads:
            grads = _shrunk(grads, self.global_norm)
        return grads


def _shrunk(grads: list[Array], limit: float) -> list[Array]:
    """g · min(1, limit / ‖g‖), where the norm is that of all the arrays as one vector."""
    library = xp(grads[0])
    factor = library.minimum(limit / (library.sqrt(squared_norm(grads)) + _EPS), 1.0)
    if not on_gpu(grads[0]) and factor == 1:
        return grads
    return [library.asarray(grad * factor.astype(grad.dtype, copy=False)) for grad in grads]
