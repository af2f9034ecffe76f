"""The ops that are timed by themselves, each through the public layer that runs it, at a size from the workloads."""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class HotOp(NamedTuple):
    build: Callable[[Any], Any]
    shape: tuple[int, ...]  # of the input
    flops: int = 0  # of the forward pass, where products bound it. Backward has twice as many
    passes: tuple[float, float] = (2, 3)  # otherwise: the least traffic forward and backward, in sizes of the input

    def work(self, backward: bool) -> tuple[float, str]:
        """How much there is to do, and of what."""
        if self.flops:
            return self.flops * (1 + backward), "flops"
        return self.passes[backward] * 4 * prod(self.shape), "bytes"


def normal(shape: tuple[int, ...], seed: int) -> NDArray[np.float32]:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def fingerprint(x: NDArray[Any]) -> list[float]:
    """Two numbers that differ if the arrays do: the root mean square, and a random projection on the same scale."""
    x = np.asarray(x, np.float64)
    return [float(np.sqrt((x * x).mean())), float((x * normal(x.shape, 2)).sum() / np.sqrt(x.size))]


_IMAGES, _TOKENS = (64, 32, 28, 28), (16, 64, 128)
LAYERS = {
    "linear": HotOp(lambda nn: nn.Linear(784, 256), (128, 784), 2 * 128 * 784 * 256),
    "linear-tall": HotOp(lambda nn: nn.Linear(128, 512), _TOKENS, 2 * 1024 * 128 * 512),
    "conv": HotOp(lambda nn: nn.Conv2d(32, 64, 3, padding=1), (64, 32, 14, 14), 2 * 64 * 196 * 288 * 64),
    "depthwise": HotOp(lambda nn: nn.Conv2d(32, 32, 3, padding=1, groups=32), _IMAGES),
    "attention": HotOp(lambda nn: nn.MultiheadAttention(128, 4), _TOKENS, 2 * 1024 * 128 * (4 * 128 + 2 * 64)),
    "lstm": HotOp(lambda nn: nn.LSTM(28, 128), (32, 28, 28), 2 * 896 * 156 * 512),
    "gru": HotOp(lambda nn: nn.GRU(28, 128), (32, 28, 28), 2 * 896 * 156 * 384),
    "batch-norm": HotOp(lambda nn: nn.BatchNorm2d(32), _IMAGES, passes=(3, 5)),
    "max-pool": HotOp(lambda nn: nn.MaxPool2d(2), _IMAGES, passes=(1.5, 1.5)),
    "layer-norm": HotOp(lambda nn: nn.LayerNorm(512), (1024, 512)),
    "relu": HotOp(lambda nn: nn.ReLU(), (1024, 512)),
    "gelu": HotOp(lambda nn: nn.GELU(), (1024, 512)),
    "softmax": HotOp(lambda nn: nn.Softmax(-1), (1024, 512)),
}
# These two have no separate backward: the loss gives its gradient at once, and a step has none.
CROSS_ENTROPY = HotOp(lambda nn: nn.Identity(), (1024, 512))
ADAM = HotOp(lambda nn: nn.Linear(512, 1024, bias=False), (1024, 512), passes=(7, 0))

HOT_OPS = {
    **{f"{name} {direction}": op for name, op in LAYERS.items() for direction in ("forward", "backward")},
    "cross-entropy": CROSS_ENTROPY,
    "adam": ADAM,
}
