"""Points in the plane that no straight line separates: small enough to train on in a second, and to draw."""

import numpy as np

from minigrad.core.arguments import real_number, whole_number
from minigrad.data.datasets import Dataset

MOST_POINTS = 10**7


def moons(count: int = 500, noise: float = 0.1, *, seed: int = 0) -> Dataset:
    """Two half circles that hook into each other: `count` points to train on, and as many again to test on.

    Inputs are (count, 2) float32, and labels 0 or 1. `noise` is the standard deviation that is added to each
    coordinate. The points depend on `seed` alone, and not on `mg.seed`.
    """
    labels, along, jitter = _draw(moons, count, 2, noise, seed)
    upper = np.stack([np.cos(np.pi * along) - 0.5, np.sin(np.pi * along) - 0.25], axis=-1)
    points = np.where(labels[..., None] == 0, upper, -upper)
    return _dataset(points + jitter, labels, ["upper", "lower"])


def spirals(count: int = 500, noise: float = 0.03, *, classes: int = 3, turns: float = 1.0, seed: int = 0) -> Dataset:
    """One arm for each class, which winds `turns` times round the origin, out to radius 1. Otherwise as `moons`."""
    whole_number(spirals, "classes", classes, least=2, most=1000)
    real_number(spirals, "turns", turns, least=0)
    labels, along, jitter = _draw(spirals, count, classes, noise, seed)
    radius, angle = 0.1 + 0.9 * along, 2 * np.pi * (turns * along + labels / classes)
    points = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=-1)
    return _dataset(points + jitter, labels, [f"arm {label}" for label in range(classes)])


def _draw(owner: object, count: int, classes: int, noise: float, seed: int) -> tuple[np.ndarray, ...]:
    """For both parts: shuffled labels in equal shares, each point's place along its curve in [0, 1), and its noise."""
    whole_number(owner, "count", count, most=MOST_POINTS)
    whole_number(owner, "seed", seed, least=0)
    real_number(owner, "noise", noise, least=0)
    rng = np.random.default_rng(seed)
    labels = np.stack([rng.permutation(count) % classes for _ in range(2)])
    return labels, rng.random((2, count)), noise * rng.standard_normal((2, count, 2))


def _dataset(points: np.ndarray, labels: np.ndarray, classes: list[str]) -> Dataset:
    x, y = points.astype(np.float32), labels.astype(np.int64)
    return Dataset((x[0], y[0]), (x[1], y[1]), classes)
