"""A physics-informed network: it learns a damped oscillator from the differential equation alone, with no data.

python examples/pinn.py
"""

import argparse

import numpy as np

import minigrad as mg
from minigrad import nn, optim, schedule

DAMPING, FREQUENCY = 0.5, 6.0  # u″ + 2 · DAMPING · u′ + FREQUENCY² · u = 0 on [0, 1], with u(0) = 1 and u′(0) = 0


def exact(t: np.ndarray) -> np.ndarray:
    w = (FREQUENCY**2 - DAMPING**2) ** 0.5
    return np.exp(-DAMPING * t) * (np.cos(w * t) + DAMPING / w * np.sin(w * t))


def solution(net: nn.Module, t: np.ndarray) -> np.ndarray:
    """Whatever the network gives, this starts at 1 with a slope of 0."""
    return 1 + 10 * t**2 * net(6 * t - 3)


def residual(net: nn.Module, t: np.ndarray) -> np.ndarray:
    """How far the equation is from holding. Each u depends on its own t alone, so the gradient of their sum is u′."""
    velocity = mg.grad(lambda t: solution(net, t).sum())
    acceleration = mg.grad(lambda t: velocity(t).sum())
    return np.mean(((acceleration(t) + 2 * DAMPING * velocity(t)) / FREQUENCY**2 + solution(net, t)) ** 2)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    steps = parser.parse_args(argv).steps
    mg.seed(0)
    net = nn.Sequential(nn.Linear(1, 32), nn.Sine(), nn.Linear(32, 1))
    optimizer = optim.Adam(lr=schedule.Cosine(0.03, steps), betas=(0.9, 0.99))
    t = np.linspace(0, 1, 40, dtype=np.float32)[:, None]
    for _ in range(steps):
        optimizer.step(net, mg.grad(residual)(net, mg.asarray(t)))
    print(f"largest error: {np.abs(mg.to_numpy(solution(net, mg.asarray(t))) - exact(t)).max():.4f}")


if __name__ == "__main__":
    main()
