"""The update equations of SGD, Adam and RMSprop. Each changes the weight and its state in place.

A `*_step` op is the same update for a whole list of parameters, so that a kernel can do them all in one call.
"""

import math
from itertools import chain
from typing import Any

import numpy as np

from minigrad.backend.arrays import Array, xp
from minigrad.backend.dispatch import op
from minigrad.backend.faults import undone_after_fault


def blend_into(average: Array, value: Array, beta: float) -> None:
    """One step of a moving average: average ← β · average + (1 − β) · value."""
    average *= beta
    average += (1 - beta) * value


def sgd(
    weight: Array,
    grad: Array,
    velocity: Array | None,
    lr: float,
    step: int,
    momentum: float,
    dampening: float,
    weight_decay: float,
    nesterov: bool,
) -> None:
    """Step downhill, along the gradient or along a velocity that remembers earlier ones.

    g ← g + decay · w
    v ← momentum · v + (1 − dampening) · g         (v ← g at the first step)
    w ← w − lr · v                                 (Nesterov looks ahead: g + momentum · v in place of v)
    """
    if weight_decay:
        grad = grad + weight_decay * weight
    if velocity is not None:
        velocity[...] = grad if step == 1 else momentum * velocity + (1 - dampening) * grad
        grad = grad + momentum * velocity if nesterov else velocity
    weight -= lr * grad


def adam(
    weight: Array,
    grad: Array,
    mean: Array,
    square: Array,
    lr: float,
    step: int,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    decoupled: bool,
    peak: Array | None = None,
    cautious: bool = False,
) -> None:
    """Divide the mean gradient by its root mean square, so that every weight moves by about lr.

    g ← g + decay · w                              (Adam)
    m ← β₁ · m + (1 − β₁) · g                      m̂ = m / (1 − β₁ᵗ), since m starts at 0
    v ← β₂ · v + (1 − β₂) · g²                     v̂ = v / (1 − β₂ᵗ); AMSGrad takes the peak of v so far
    w ← w − lr · decay · w                         (AdamW; if cautious, only where w and m have one sign)
    w ← w − lr · m̂ / (√v̂ + eps)
    """
    library = xp(weight)
    if weight_decay and not decoupled:
        grad = grad + weight_decay * weight
    blend_into(mean, grad, beta1)
    blend_into(square, grad * grad, beta2)
    if peak is not None:
        square = library.maximum(peak, square, out=peak)
    if weight_decay and decoupled:
        decayed = weight * (library.sign(weight) == library.sign(mean)) if cautious else weight
        weight -= lr * weight_decay * decayed
    weight -= lr / (1 - beta1**step) * mean / (library.sqrt(square) / math.sqrt(1 - beta2**step) + eps)


def rmsprop(
    weight: Array,
    grad: Array,
    square: Array,
    mean: Array | None,
    velocity: Array | None,
    lr: float,
    alpha: float,
    eps: float,
    weight_decay: float,
    momentum: float,
) -> None:
    """Divide the gradient by its recent root mean square.

    g ← g + decay · w
    v ← α · v + (1 − α) · g²
    m ← α · m + (1 − α) · g                        (if centered; else m = 0)
    b ← momentum · b + g / (√(v − m²) + eps)
    w ← w − lr · b
    """
    library = xp(weight)
    if weight_decay:
        grad = grad + weight_decay * weight
    blend_into(square, grad * grad, alpha)
    if mean is not None:
        blend_into(mean, grad, alpha)
        square = library.maximum(square - mean * mean, 0)  # rounding can take a steady gradient's variance below 0
    direction = grad / (library.sqrt(square) + eps)
    if velocity is not None:
        velocity *= momentum
        velocity += direction
        direction = velocity
    weight -= lr * direction


@op
def sgd_step(
    weights: list[Array],
    grads: list[Array],
    velocities: list[Array] | None,
    lrs: list[float],
    steps: list[int],
    momentum: float,
    dampening: float,
    weight_decay: float,
    nesterov: bool,
) -> None:
    """`sgd` for each parameter. `steps` counts this step too."""
    with undone_after_fault(chain(weights, velocities or ())):
        for i, weight in enumerate(weights):
            velocity = velocities[i] if velocities else None
            sgd(weight, grads[i], velocity, lrs[i], steps[i], momentum, dampening, weight_decay, nesterov)


@op
def adam_step(
    weights: list[Array],
    grads: list[Array],
    means: list[Array],
    squares: list[Array],
    lrs: list[float],
    steps: list[int],
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    decoupled: bool,
) -> None:
    """`adam` for each parameter. `steps` counts this step too."""
    with undone_after_fault(chain(weights, means, squares)):
        for weight, grad, mean, square, lr, step in zip(weights, grads, means, squares, lrs, steps, strict=True):
            adam(weight, grad, mean, square, lr, step, beta1, beta2, eps, weight_decay, decoupled)


@op
def rmsprop_step(
    weights: list[Array],
    grads: list[Array],
    squares: list[Array],
    means: list[Array] | None,
    velocities: list[Array] | None,
    lrs: list[float],
    alpha: float,
    eps: float,
    weight_decay: float,
    momentum: float,
) -> None:
    """`rmsprop` for each parameter."""
    with undone_after_fault(chain(weights, squares, means or (), velocities or ())):
        for i, weight in enumerate(weights):
            mean, velocity = means[i] if means else None, velocities[i] if velocities else None
            rmsprop(weight, grads[i], squares[i], mean, velocity, lrs[i], alpha, eps, weight_decay, momentum)


@op
def squared_norm(arrays: list[Array]) -> Any:
    """Σ x² over all the arrays, a 0-d array on a GPU. In float64, since it is exploding gradients that get clipped."""
    return sum((xp(x).square(x, dtype=np.float64).sum() for x in arrays), 0.0)
