"""The models that are timed. Each is built from `nn`, which is `minigrad.nn` or its likeness in PyTorch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

LABEL_SETS = 16  # the labels change every step, so that the model cannot learn its one batch by heart


class Workload(NamedTuple):
    build: Callable[[Any], Any]
    shape: tuple[int, ...]  # of the input
    classes: int = 10
    tokens: bool = False  # the input is ids, and each has a label

    def batch(self) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """One input, and several sets of labels for it."""
        rng = np.random.default_rng(0)
        x = rng.integers(self.classes, size=self.shape) if self.tokens else rng.standard_normal(self.shape, np.float32)
        return x, rng.integers(self.classes, size=(LABEL_SETS, *(self.shape if self.tokens else self.shape[:1])))


def tiny(nn: Any) -> Any:
    return nn.Sequential(nn.Linear(20, 35), nn.Sigmoid(), nn.Linear(35, 10))


def mlp(nn: Any, widths: tuple[int, int, int] = (784, 256, 128), activation: str = "ReLU") -> Any:
    (inputs, wide, narrow), make = widths, getattr(nn, activation)
    return nn.Sequential(nn.Linear(inputs, wide), make(), nn.Linear(wide, narrow), make(), nn.Linear(narrow, 10))


def cnn(nn: Any, widths: tuple[int, int] = (32, 64)) -> Any:
    layers = []
    for inputs, outputs in zip((1, widths[0]), widths, strict=True):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(widths[1] * 49, 128), nn.ReLU(), nn.Linear(128, 10))


def recurrent(nn: Any, kind: str = "LSTM", width: int = 128) -> Any:
    return nn.Sequential(getattr(nn, kind)(28, width), nn.LastStep(), nn.Linear(width, 10))


def gpt(nn: Any, length: int = 64, blocks: int = 4, dropout: float = 0.0) -> Any:
    settings = {"dropout": dropout, "activation": "gelu", "norm_first": True, "causal": True}
    stack = [nn.TransformerEncoderLayer(128, 4, 512, **settings) for _ in range(blocks)]
    start = [nn.Embedding(256, 128), nn.LearnedPositions(length, 128)]
    return nn.Sequential(*start, *stack, nn.LayerNorm(128), nn.Linear(128, 256))


STEPS = {
    "tiny": Workload(tiny, (10, 20)),
    "mlp": Workload(mlp, (128, 784)),
    "cnn": Workload(cnn, (64, 1, 28, 28)),
    "lstm": Workload(recurrent, (32, 28, 28)),
    "gpt": Workload(gpt, (16, 64), 256, tokens=True),
}


def _classifier(nn: Any, channels: int, *layers: Any) -> Any:
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10))


def _convolutions(nn: Any, kernel: int, stride: int = 1) -> Any:
    pairs = [(nn.Conv2d(i, o, kernel, stride, kernel // 2), nn.ReLU()) for i, o in ((3, 32), (32, 64), (64, 64))]
    return _classifier(nn, 64, *(layer for pair in pairs for layer in pair))


def _depthwise(nn: Any) -> Any:
    layers = [nn.Conv2d(3, 64, 3, 2, 1)]
    for _ in range(2):
        layers += [nn.Conv2d(64, 64, 3, padding=1, groups=64), nn.BatchNorm2d(64), nn.ReLU()]
        layers += [nn.Conv2d(64, 64, 1), nn.BatchNorm2d(64), nn.ReLU()]
    return _classifier(nn, 64, *layers)


def _transposed(nn: Any) -> Any:
    up = [nn.ConvTranspose2d(64, 32, 4, 2, 1), nn.ReLU(), nn.ConvTranspose2d(32, 16, 4, 2, 1), nn.ReLU()]
    return _classifier(nn, 16, *up)


def _residual(nn: Any) -> Any:
    def half() -> list[Any]:
        return [nn.Conv2d(32, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32)]

    blocks = [(nn.Residual(nn.Sequential(*half(), nn.ReLU(), *half())), nn.ReLU()) for _ in range(2)]
    return _classifier(nn, 32, nn.Conv2d(3, 32, 3, 2, 1), *(layer for block in blocks for layer in block))


def _decoder(nn: Any) -> Any:
    down = [nn.Conv2d(3, 32, 3, padding=1), nn.GroupNorm(8, 32), nn.LeakyReLU(0.2), nn.AvgPool2d(2)]
    up = [nn.Upsample(scale_factor=2), nn.Conv2d(32, 16, 3, padding=1), nn.SiLU()]
    return _classifier(nn, 16, *down, *up)


def _taped_mlp(nn: Any) -> Any:
    class Net(nn.Taped):
        def __init__(self) -> None:
            super().__init__()
            self.a, self.b, self.c = nn.Linear(784, 256), nn.Linear(256, 256), nn.Linear(256, 10)

        def call(self, x: Any) -> Any:
            hidden = nn.functions.tanh(self.a(x))
            return self.c(nn.functions.tanh(hidden @ self.b.weight.T + self.b.bias) * 0.5 + hidden)

    return Net()


def _taped_attention(nn: Any) -> Any:
    class Net(nn.Taped):
        def __init__(self) -> None:
            super().__init__()
            self.q, self.k, self.v, self.out = *(nn.Linear(64, 64) for _ in range(3)), nn.Linear(64, 10)

        def call(self, x: Any) -> Any:
            weights = nn.functions.exp(self.q(x) @ self.k(x).swapaxes(1, 2) / 8)
            mixed = weights / weights.sum(-1, keepdims=True) @ self.v(x)
            return self.out((mixed + x).mean(1))

    return Net()


_IMAGES = (32, 3, 32, 32)
SWEEP = {
    "mlp-odd-widths": Workload(lambda nn: mlp(nn, (777, 253, 131)), (127, 777)),
    "mlp-batch-1": Workload(mlp, (1, 784)),
    "mlp-batch-1000": Workload(mlp, (1000, 784)),
    "mlp-wide": Workload(lambda nn: mlp(nn, (1024, 2048, 1024)), (256, 1024)),
    "mlp-elu": Workload(lambda nn: mlp(nn, activation="ELU"), (128, 784)),
    "cnn-odd-widths": Workload(lambda nn: cnn(nn, (19, 45)), (61, 1, 28, 28)),
    "cnn-batch-1": Workload(cnn, (1, 1, 28, 28)),
    "cnn-batch-1000": Workload(cnn, (1000, 1, 28, 28)),
    "conv-strided": Workload(lambda nn: _convolutions(nn, 3, 2), _IMAGES),
    "conv-1x1": Workload(lambda nn: _convolutions(nn, 1), _IMAGES),
    "conv-5x5": Workload(lambda nn: _convolutions(nn, 5), (8, 3, 32, 32)),
    "conv-depthwise": Workload(_depthwise, _IMAGES),
    "conv-transposed": Workload(_transposed, (32, 64, 8, 8)),
    "conv-residual": Workload(_residual, _IMAGES),
    "conv-decoder": Workload(_decoder, _IMAGES),
    "rnn": Workload(lambda nn: recurrent(nn, "RNN"), (32, 28, 28)),
    "gru": Workload(lambda nn: recurrent(nn, "GRU"), (32, 28, 28)),
    "lstm-odd-width": Workload(lambda nn: recurrent(nn, width=101), (31, 28, 28)),
    "lstm-batch-1": Workload(recurrent, (1, 28, 28)),
    "lstm-512-steps": Workload(recurrent, (8, 512, 28)),
    "gpt-batch-1": Workload(gpt, (1, 64), 256, tokens=True),
    "gpt-512-tokens": Workload(lambda nn: gpt(nn, 512, 2), (4, 512), 256, tokens=True),
    "taped-mlp": Workload(_taped_mlp, (128, 784)),
    "taped-attention": Workload(_taped_attention, (32, 64, 64)),
}


def resnet(nn: Any) -> Any:
    def unit(inputs: int, outputs: int, stride: int = 1) -> list[Any]:
        return [nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]

    layers = []
    for inputs, width, stride in (3, 64, 1), (64, 128, 2), (128, 256, 2), (256, 512, 2):
        layers += [*unit(inputs, width, stride), nn.Residual(nn.Sequential(*unit(width, width), *unit(width, width)))]
    return _classifier(nn, 512, *layers)


def transformer(nn: Any) -> Any:
    settings = {"dropout": 0.0, "activation": "gelu", "norm_first": True, "causal": True}
    stack = [nn.TransformerEncoderLayer(384, 6, 1536, **settings) for _ in range(6)]
    start = [nn.Embedding(4096, 384), nn.LearnedPositions(256, 384)]
    return nn.Sequential(*start, *stack, nn.LayerNorm(384), nn.Linear(384, 4096))


LARGE = {"resnet": Workload(resnet, _IMAGES), "transformer": Workload(transformer, (4, 256), 4096, tokens=True)}

WORKLOADS = STEPS | SWEEP | LARGE
