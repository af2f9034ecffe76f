"""MAML (Finn et al., 2017): learn weights from which one step of gradient descent fits any sine wave.

python examples/maml.py
"""

import argparse

import numpy as np

import minigrad as mg
from minigrad import nn, optim

INNER_LR, SHOTS = 0.05, 10


def tasks(count: int) -> list[np.ndarray]:
    """For each of `count` random waves: x and y to adapt on, and x and y to be tested on."""
    amplitude, phase = 0.5 + 1.5 * mg.random.uniform((count, 1, 1)), 2 * np.pi * mg.random.uniform((count, 1, 1))
    xs = [6 * mg.random.uniform((count, SHOTS, 1)) - 3 for _ in range(2)]
    return [array for x in xs for array in (x, amplitude * np.sin(x + phase))]


def error(weights: dict[str, np.ndarray], model: nn.Module, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.mean((mg.call_with(model, weights, x) - y) ** 2)


def error_after_a_step(model: nn.Module, *task: np.ndarray) -> np.ndarray:
    weights = {path: 1 * parameter for path, parameter in model.parameters().items()}
    grads = mg.grad(error)(weights, model, *task[:2])
    return error({path: weights[path] - INNER_LR * grads[path] for path in weights}, model, *task[2:])


def meta_loss(model: nn.Module, count: int) -> np.ndarray:
    return mg.vmap(error_after_a_step)(model, *tasks(count)).mean()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    steps = parser.parse_args(argv).steps
    mg.seed(0)
    model = nn.Sequential(nn.Linear(1, 40), nn.Tanh(), nn.Linear(40, 40), nn.Tanh(), nn.Linear(40, 1))
    optimizer = optim.Adam(lr=0.01)
    print(f"error after one step, untrained: {float(meta_loss(model, 500)):.3f}")
    for _ in range(steps):
        optimizer.step(model, mg.grad(meta_loss)(model, 16))
    print(f"error after one step, trained: {float(meta_loss(model, 500)):.3f}")


if __name__ == "__main__":
    main()
