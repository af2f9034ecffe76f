"""The programs that wrote the saved files, and that go on with them. They use only released names."""

import runpy

import numpy as np

import minigrad as mg
from minigrad import data, losses, metrics, nn, optim, schedule, train

TRAIN_ON_TABLE = ["train", "houses.csv", "--target", "price", "--epochs", "3", "--batch-size", "16"]
OWN_NETWORK = ["--model", "net.py:build"]
TIMINGS = ("seconds", "samples_per_second", "memory_mb")


class At(train.Callback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step(self, progress):
        if progress.step == self.step:
            self.action(progress)


def fit(directory, seed, **options):
    """Three epochs of six steps, with Dropout, BatchNorm, shuffling, augmentation, accumulation and a schedule."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(76, 1, 6, 6)).astype(np.float32), rng.integers(0, 3, 76)
    mg.seed(seed)
    convolution = nn.Conv2d(1, 4, 3, bias=False)  # Adam would magnify the rounding noise of a bias before a norm
    model = nn.Sequential(convolution, nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Dropout(0.3), nn.Linear(64, 3))
    optimizer = optim.AdamW(lr=schedule.warmup(schedule.Cosine(0.02, num_iters=16), 2))
    measured = [metrics.Accuracy(), metrics.AUROC(), metrics.ConfusionMatrix()]
    batches = data.Loader((x[:64], y[:64]), 6, shuffle=True, augment=[data.RandomFlip(), data.RandomShift(1)])
    learner = mg.Learner(model, losses.CrossEntropy(), optimizer, measured, directory, accumulate=2)
    learner.fit(batches, data.Loader((x[64:], y[64:]), 5), 3, progress=False, **options)
    return model


def history(directory):
    """The logged epochs of a run, as one flat dict without the timings."""
    epochs = train.read_run(directory).epochs
    return {f"{i}/{name}": value for i, row in enumerate(epochs) for name, value in row.items() if name not in TIMINGS}


def run_imported(folder):
    """The outputs of generated source on its saved inputs, and its weights after two steps of SGD."""
    model = runpy.run_path(str(folder / "model.py"))["Model"]()
    mg.load(folder / "model.h5", model)
    with np.load(folder / "inputs.npz") as file:
        inputs = tuple(file.values())
    x = inputs if len(inputs) > 1 else inputs[0]

    def outputs(y):
        return y if isinstance(y, tuple) else (y,)

    def loss(model, x):
        return sum(np.sin(y).mean() for y in outputs(model(x)) if y.dtype.kind == "f")

    results = {f"output/{i}": mg.to_numpy(y) for i, y in enumerate(outputs(model(x)))}
    if model.parameters():
        mg.seed(0)
        optimizer = optim.SGD(0.1)
        for _ in range(2):
            optimizer.step(model, mg.grad(loss)(model, x))
    return results | {f"trained/{path}": array for path, array in model.state_dict().items()}
