"""What may be wrong in one step: dead units, saturation, gradients that vanish or explode, and NaN."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from minigrad import nn
from minigrad.backend.arrays import Array, to_numpy
from minigrad.core.trees import arrays_in
from minigrad.nn.batch_norm import ChannelNorm
from minigrad.nn.conv import Filters
from minigrad.nn.pool import Pool
from minigrad.viz.layers.recording import Visit, taped_results
from minigrad.viz.text import number

DEAD = 0.5  # of a layer's units
FEWEST_ROWS = 8  # with fewer, a healthy unit is often off for all of them, and only a wholly dead layer is flagged
SATURATED = 0.5  # of a layer's outputs
VANISHING, EXPLODING = 1e-4, 1e3  # ‖dy‖ at a layer over ‖dy‖ at the loss

_NAMES = {nn.ReLU: "relu", nn.ReLU6: "relu6", nn.Tanh: "tanh", nn.Sigmoid: "sigmoid", nn.Hardsigmoid: "hardsigmoid"}
# Beyond these outputs, the slope is under 4% of its greatest.
_FLAT = {"tanh": (-0.98, 0.98), "sigmoid": (0.01, 0.99), "hardsigmoid": (0.0, 1.0), "relu6": (-math.inf, 6.0)}

ADVICE = {
    "dead": "A unit that is off passes no gradient, so it cannot recover. Try a lower rate, a norm layer or LeakyReLU.",
    "saturated": "Where an activation is flat, little gradient passes. Try smaller inputs or weights, or a norm layer.",
    "vanishing": "Those layers will hardly learn under SGD. Try nn.Residual, a norm layer or larger starting weights.",
    "exploding": "One step may ruin those layers. Try smaller starting weights, a norm layer or gradient clipping.",
    "no gradient": "`backprop` returns dx, and a gradient for each parameter. To freeze a layer, use nn.Frozen.",
    "wrong gradient": "A gradient has its array's shape, and its attribute's name as its key. Try mg.gradcheck.",
    "not finite": "Look at what went into that layer, and at its parameters.",
}


class Flag(NamedTuple):
    """A possible problem in one layer."""

    path: str
    kind: str  # "dead", "saturated", "vanishing", "exploding", "no gradient", "wrong gradient" or "not finite"
    message: str


def floats(value: Any) -> list[Array]:
    """The floating-point arrays in a tree, on the host."""
    return [to_numpy(array) for array in arrays_in(value) if array.dtype.kind == "f"]


def norm(value: Any) -> float | None:
    """The L2 norm of all the floats in a tree. None if it has none."""
    found = floats(value)
    return math.sqrt(sum(np.square(array, dtype=np.float64).sum() for array in found)) if found else None


def diagnose(root: Visit) -> dict[Visit, list[Flag]]:
    """The flags of each visit."""
    found: dict[Visit, list[tuple[str, str]]] = {}
    at_loss, channels_first = norm(root.dy), False
    for visit in root.descend():
        if isinstance(visit.module, Filters | ChannelNorm | Pool | nn.GroupNorm):
            channels_first = True
        elif isinstance(visit.module, nn.Linear | nn.LayerNorm | nn.Embedding):
            channels_first = False
        found[visit] = [*_of_activations(visit, channels_first), *_of_gradient(visit, at_loss)]
        found[visit] += [(mistake.kind, mistake.message) for mistake in visit.mistakes]
    if first := _first_not_finite(root):
        found[first[0]].append(("not finite", first[1]))
    return {visit: [Flag(visit.path, *flag) for flag in dict.fromkeys(flags)] for visit, flags in found.items()}


def _of_activations(visit: Visit, channels_first: bool) -> Iterator[tuple[str, str]]:
    outputs = [(name, visit.y) for kind, name in _NAMES.items() if isinstance(visit.module, kind)]
    if isinstance(visit.module, nn.RNN):
        outputs.append((visit.module.nonlinearity, arrays_in(visit.y)[0]))
    for result in taped_results(visit):
        assert result.node is not None
        is_relu = result.op == "maximum" and any(np.isscalar(arg) and arg == 0 for arg in result.node.args)
        outputs.append(("relu" if is_relu else result.node.name, result.data))

    for name, output in outputs:
        if name in ("relu", "relu6") and output.size:
            y = np.atleast_2d(to_numpy(output))
            axis = 1 if y.ndim > 3 or (y.ndim == 3 and channels_first) else y.ndim - 1
            units = y.shape[axis]
            dead = int((np.moveaxis(y, axis, 0).reshape(units, -1) == 0).all(axis=1).sum())
            if dead == units or (dead > DEAD * units and y.size >= FEWEST_ROWS * units):
                yield "dead", f"{dead} of {units} {name} units are 0 for the whole batch."
        if name in _FLAT and output.size:
            y, (low, high) = to_numpy(output), _FLAT[name]
            if (share := ((y <= low) | (y >= high)).mean()) > SATURATED:
                yield "saturated", f"{share:.0%} of the outputs are where {name} is flat."


def _of_gradient(visit: Visit, at_loss: float | None) -> Iterator[tuple[str, str]]:
    learns = any(hasattr(grad, "shape") for grad in visit.grads.values()) and not isinstance(visit.module, nn.Wrapper)
    if not learns or not at_loss or not math.isfinite(at_loss):
        return
    # An nn.Taped or a recurrent layer has many steps inside, so the gradient at its input is checked too.
    deep = isinstance(visit.module, nn.Taped | nn.RNN | nn.GRU | nn.LSTM)
    for name, gradient in [("dy", visit.dy), ("dx", visit.dx)][: 1 + deep]:
        if (size := norm(gradient)) is None:
            continue
        ratio = size / at_loss
        if ratio < VANISHING or ratio > EXPLODING:
            message = f"‖{name}‖ is {number(ratio)} times the gradient that left the loss."
            yield "vanishing" if ratio < 1 else "exploding", message if ratio else f"{name} is 0: no gradient arrives."
            return


def _first_not_finite(root: Visit) -> tuple[Visit, str] | None:
    def not_finite(made: Any, given: Any = None) -> bool:
        passed_through = set(map(id, arrays_in(given)))  # such as a mask of −inf
        new = [array for array in arrays_in(made) if id(array) not in passed_through]
        return not all(np.isfinite(array).all() for array in floats(new))

    def finished(visit: Visit, backward: bool) -> Iterator[Visit]:
        for child in reversed(visit.children) if backward else visit.children:
            yield from finished(child, backward)
        yield visit

    if any(np.isnan(array).any() for array in floats(root.x)):
        return root, "The input holds NaN."
    for visit in finished(root, backward=False):
        if not_finite(visit.y, visit.x):
            return visit, "Its output is the first that holds NaN or infinity."
    if not_finite(root.dy):
        return root, "The output is finite, but the gradient of the loss is not. Check the target."
    for visit in finished(root, backward=True):
        if not_finite((visit.dx, visit.grads)):
            return visit, "Its gradients are the first that hold NaN or infinity."
    return None
