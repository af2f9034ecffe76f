"""How files/ and programs/ were written. They are frozen: add to them for a new release, and never write them again.

In a checkout of commit bd5d5b1, with that checkout on PYTHONPATH: `python path/to/write.py EMPTY_FOLDER`.
"""

import json
import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
from problems import OWN_NETWORK, TRAIN_ON_TABLE, At, fit, history, run_imported

import minigrad as mg
from minigrad import train
from minigrad.onnx import convert
from tests.cli.commands import attempt, succeed
from tests.docs.pages import PAGES, ROOT, name_of, runnable
from tests.onnx.families import FAMILIES
from tests.onnx.graphs import random_inputs

NETWORK = """from minigrad import nn


def build(input_shape, outputs):
    return nn.Sequential(nn.Linear(input_shape[0], 8), nn.GELU(), nn.Dropout(0.1), nn.Linear(8, outputs))
"""


def write_table():
    """Numbers with a unit and gaps, dates, categories and row numbers, as a German spreadsheet saves them."""
    rng = np.random.default_rng(0)
    lines = ["id;area;sold;district;price"]
    for row in range(80):
        area, district = rng.uniform(40, 160), rng.integers(3)
        sold = (np.datetime64("2021-01-01") + rng.integers(900)).item()
        price = 2 * area + 50 * district + rng.normal(0, 5)
        cells = [row + 1, "" if row % 11 == 5 else f"{area:.1f}", sold.strftime("%d/%m/%Y")]
        cells += [["Nord", "Süd", "Mitte"][district], f"{price:.2f} €"]
        lines.append(";".join(map(str, cells)).replace(".", ","))
    Path("houses.csv").write_bytes("\n".join([*lines, ""]).encode("cp1252"))


def write_stopped_runs():
    fit("stopped_fit", 0, callbacks=[At(9, train.Progress.stop)])
    np.savez("stopped_fit.npz", **fit("unbroken_fit", 0).state_dict(), **history("unbroken_fit"))

    Path("net.py").write_text(NETWORK)
    ctrl_c = At(6, lambda progress: signal.raise_signal(signal.SIGINT))
    fit_as_usual = mg.Learner.fit

    def interrupted(learner, *args, callbacks=(), **options):
        return fit_as_usual(learner, *args, callbacks=[*callbacks, ctrl_c], **options)

    with mock.patch.object(mg.Learner, "fit", interrupted), suppress(SystemExit):
        attempt(*TRAIN_ON_TABLE, *OWN_NETWORK, "--backend", "numpy", "--out", "stopped_train")
    succeed(*TRAIN_ON_TABLE, *OWN_NETWORK, "--out", "unbroken_train")
    write_answers("stopped_train", "unbroken_train", "houses.csv")
    shutil.rmtree("unbroken_fit")
    shutil.rmtree("unbroken_train")


def write_finished_runs():
    """The built-in networks. Their checkpoints and snapshots are dropped for their size."""
    images = np.random.default_rng(0).integers(0, 256, (30, 6, 6, 3), np.uint8)
    np.savez("images.npz", x=images, y=images[:, 0, 0, 0] // 86)
    succeed(*TRAIN_ON_TABLE, "--out", "regression")
    succeed("train", "houses.csv", "--target", "district", "--epochs", "3", *OWN_NETWORK, "--out", "classes")
    succeed("train", "images.npz", "--model", "cnn", "--epochs", "3", "--out", "cnn")
    for name, source in {"regression": "houses.csv", "classes": "houses.csv", "cnn": "images.npz"}.items():
        shutil.rmtree(f"{name}/checkpoints")
        shutil.rmtree(f"{name}/snapshots")
        write_answers(name, name, source)


def write_answers(name, directory, source):
    scores = succeed("evaluate", directory, source, "--json").json
    scores = {key: scores[key] for key in ("loss", "accuracy", "mae", "rmse", "r2") if key in scores}
    answers = {"evaluate": scores, "predict": succeed("predict", directory, source, "--json").json}
    Path(f"{name}.json").write_text(json.dumps(answers) + "\n")


def write_imported_models():
    for family, proto in FAMILIES.items():
        folder = Path("imported", family)
        convert(proto, folder)
        np.savez(folder / "inputs.npz", *random_inputs(proto).values())
        np.savez_compressed(folder / "results.npz", **run_imported(folder))


def write_programs(folder):
    shutil.copytree(ROOT / "examples", folder / "examples", ignore=shutil.ignore_patterns("*.csv", "__pycache__"))
    (folder / "manual").mkdir()
    for page in PAGES:
        if runnable(page):
            code = "\n".join(f"# {name_of(page)}:{block.line}\n{block.code}" for block in runnable(page))
            (folder / "manual" / f"{page.stem}.py").write_text(code, encoding="utf-8")


if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    write_programs(out / "programs")
    shutil.copy(ROOT / "tests" / "public_names.txt", out / "programs")
    (out / "files").mkdir()
    os.chdir(out / "files")
    mg.set_backend("numpy")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    write_table()
    write_stopped_runs()
    write_finished_runs()
    write_imported_models()
