"""A Wasserstein GAN with a gradient penalty (Gulrajani et al., 2017) learns a tilted cloud of points.

python examples/wgan_gp.py
"""

import argparse

import numpy as np

import minigrad as mg
from minigrad import nn, optim, schedule

MEAN, MIXING, BATCH = np.float32([2, -1]), np.float32([[0.8, 0.4], [0, 0.3]]), 128


def critic_loss(critic: nn.Module, real: np.ndarray, fake: np.ndarray) -> np.ndarray:
    """The critic scores real points above made-up ones, and between the two its slope is held near 1."""
    between = real + mg.random.uniform((BATCH, 1)) * (fake - real)
    slope = np.linalg.norm(mg.grad(lambda x: critic(x).sum())(between), axis=1)
    return critic(fake).mean() - critic(real).mean() + 0.1 * np.mean((slope - 1) ** 2)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=500)
    steps = parser.parse_args(argv).steps
    mg.seed(0)
    generator = nn.Linear(2, 2)
    critic = nn.Sequential(nn.Linear(2, 64), nn.LeakyReLU(0.2), nn.Linear(64, 1))
    for_critic = optim.Adam(lr=0.02, betas=(0.5, 0.9))
    for_generator = optim.Adam(lr=schedule.Cosine(0.04, steps), betas=(0.5, 0.9))
    for _ in range(steps):
        for _ in range(3):
            real = mg.random.normal((BATCH, 2)) @ mg.asarray(MIXING) + mg.asarray(MEAN)
            for_critic.step(critic, mg.grad(critic_loss)(critic, real, generator(mg.random.normal((BATCH, 2)))))
        grads = mg.grad(lambda generator: -critic(generator(mg.random.normal((BATCH, 2)))).mean())(generator)
        for_generator.step(generator, grads)
    fake = mg.to_numpy(generator(mg.random.normal((10_000, 2))))
    print(f"error of the mean: {np.abs(fake.mean(0) - MEAN).max():.3f}")
    print(f"error of the covariance: {np.abs(np.cov(fake.T) - MIXING.T @ MIXING).max():.3f}")


if __name__ == "__main__":
    main()
