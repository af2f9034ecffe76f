"""What all losses share: the reduction, and the checks of a target."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from minigrad.backend.arrays import Array, as_features, asarray, on_gpu, to_numpy
from minigrad.core.operand import Operand
from minigrad.core.printing import heading
from minigrad.core.trees import map_leaves
from minigrad.errors import ConfigError, InputTypeError, ShapeError, UnsupportedError
from minigrad.ops.op import op
from minigrad.ops.softmax import reciprocal


class Loss:
    """How wrong an output is, and which way it should move: `value, dy = loss(y, target)`.

    A new loss writes `unreduced`, and `denominator` too if it has not one loss for each number of y.
    `reduction` is "mean", "sum" or "none". With "none", `dy` is the gradient of the sum.
    Given Tensors, it returns Tensors.
    """

    _reductions: ClassVar[tuple[str, ...]] = ("mean", "sum", "none")
    reduction = "mean"

    def __init__(self, reduction: str = "mean") -> None:
        if reduction not in self._reductions:
            raise ConfigError(f"{type(self).__name__} needs reduction to be in {self._reductions}, not {reduction!r}.")
        self.reduction = reduction

    def unreduced(self, y: Any, target: Any) -> tuple[Array, Any]:
        """The separate losses, and the gradient of their sum. `y` is a float array, or a tuple of them."""
        raise UnsupportedError(f"{type(self).__name__} has no `unreduced`. Write it: (y, target) -> (losses, dy).")

    def denominator(self, y: Any, target: Any) -> Any:
        """What the mean divides by. Means of several batches, weighted by it, equal the mean of one large batch."""
        return as_features(_parts(y)[0]).size

    def __call__(self, y: Any, target: Any = None) -> tuple[Any, Any]:
        return self._recorded(self._reduced, y, target) if _on_tape(y, target) else self._reduced(y, target)

    def _reduced(self, y: Any, target: Any) -> tuple[Any, Any]:
        y = tuple(map(as_features, y)) if _is_several(y) else as_features(y)
        if all(part.dtype == np.float16 for part in _parts(y)):  # whose sums and squares overflow at 65,504
            result = self._reduced(map_leaves(lambda part: part.astype(np.float32), y), target)
            return map_leaves(lambda part: part.astype(np.float16), result)
        losses, dy = self.unreduced(y, target)
        if self.reduction == "none":
            return losses, dy
        if self.reduction == "sum":
            return losses.sum(), dy
        scale = reciprocal(self.denominator(y, target), losses)
        return losses.sum() * scale, tuple(part * scale for part in dy) if isinstance(dy, tuple) else dy * scale

    def forward(self, y: Any, target: Any = None) -> Any:
        """The value alone. Where `y` or the target is on the tape, so is the value."""
        if _on_tape(y, target) and not type(self).__call__.__module__.startswith("minigrad."):
            return self._recorded(self, y, target)[0]  # a `__call__` of the user's may take nothing but arrays
        return self(y, target)[0]

    def _recorded(self, evaluate: Any, y: Any, target: Any) -> tuple[Any, Any]:
        from minigrad.losses.recording import record_loss  # only those who use the tape pay for its import

        return record_loss(type(self).__name__, evaluate, self._spread, y, target)

    def _spread(self, dvalue: Array, dy: Array) -> Array:
        """The gradient of the losses, with an axis of size 1 for each of y's that a loss sums over."""
        return dvalue.reshape(dvalue.shape + (1,) * (dy.ndim - dvalue.ndim))

    def __repr__(self) -> str:
        return heading(self)


def _is_several(y: Any) -> bool:
    return isinstance(y, tuple) and all(hasattr(part, "shape") for part in y)


def _parts(y: Any) -> tuple[Any, ...]:
    return y if _is_several(y) else (y,)


def _on_tape(y: Any, target: Any) -> bool:
    return any(
        isinstance(part, Operand) for part in (*_parts(y), *(target if isinstance(target, tuple) else (target,)))
    )


@op(differentiable=False)
def check_values(values: Array, check: Callable[[Array], None]) -> None:
    """Let `check` look at the numbers themselves. As an op, it sees those of every example under `vmap`."""
    if not on_gpu(values):  # to look would make every step wait
        check(values)


def required(loss: Loss, target: Any) -> Any:
    """A target that the loss cannot do without."""
    if target is None:
        raise InputTypeError(f"{type(loss).__name__} needs a target: loss(y, target). Give batches of (x, target).")
    return target


def paired(loss: Loss, y: Array, target: Any) -> Array:
    """A target with one number for each of y. NumPy would broadcast (N, 1) against (N,) to (N, N) in silence."""
    target = as_features(required(loss, target), as_features(y))
    if target.shape != y.shape:
        fix = f" Reshape the target: target.reshape{y.shape}." if target.size == y.size and y.ndim else ""
        raise ShapeError(
            f"{type(loss).__name__} needs a target with the shape of the output, {y.shape}, "
            f"but got shape {target.shape}.{fix}"
        )
    return target


def fixed_weights(loss: Loss, name: str, weights: Any) -> Array | None:
    """A constructor's optional argument that must hold finite numbers, none of them negative."""
    if weights is None:
        return None
    values = to_numpy(weights)
    if values.dtype.kind not in "biuf" or not (np.isfinite(values) & (values >= 0)).all():
        raise ConfigError(f"{type(loss).__name__} needs {name} to hold finite numbers of at least 0, not {weights!r}.")
    return asarray(values.astype(np.float64))
