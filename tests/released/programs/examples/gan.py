"""A generative adversarial network that learns eight clusters on a ring: one model, two networks, two optimizers.

python examples/gan.py
python examples/gan.py --epochs 1      # the short form
"""

import argparse
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import data, losses, nn, optim, schedule, train
from minigrad.backend.arrays import Array

NOISE, HIDDEN, CLUSTERS, SPREAD = 8, 64, 8, 0.1
ANGLES = 2 * np.pi * np.arange(CLUSTERS) / CLUSTERS
CENTRES = 2 * np.stack([np.cos(ANGLES), np.sin(ANGLES)], axis=1)


def network(inputs: int, outputs: int) -> nn.Sequential:
    hidden = [nn.Linear(inputs, HIDDEN), nn.LeakyReLU(0.2), nn.Linear(HIDDEN, HIDDEN), nn.LeakyReLU(0.2)]
    return nn.Sequential(*hidden, nn.Linear(HIDDEN, outputs))


class GAN(nn.Module):
    """The generator turns noise into points. The discriminator scores how real a point looks."""

    def __init__(self) -> None:
        self.generator = network(NOISE, 2)
        self.discriminator = network(2, 1)
        self.blur = 0.0


class Sharpen(train.Callback):
    """Blur all that the discriminator sees, less and less. Without it, the generator settles on a few clusters."""

    def on_step(self, progress: train.Progress) -> None:
        assert isinstance(progress.model, GAN) and progress.batches
        progress.model.blur = 0.6 * (1 - progress.step / (progress.epochs * progress.batches))

    on_start = on_step


def train_step(model: GAN, real: Array) -> mg.TrainOutput[Any]:
    """Both networks' gradients from one forward pass. Its trace is used twice, with each one's own loss."""
    rows, library, loss = len(real), mg.xp(real), losses.BCEWithLogits()
    fake, generator_trace = model.generator.traced_forward(mg.random.normal((rows, NOISE), like=real))
    points = library.concatenate([real, fake])
    scores, trace = model.discriminator.traced_forward(points + model.blur * mg.random.normal(points.shape, like=real))
    ones, zeros = library.ones_like(scores[:rows]), library.zeros_like(scores[:rows])

    # The discriminator wants real points called 1 and fakes 0.
    telling, dscores = loss(scores, library.concatenate([ones, zeros]))
    grads = {"discriminator": model.discriminator.backprop_params(trace, dscores)}

    # The generator wants its fakes called 1. That gradient passes through the discriminator, and does not train it.
    fooling, dfake_scores = loss(scores[rows:], ones)
    dpoints, _ = model.discriminator.backprop(trace, library.concatenate([zeros, dfake_scores]))
    assert dpoints is not None
    grads["generator"] = model.generator.backprop_params(generator_trace, dpoints[rows:])
    return mg.TrainOutput(grads, telling + fooling, extras={"discriminator": telling, "generator": fooling})


def described(points: np.ndarray) -> str:
    """A map of the points, and how well they cover the clusters."""
    counts = np.histogram2d(points[:, 1], points[:, 0], bins=(17, 41), range=[(-2.6, 2.6)] * 2)[0]
    shades = np.array(list(" .:+#"))[np.digitize(counts, [2, 5, 12, 30])]
    distances = np.linalg.norm(points[:, None] - CENTRES, axis=2)
    near = distances.min(axis=1) < 3 * SPREAD
    found = np.sum(np.bincount(distances.argmin(axis=1)[near], minlength=CLUSTERS) > len(points) / CLUSTERS / 4)
    verdict = f"{found} of {CLUSTERS} clusters found; {near.mean():.0%} of the points lie within a cluster."
    return "\n".join([*map("".join, shades), verdict])


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", metavar="DIR", help="keep the log and checkpoints here")
    parser.add_argument("--resume", action="store_true", help="go on with the run in DIR")
    args = parser.parse_args(argv)
    try:
        mg.seed(args.seed)
        rng, model = mg.random.generator(), GAN()
        points = rng.normal(CENTRES[rng.integers(CLUSTERS, size=25_600)], SPREAD).astype(np.float32)
        batches = data.Loader(points, 128, shuffle=True)
        optimizers = {
            name: optim.Adam(lr=schedule.Cosine(4e-3, num_iters=args.epochs * len(batches)), betas=(0.5, 0.99))
            for name in ("generator", "discriminator")
        }
        learner = mg.Learner(model, optimizer=optimizers, directory=args.out, train_step=train_step)
        learner.fit(batches, epochs=args.epochs, resume=args.resume, callbacks=[Sharpen()])
    except mg.MinigradError as error:
        parser.exit(2, f"{error}\n")
    if train.rank() == 0:
        print(described(mg.to_numpy(model.generator(mg.random.normal((2000, NOISE))))))


if __name__ == "__main__":
    main()
