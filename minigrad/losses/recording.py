"""A loss on the tape: one op, whose gradient is the `dy` that the loss itself gives."""

import functools
from collections.abc import Callable
from typing import Any

from minigrad.autodiff.batching import Inlined
from minigrad.autodiff.recording import Function
from minigrad.autodiff.tensor import Tensor
from minigrad.core.parameter import operand
from minigrad.core.trees import leaves, map_leaves, with_leaves
from minigrad.ops.op import Op


def record_loss(name: str, evaluate: Function, spread: Function, y: Any, target: Any) -> tuple[Any, Any]:
    """`evaluate(y, target)` as Tensors: the value and dy. `spread(dvalue, dy)` shapes dvalue to multiply dy."""
    y, target = map_leaves(operand, (y, target))
    is_several = isinstance(y, tuple) and all(hasattr(part, "shape") for part in y)
    is_tree = any(isinstance(leaf, Tensor) for leaf in leaves(target))
    parts, nesting = y if is_several else (y,), map_leaves(lambda _: None, target) if is_tree else None
    count = len(parts)

    def flat(*arrays: Any) -> tuple[Any, ...]:
        value, dy = evaluate(arrays[:count] if is_several else arrays[0], with_leaves(nesting, arrays[count:]))
        return value, *(dy if is_several else (dy,))

    value, *dy = _op(name)(flat, spread, *parts, *(leaves(target) if is_tree else [target]))
    return value, tuple(dy) if is_several else dy[0]


@functools.cache
def _op(name: str) -> Op:
    """The gradients of the target and of dy have no backward, so the tape takes them from the loss's own code."""

    def backward(dvalue: Any, results: tuple[Any, ...], flat: Any, spread: Callable[..., Any], *_: Any) -> list[Any]:
        return [None, None, *(None if dy is None else spread(dvalue, dy) * dy for dy in results[1:])]

    loss = Inlined(lambda flat, spread, *arrays: flat(*arrays), name, outputs=1)
    loss.backward(backward)
    return loss
