"""`python -m bench functions`: compiled gradients of free-form array code, beside `jax.jit` and `torch.func`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Library(NamedTuple):
    """What a function is written with: an array library, and its transforms."""

    xp: Any
    grad: Callable[..., Any]
    vmap: Callable[..., Any]  # (f, in_axes)


def rosenbrock(lib: Library) -> Any:
    return lib.grad(lambda x: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum())


def pendulum(lib: Library) -> Any:
    def final_angle(constants: Any, angle: Any) -> Any:
        gravity, damping, speed = constants[0], constants[1], 0 * angle
        for _ in range(100):
            speed = speed - 0.01 * (gravity * lib.xp.sin(angle) + damping * speed)
            angle = angle + 0.01 * speed
        return (angle**2).mean()

    return lib.grad(final_angle)


def mixture(lib: Library) -> Any:
    def negative_log_likelihood(parameters: Any, x: Any) -> Any:
        means, log_scales = parameters
        z = (x[:, None] - means) * lib.xp.exp(-log_scales)
        return -lib.xp.log(lib.xp.exp(-0.5 * z**2 - log_scales).mean(1)).mean()

    return lib.grad(negative_log_likelihood)


def _network(lib: Library, layers: Any, x: Any) -> Any:
    for weight, bias in layers[:-1]:
        x = lib.xp.tanh(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]


def pinn(lib: Library) -> Any:
    def residual(layers: Any, x: Any) -> Any:
        slope = lib.grad(lambda x: _network(lib, layers, x).sum())
        curvature = lib.grad(lambda x: slope(x).sum())(x)
        return ((curvature + lib.xp.sin(x)) ** 2).mean()

    return lib.grad(residual)


def per_sample(lib: Library) -> Any:
    return lib.vmap(lib.grad(lambda layers, x, target: ((_network(lib, layers, x) - target) ** 2).sum()), (None, 0, 0))


def arguments(name: str) -> tuple[Any, ...]:
    """A function's arguments, as trees of NumPy arrays."""
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> Any:
        return rng.standard_normal(shape, np.float32)

    def layers(*widths: int) -> list[Any]:
        return [(normal(i, o) / np.float32(i**0.5), normal(o) / 10) for i, o in zip(widths, widths[1:], strict=False)]  # noqa: RUF007

    if name == "rosenbrock":
        return (rng.uniform(-1, 1, 100),)
    if name == "pendulum":
        return np.array([9.8, 0.1], np.float32), normal(64)
    if name == "mixture":
        return (normal(16), normal(16) / 10), normal(20_000)
    if name == "pinn":
        return layers(1, 64, 64, 1), np.linspace(0, 3, 512, dtype=np.float32)[:, None]
    return layers(32, 64, 64, 1), normal(128, 32), normal(128, 1)


FUNCTIONS = {each.__name__: each for each in (rosenbrock, pendulum, mixture, pinn, per_sample)}
