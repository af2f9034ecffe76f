import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "finetune_resnet.py"))


def to_timm(path):
    return path.removeprefix("backbone.").replace(".sum", "").replace("shortcut", "downsample")


def test_it_fine_tunes_on_a_folder_of_images(tmp_path, capsys, rng):
    """From random weights under timm's names. tests/records/test_resnet.py checks the real ones."""
    image = pytest.importorskip("PIL.Image")
    for channel, colour in enumerate(["red", "green"]):
        (tmp_path / "images" / colour).mkdir(parents=True)
        for number in range(10):
            pixels = rng.integers(60, size=(8, 8, 3), dtype=np.uint8)
            pixels[..., channel] += 190
            image.fromarray(pixels).save(tmp_path / "images" / colour / f"{number}.png")
    start = EXAMPLE["resnet18"]()
    mg.save(tmp_path / "start.npz", start, rename=to_timm)

    files = {"--images": "images", "--weights": "start.npz", "--out": "tuned.npz"}
    EXAMPLE["main"](["--size", "16", "--epochs", "2", *(f"{flag}={tmp_path / name}" for flag, name in files.items())])

    printed = capsys.readouterr().out
    assert "Starting afresh: head.weight, head.bias." in printed and re.search(r"Held-out accuracy: \d", printed)
    tuned = nn.Sequential(backbone=EXAMPLE["resnet18"]().backbone, head=nn.Linear(512, 2))
    mg.load(tmp_path / "tuned.npz", tuned)
    moved = abs(tuned.backbone.conv1.weight.data - start.backbone.conv1.weight.data).max()
    assert 0 < moved < 1e-3  # two steps of the warm-up, at a tenth of the rate
