"""A variational autoencoder of handwritten digits: a Learner with steps of its own, and a loss of two terms.

python examples/vae.py
python examples/vae.py --epochs 2      # the short form
"""

import argparse
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import data, losses, nn, optim, train
from minigrad.backend.arrays import Array

PIXELS, HIDDEN, LATENT = 64, 128, 4


class VAE(nn.Taped):
    """Encodes an image as a Gaussian, draws a code z from it, and decodes z. The tape supplies the gradients."""

    def __init__(self) -> None:
        self.encoder = nn.Sequential(nn.Linear(PIXELS, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 2 * LATENT))
        self.decoder = nn.Sequential(nn.Linear(LATENT, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, PIXELS))

    def call(self, x: Any) -> tuple[Any, Any]:
        """The logits of the pixels, and each sample's KL divergence from the standard normal distribution."""
        encoded = self.encoder(x)
        mean, log_variance = encoded[:, :LATENT], encoded[:, LATENT:]
        # Drawing z as mean + deviation · noise lets the gradient pass through the draw.
        noise = mg.random.normal(mean.shape, like=self.decoder[0].weight.data)
        z = mean + np.exp(log_variance / 2) * noise
        return self.decoder(z), (mean**2 + np.exp(log_variance) - log_variance - 1).sum(axis=1) / 2


def judged(logits: Array, kl: Array, x: Array) -> tuple[mg.TrainOutput[Any], tuple[Array, Array]]:
    """The negative evidence lower bound for each image, and its gradients for the model's two outputs."""
    total, dlogits = losses.BCEWithLogits(reduction="sum")(logits, x)
    terms = {"reconstruction": total / len(x), "kl": kl.mean()}
    out: mg.TrainOutput[Any] = mg.TrainOutput(loss=terms["reconstruction"] + terms["kl"], extras=terms)
    return out, (dlogits / len(x), mg.xp(kl).full_like(kl, 1 / len(x)))


def train_step(model: VAE, x: Array) -> mg.TrainOutput[Any]:
    (logits, kl), trace = model.traced_forward(x)
    out, dy = judged(logits, kl, x)
    return out._replace(grads=model.backprop_params(trace, dy))


def inference_step(model: VAE, x: Array) -> mg.TrainOutput[Any]:
    logits, kl = model(x)
    return judged(logits, kl, x)[0]


def drawn(images: np.ndarray) -> str:
    """8 × 8 images with pixels from 0 to 1, side by side in characters."""
    shades = np.array(list(" .:+#@"))[np.rint(images.reshape(-1, 8, 8) * 5).astype(int)]
    return "\n".join("  ".join("".join(image[row]) for image in shades) for row in range(8))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--epochs", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", metavar="DIR", help="keep the log and checkpoints here")
    parser.add_argument("--resume", action="store_true", help="go on with the run in DIR")
    args = parser.parse_args(argv)
    try:
        mg.seed(args.seed)
        digits, model = data.digits(), VAE()
        learner = mg.Learner(
            model, None, optim.Adam(lr=3e-3), directory=args.out, train_step=train_step, inference_step=inference_step
        )
        seen, unseen = (images.reshape(-1, PIXELS) for images, _ in (digits.train, digits.test))
        learner.fit(data.Loader(seen, 32, shuffle=True), data.Loader(unseen, 360), args.epochs, args.resume)
    except mg.MinigradError as error:
        parser.exit(2, f"{error}\n")
    if train.rank() == 0:
        print("Decoded from random codes:")
        print(drawn(mg.to_numpy(nn.Sigmoid()(model.decoder(mg.random.normal((8, LATENT)))))))


if __name__ == "__main__":
    main()
