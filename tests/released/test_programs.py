"""The programs of the manual and the examples of commit bd5d5b1 still run, and their own assertions hold."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad import train
from tests.docs.conftest import namespace  # noqa: F401 (a fixture)

PROGRAMS = Path(__file__).with_name("programs")
NEEDS_PEERS = {"from-pytorch": "torch"}
PAGES = [
    pytest.param(path, id=path.stem, marks=[pytest.mark.peers] if path.stem in NEEDS_PEERS else [])
    for path in sorted((PROGRAMS / "manual").glob("*.py"))
]


@pytest.fixture(autouse=True)
def on_the_reference_backend():
    """It compiles nothing. A program may still choose another."""
    with mg.use_backend("numpy"):
        yield


def example(name):
    return runpy.run_path(str(PROGRAMS / "examples" / f"{name}.py"))


@pytest.mark.parametrize("page", PAGES)
def test_the_page_runs(page, namespace):  # noqa: F811
    if page.stem in NEEDS_PEERS:
        pytest.importorskip(NEEDS_PEERS[page.stem])
    exec(compile(page.read_text(encoding="utf-8"), page, "exec"), namespace)


def test_the_toy_problem_is_learned(capsys):
    example("toy_problems")["main"](["parity"])
    assert "16 of 16 right" in capsys.readouterr().out


def test_the_vae_learns(tmp_path):
    example("vae")["main"](["--epochs", "2", "--out", str(tmp_path)])
    first, last = train.read_run(tmp_path).epochs
    assert last["valid_reconstruction"] < first["valid_reconstruction"]


def test_the_gan_finds_the_clusters(capsys):
    example("gan")["main"](["--epochs", "5"])
    assert int(re.search(r"(\d) of 8 clusters", capsys.readouterr().out)[1]) >= 6


def test_the_gpt_learns_a_text(tmp_path, capsys):
    (tmp_path / "text.txt").write_text("abcdefg " * 40)
    sizes = ["--context", "8", "--width", "16", "--layers", "1", "--steps", "60", "--lr", "0.02"]
    example("char_gpt")["main"]([str(tmp_path / "text.txt"), *sizes, "--length", "15", "--temperature", "0"])
    assert capsys.readouterr().out.endswith("\nabcdefg abcdefg \n")


def test_the_resnet_is_fine_tuned(tmp_path, capsys, rng):
    """From random weights under timm's names."""
    image, program = pytest.importorskip("PIL.Image"), example("finetune_resnet")
    for number in range(10):
        (folder := tmp_path / "images" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(folder / f"{number}.png")

    def to_timm(path):
        return path.removeprefix("backbone.").replace(".sum", "").replace("shortcut", "downsample")

    mg.save(tmp_path / "start.npz", program["resnet18"](), rename=to_timm)
    program["main"](["--size=8", "--epochs=1", f"--images={tmp_path / 'images'}", f"--weights={tmp_path}/start.npz"])
    assert re.search(r"Held-out accuracy: \d", capsys.readouterr().out)
