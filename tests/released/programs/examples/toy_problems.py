"""Three small problems from the Rust crate minidx, learned to the end with the training step written by hand.

python examples/toy_problems.py
python examples/toy_problems.py parity --steps 100      # the short form
"""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import minigrad as mg
from minigrad import losses, nn, optim, schedule


class Problem(NamedTuple):
    model: nn.Module
    x: np.ndarray
    target: np.ndarray  # class labels, or numbers
    steps: int
    batch_size: int
    lr: float


def modular_addition(rng: np.random.Generator, modulus: int = 10) -> Problem:
    """One-hot a and one-hot b give (a + b) mod 10."""
    a, b = np.divmod(np.arange(modulus**2), modulus)
    one_hot = np.eye(modulus, dtype=np.float32)
    model = nn.Sequential(nn.Linear(2 * modulus, 35), nn.Sigmoid(), nn.Linear(35, modulus))
    return Problem(model, np.hstack([one_hot[a], one_hot[b]]), (a + b) % modulus, steps=5000, batch_size=10, lr=0.03)


def parity(rng: np.random.Generator, size: int = 4) -> Problem:
    """Is the number of ones among four bits odd? No single bit, nor any three, says anything about the answer."""
    bits = np.arange(2**size)[:, None] >> np.arange(size) & 1
    model = nn.Sequential(nn.Linear(size, 12), nn.Tanh(), nn.Linear(12, 2))
    return Problem(model, (2 * bits - 1).astype(np.float32), bits.sum(1) % 2, steps=2500, batch_size=5, lr=0.03)


def ax_plus_b(rng: np.random.Generator) -> Problem:
    """[a, x, b] in [−1, 1) gives a · x + b. A gated layer multiplies two projections, so it can learn a product."""
    inputs = rng.uniform(-1, 1, (10_000, 3)).astype(np.float32)
    a, x, b = np.hsplit(inputs, 3)
    model = nn.Sequential(nn.SwiGLU(3, 8), nn.Linear(8, 1))
    return Problem(model, inputs, a * x + b, steps=3000, batch_size=16, lr=0.03)


PROBLEMS: dict[str, Callable[[np.random.Generator], Problem]] = {
    "modular-addition": modular_addition,
    "parity": parity,
    "ax-plus-b": ax_plus_b,
}


def learn(name: str, seed: int, steps: int | None = None) -> str:
    """Train on random batches, then score the model: on every case there is, or for a · x + b on new ones."""
    mg.seed(seed)
    rng = np.random.default_rng(seed)
    model, x, target, usual_steps, batch_size, lr = PROBLEMS[name](rng)
    steps, classifies = steps or usual_steps, target.dtype.kind == "i"
    loss = losses.CrossEntropy() if classifies else losses.MSE()
    optimizer = optim.Adam(lr=schedule.Cosine(lr, num_iters=steps))

    for _ in range(steps):
        rows = rng.integers(len(x), size=batch_size)
        y, trace = model.traced_forward(x[rows])
        _, dy = loss(y, target[rows])
        _, grads = model.backprop(trace, dy)
        optimizer.step(model, grads)

    _, x, target, *_ = PROBLEMS[name](rng)
    y = mg.to_numpy(model(x))
    if classifies:
        return f"{name}: {np.sum(y.argmax(1) == target)} of {len(x)} right after {steps} steps"
    return f"{name}: largest error {np.abs(y - target).max():.4f} on {len(x)} new cases after {steps} steps"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problem", nargs="?", choices=list(PROBLEMS), help="default: all three")
    parser.add_argument("--steps", type=int, help="default: as many as the problem needs")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    try:
        for name in [args.problem] if args.problem else PROBLEMS:
            print(learn(name, args.seed, args.steps), flush=True)
    except mg.MinigradError as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
