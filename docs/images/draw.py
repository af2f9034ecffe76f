"""Draw the images in this folder: `python docs/images/draw.py`. The screenshot needs Chromium on the PATH."""

import io
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import minigrad as mg
from minigrad import data, losses, metrics, nn, optim, schedule, train, viz

HERE = Path(__file__).parent
EPOCHS = 8


def fit(model: nn.Module, lr: float, directory: Path, *callbacks: train.Callback) -> None:
    digits = data.digits()
    batches = data.Loader(digits.train, batch_size=64, shuffle=True)
    optimizer = optim.Adam(lr=schedule.Cosine(lr, EPOCHS * len(batches)))
    learner = mg.Learner(model, losses.CrossEntropy(), optimizer, [metrics.Accuracy()], directory)
    learner.fit(batches, data.Loader(digits.test, 360), EPOCHS, callbacks=callbacks, progress=False)


def save(name: str, image: Figure | Image.Image) -> None:
    """With a palette, which makes the file a third of the size."""
    if isinstance(image, Figure):
        image.savefig(file := io.BytesIO(), format="png")
        image = Image.open(file)
    image.convert("RGB").quantize(255, Image.Quantize.MAXCOVERAGE).save(HERE / name, optimize=True)


def neuron() -> Figure:
    x, w, b = (mg.Tensor(value, requires_grad=True) for value in (2.0, -0.5, 1.5))
    y = np.tanh(w * x + b)
    loss = (y - 1) ** 2
    return viz.graph(loss, x=x, w=w, b=b, y=y, loss=loss)


def histograms() -> Figure:
    x, target = (part[:64] for part in data.digits().train)
    deep = nn.Sequential(nn.Flatten(), *(layer for _ in range(4) for layer in (nn.Linear(64, 64), nn.Tanh())))
    return viz.histograms(deep, x, target, losses.CrossEntropy())


def boundary() -> Figure:
    points, labels = data.spirals().train
    network = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 3))
    models = {"linear": nn.Linear(2, 3), "two hidden layers": network}
    for model in models.values():
        learner = mg.Learner(model, losses.CrossEntropy(), optim.Adam(lr=0.01))
        for _ in range(200):
            learner.step(points, labels)
    return viz.decision_boundary(models, points, labels)


def screenshot(page: Path, height: int) -> Image.Image:
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--hide-scrollbars", f"--window-size=1060,{height}"]
    flags += [f"--user-data-dir={page.parent / 'profile'}", f"--screenshot={page.with_suffix('.png')}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium will not start as root otherwise
    subprocess.run(["chromium", *flags, page.as_uri()], check=True, capture_output=True)
    return Image.open(page.with_suffix(".png"))


def main(runs: Path) -> None:
    mg.set_backend("numpy")
    mg.seed(0)
    mlp = nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.Tanh(), nn.Linear(16, 10))
    mlp.rand_params(np.random.default_rng(0), scale=0.3)
    film = viz.Film(HERE / "film.gif", "*.weight", input_shape=(8, 8), frames=12, fps=3)
    fit(mlp, 0.02, runs / "digits", film, train.Snapshots())

    convolutions = nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 4, 3), nn.ReLU()
    cnn = nn.Sequential(*convolutions, nn.MaxPool2d(3), nn.Flatten(), nn.Linear(16, 10))
    fit(cnn, 0.02, runs / "cnn")
    save("parameters.png", viz.parameters(cnn, "*.weight"))
    save("graph.png", neuron())
    save("histograms.png", histograms())
    save("boundary.png", boundary())
    if shutil.which("chromium"):
        save("report.png", screenshot(viz.report(runs / "digits"), 1480))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
