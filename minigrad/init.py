"""How parameters start. An initializer is any function `(rng, shape) -> array`; these are the common ones."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import isfinite, prod, sqrt
from statistics import NormalDist
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from minigrad.backend.arrays import Array
from minigrad.errors import ConfigError

__all__ = [
    "constant",
    "fan_in_uniform",
    "kaiming_normal",
    "normal",
    "orthogonal",
    "truncated_normal",
    "uniform",
    "xavier_uniform",
]

Shape: TypeAlias = tuple[int, ...]
Initializer: TypeAlias = Callable[[np.random.Generator, Shape], Array]


@dataclass(frozen=True, eq=False)
class Constant:
    """A start that is no random draw, and that `rand_params` therefore never scales."""

    value: ArrayLike

    def __call__(self, rng: np.random.Generator, shape: Shape) -> Array:
        return np.broadcast_to(self.value, shape)


def constant(value: ArrayLike) -> Initializer:
    """Always `value`, broadcast to the parameter's shape."""
    return Constant(value)


def uniform(low: float, high: float) -> Initializer:
    """Uniform in [low, high)."""
    return partial(_uniform, low, high)


def normal(mean: float = 0.0, std: float = 1.0) -> Initializer:
    """Normal with this mean and standard deviation."""
    return partial(_normal, mean, std)


def fan_in_uniform(fan_in: int) -> Initializer:
    """Uniform within ±1/√fan_in: how PyTorch starts its dense, convolution and recurrent layers."""
    bound = 1 / sqrt(max(fan_in, 1))
    return uniform(-bound, bound)


def xavier_uniform(gain: float = 1.0) -> Initializer:
    """Uniform within ±gain · √(6 / (fan_in + fan_out)), for a weight of shape (out, in, ...)."""
    return partial(_xavier_uniform, gain)


def kaiming_normal(gain: float = sqrt(2)) -> Initializer:
    """Normal with standard deviation gain / √fan_in, for a weight of shape (out, in, ...)."""
    return partial(_kaiming_normal, gain)


def orthogonal(gain: float = 1.0) -> Initializer:
    """A random matrix (out, everything else) with orthonormal rows, or columns if those are fewer, times `gain`."""
    return partial(_orthogonal, gain)


def truncated_normal(mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0) -> Initializer:
    """Normal, but only within [a, b]. As in PyTorch, the bounds are values and not numbers of standard deviations."""
    if not (isfinite(mean) and isfinite(std) and std > 0 and a < b):
        raise ConfigError(f"truncated_normal needs a finite mean, std > 0 and a < b, not {mean}, {std}, {a} and {b}.")
    if NormalDist(mean, std).cdf(b) - NormalDist(mean, std).cdf(a) < 1e-3:
        raise ConfigError(f"truncated_normal needs a={a} and b={b} to leave at least a thousandth of the distribution.")
    return partial(_truncated_normal, mean, std, a, b)


def _uniform(low: float, high: float, rng: np.random.Generator, shape: Shape) -> Array:
    values = np.asarray(rng.random(shape, np.float32))
    values *= high - low
    values += low
    return values


def _normal(mean: float, std: float, rng: np.random.Generator, shape: Shape) -> Array:
    values = np.asarray(rng.standard_normal(shape, np.float32))
    values *= std
    values += mean
    return values


def _xavier_uniform(gain: float, rng: np.random.Generator, shape: Shape) -> Array:
    bound = gain * sqrt(6 / (sum(shape[:2]) * prod(shape[2:])))
    return _uniform(-bound, bound, rng, shape)


def _kaiming_normal(gain: float, rng: np.random.Generator, shape: Shape) -> Array:
    return _normal(0.0, gain / sqrt(prod(shape[1:])), rng, shape)


def _orthogonal(gain: float, rng: np.random.Generator, shape: Shape) -> Array:
    if len(shape) < 2:
        raise ConfigError(f"orthogonal needs a shape of at least two axes, not {shape}.")
    rows, columns = shape[0], prod(shape[1:])
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q *= gain * np.sign(np.diagonal(r))  # without these signs, some matrices would be likelier than others
    return (q if rows >= columns else q.T).reshape(shape)


def _truncated_normal(mean: float, std: float, a: float, b: float, rng: np.random.Generator, shape: Shape) -> Array:
    values = _normal(mean, std, rng, (prod(shape),))
    outside = np.flatnonzero((values < a) | (values > b))
    while outside.size:
        values[outside] = again = _normal(mean, std, rng, outside.shape)
        outside = outside[(again < a) | (again > b)]
    return values.reshape(shape)
