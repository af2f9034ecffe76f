"""Programs that lean on the tape and its transforms, each written once for minigrad and for PyTorch.

A program gets a namespace `lib` with the few things that the two spell differently, and the model that `build` made.
It returns the function to time, whose result is compared.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .hot_ops import normal


class Program(NamedTuple):
    build: Callable[[Any], Any]
    prepare: Callable[[Any, Any], Callable[[], Any]]


def _critic(nn: Any) -> Any:
    layers = [nn.Conv2d(1, 32, 4, 2, 1), nn.LeakyReLU(0.2), nn.Conv2d(32, 64, 4, 2, 1), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 7 * 7, 1))


def _mlp(*sizes: int) -> Callable[[Any], Any]:
    def build(nn: Any) -> Any:
        hidden = [layer for a, b in pairwise(sizes[:-1]) for layer in (nn.Linear(a, b), nn.Tanh())]
        return nn.Sequential(*hidden, nn.Linear(*sizes[-2:]))

    return build


def _wgan_gp(lib: Any, critic: Any) -> Callable[[], Any]:
    """The critic's gradients for 64 real and 64 made-up images, with a penalty on its slope between them."""
    real, fake, share = (lib.array(normal(shape, i)) for i, shape in enumerate([(64, 1, 28, 28)] * 2 + [(64, 1, 1, 1)]))

    def loss(critic: Any) -> Any:
        slope = lib.inner_grad(lambda x: critic(x).sum(), real + share * (fake - real))
        penalty = (((slope * slope).sum((1, 2, 3)) ** 0.5 - 1) ** 2).mean()
        return critic(fake).mean() - critic(real).mean() + 10 * penalty

    return lambda: lib.gradients(loss, critic)["0.weight"]


def _per_sample(shape: tuple[int, ...]) -> Callable[[Any, Any], Callable[[], Any]]:
    def prepare(lib: Any, model: Any) -> Callable[[], Any]:
        """The gradients of all parameters for each of 64 samples."""
        x, labels = lib.array(normal((64, *shape), 0)), lib.array(np.arange(64) % 10)
        each = lib.per_sample(lambda model, x, label: lib.cross_entropy(model(x[None]), label[None]), model)
        return lambda: each(x, labels)["0.weight"]

    return prepare


def _classifier(nn: Any) -> Any:
    layers = [nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 3, padding=1), nn.ReLU()]
    return nn.Sequential(*layers, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(32 * 7 * 7, 10))


def _jacobian(lib: Any, _: Any) -> Callable[[], Any]:
    """The 2000 × 2 Jacobian of a curve's residuals, as Gauss-Newton needs it."""
    t, p = lib.array(np.linspace(0, 4, 2000, dtype=np.float32)), lib.array(np.array([1.5, 0.7], np.float32))
    y = lib.array(normal((2000,), 0))
    jacobian = lib.tall_jacobian(lambda p: p[0] * lib.functions.exp(-p[1] * t) - y)
    return lambda: jacobian(p)


def _graph_network(lib: Any, layers: Any) -> Callable[[], Any]:
    """Three rounds of messages along 20,000 edges between 2,000 nodes of 64 features."""
    sources, targets = (lib.array(ids) for ids in np.random.default_rng(0).integers(0, 2000, (2, 20_000)))
    x = lib.array(normal((2000, 64), 0))

    def loss(layers: Any) -> Any:
        h = x
        for layer in layers:
            h = lib.functions.tanh(lib.scatter_add(lib.functions.zeros_like(x), targets, layer(h)[sources]) / 10)
        return (h * h).mean()

    return lambda: lib.gradients(loss, layers)["0.weight"]


def _rk4(lib: Any, _: Any) -> Callable[[], Any]:
    """The gradient of the end of 100 Runge-Kutta steps of the Lorenz system, by its three parameters."""
    start, parameters, h = (
        lib.array(np.array([1, 1, 1], np.float32)),
        lib.array(np.array([10, 28, 8 / 3], np.float32)),
        0.005,
    )

    def loss(p: Any) -> Any:
        sigma, rho, beta = p[0], p[1], p[2]

        def slope(s: Any) -> Any:
            x, y, z = s[0], s[1], s[2]
            return lib.functions.stack([sigma * (y - x), x * (rho - z) - y, x * y - beta * z])

        s = start
        for _ in range(100):
            k1 = slope(s)
            k2 = slope(s + h / 2 * k1)
            k3 = slope(s + h / 2 * k2)
            s = s + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(s + h * k3))
        return (s * s).sum()

    return lambda: lib.grad(loss, parameters)


DERIVATIVES = {
    "wgan-gp": Program(_critic, _wgan_gp),
    "per-sample-mlp": Program(_mlp(784, 128, 10), _per_sample((784,))),
    "per-sample-cnn": Program(_classifier, _per_sample((1, 28, 28))),
    "jacobian": Program(lambda nn: nn.Identity(), _jacobian),
    "graph-network": Program(lambda nn: nn.Sequential(*[nn.Linear(64, 64) for _ in range(3)]), _graph_network),
    "rk4": Program(lambda nn: nn.Identity(), _rk4),
}
