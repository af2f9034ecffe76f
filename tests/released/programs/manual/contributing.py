# docs/contributing.md:30
from minigrad.backend.arrays import Array, as_features


def softsign(x: Array) -> Array:
    """y = x / (1 + |x|)."""
    return x / (1 + abs(x))


def softsign_backward(dy: Array, x: Array) -> Array:
    """dx = dy / (1 + |x|)²."""
    return dy / (1 + abs(x)) ** 2

# docs/contributing.md:48
from minigrad.nn.parts import Deterministic, InputTrace, as_gradient
from minigrad.trees import Grads


class Softsign(Deterministic):
    """y = x / (1 + |x|), and dx = dy / (1 + |x|)²."""

    def traced_forward(self, x: Array) -> tuple[Array, InputTrace]:
        x = as_features(x)
        return softsign(x), InputTrace(x)

    def backprop(self, trace: InputTrace, dy: Array) -> tuple[Array, Grads]:
        return softsign_backward(as_gradient(self, dy, trace.x), trace.x), {}

# docs/contributing.md:67
import numpy as np

import minigrad as mg

mg.gradcheck(Softsign(), np.random.default_rng(0).standard_normal((3, 5)), rtol=1e-6)
