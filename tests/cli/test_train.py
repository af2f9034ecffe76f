import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import minigrad as mg
from minigrad import data
from minigrad.cli import training
from minigrad.cli.run_directory import load_run
from minigrad.data import datasets
from tests.cli.commands import Result, attempt, refusal, succeed
from tests.data.test_datasets import write_set
from tests.train.problems import in_two_ranks

ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(mg.__file__).parents[1]), "MINIGRAD_BACKEND": "numpy"}
USERS_NETWORK = """
from minigrad import nn
from sizes import HIDDEN

def build(input_shape, outputs):
    channels, height, width = input_shape
    hidden = [nn.Linear(channels * height * width, HIDDEN), nn.BatchNorm1d(HIDDEN), nn.ReLU(), nn.Dropout(0.1)]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(HIDDEN, outputs))
"""


@pytest.fixture(autouse=True)
def inside_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def network():
    Path("src").mkdir()
    Path("src/net.py").write_text(USERS_NETWORK)
    Path("src/sizes.py").write_text("HIDDEN = 24")
    return "src/net.py:build"


def weights(directory):
    return np.concatenate([value.ravel() for value in load_run(directory).model.state_dict().values()])


@pytest.mark.parametrize("seed", [0, 1])
def test_digits_reach_97_percent_with_the_defaults(backend, seed):
    result = succeed("train", "digits", "--backend", backend, "--seed", seed, "--json").json
    assert result["accuracy"] >= 0.97 and result["loss"] < 0.15 and result["seconds"] > 0
    assert (result["backend"], result["epochs"], result["directory"]) == (backend, 30, str(Path("runs/digits")))
    scores = succeed("evaluate", "runs/digits", "digits", "--backend", backend, "--json").json
    assert (scores["accuracy"], scores["samples"]) == (result["accuracy"], 360)


def test_a_model_of_a_named_set_reads_pictures_and_refuses_other_scales():
    succeed("train", "digits", "--model", "cnn", "--epochs", 2, "--out", "run")
    x, y = data.digits().test
    Image.fromarray((x[0, 0] * 255).astype(np.uint8)).resize((32, 32), Image.Resampling.NEAREST).save("digit.png")
    assert succeed("predict", "run", "digit.png").rows[1][:2] == ["digit.png", str(y[0])]
    np.save("raw.npy", x.reshape(-1, 64) * 16)
    assert "from 0 to 16, but the model was trained on 0 to 1" in refusal("predict", "run", "raw.npy")


@pytest.mark.parametrize(("model", "epochs", "batch_size", "size"), [("mlp", 5, 128, 235_146), ("cnn", 3, 64, 421_834)])
def test_the_recipes_for_fashion_mnist(tmp_path, monkeypatch, model, epochs, batch_size, size):
    monkeypatch.setattr(datasets, "FASHION_MNIST", datasets.FASHION_MNIST._replace(mirrors=(tmp_path.as_uri(),)))
    folder = write_set(tmp_path / "idx")
    result = succeed("train", "fashion-mnist", "--data-dir", folder, "--model", model, "--json")
    assert f"{size:,} parameters" in result.out and f"batches of {batch_size}" in result.out
    assert result.json["epochs"] == epochs
    assert succeed("predict", "runs/fashion-mnist", "fashion-mnist", "--data-dir", folder).rows[1][0] in (
        datasets.FASHION_MNIST.classes
    )


def test_a_run_is_never_overwritten_unasked():
    for seed in (0, 1):
        succeed("train", "digits", "--epochs", 1, "--seed", seed)
    first = weights("runs/digits")
    assert not np.array_equal(first, weights("runs/digits-2"))
    assert "--overwrite" in refusal("train", "digits", "--epochs", 2, "--out", "runs/digits")
    np.testing.assert_array_equal(weights("runs/digits"), first)
    succeed("train", "digits", "--epochs", 1, "--out", "runs/digits-2", "--overwrite")
    np.testing.assert_array_equal(weights("runs/digits-2"), first)


def test_the_users_network_travels_with_the_run(network):
    result = succeed("train", "digits", "--model", network, "--epochs", 3, "--lr", 0.01, "--out", "run", "--json")
    assert result.json["accuracy"] > 0.9
    shutil.rmtree("src")
    assert succeed("evaluate", "run", "digits", "--json").json["loss"] == result.json["loss"]
    state = mg.random.get_state()
    run = load_run("run")
    assert run.model(run.example).shape == (8, 10) and mg.random.get_state() == state


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "no function 'build'"),
        ("def build(): return 3", "returned int"),
        ("def build(:", "SyntaxError"),
        ("def build(a): pass", "(input_shape, outputs)"),
        ("def build():\n    return nn.ReLU()", "line 2: NameError"),
        ("from minigrad import nn\ndef build(): return nn.Flatten()", "must give shape (8, 10)"),
        ("from minigrad import nn\ndef build(): return nn.Linear(64, 10)", "nn.Flatten()"),
    ],
)
def test_faults_in_the_users_network(source, message):
    Path("net.py").write_text(source)
    assert message in refusal("train", "digits", "--model", "net.py:build")
    assert not Path("runs").exists()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_resumes_bit_for_bit(network, monkeypatch, stop):
    options = ["--model", network, "--epochs", 2, "--augment", "shift", "--seed", 3, "--backend", "numpy"]
    succeed("train", "digits", *options, "--out", "whole")
    with monkeypatch.context() as patch:
        patch.setattr(training.Setup, "on_step", lambda _, progress: progress.step == 60 and signal.raise_signal(stop))
        result = attempt("train", "digits", *options)
    assert result.status == 128 + stop and "--resume" in result.out + result.err
    assert "has not finished" in succeed("predict", "runs/digits", "digits").err
    assert "started with --epochs 2" in refusal("train", "digits", "--resume", "--epochs", 3)
    np.savez("other.npz", x=np.ones((9, 8, 8)), y=np.arange(9) % 2)
    assert "not the data that the run" in refusal("train", "other.npz", "--resume", "--out", "runs/digits")
    Path("src/sizes.py").write_text("HIDDEN = 5")
    for again in ([], options):  # the second finds it finished
        succeed("train", "digits", "--resume", *again)
        np.testing.assert_array_equal(weights("runs/digits"), weights("whole"))


def test_patience_stops_early_and_keeps_the_best_epoch(rng):
    np.savez("noise.npz", x=rng.normal(size=(100, 30)), y=rng.integers(0, 2, 100))
    result = succeed("train", "noise.npz", "--patience", 2, "--lr", 0.01, "--json").json
    history = mg.train.read_run("runs/noise").epochs
    assert result["epochs"] == len(history) < 30
    assert result["loss"] == pytest.approx(history[-3]["valid_loss"], rel=1e-5)


def test_two_ranks_train_the_model_of_one():
    options = ["digits", "--epochs", "1", "--batch-size", "359", "--json"]  # the last batch has one row
    alone = succeed("train", *options, "--out", "alone").json
    done = Result(*in_two_ranks("-m", "minigrad", "train", *options))
    assert done.status == 0, done.err
    assert done.out.count("in 2 processes") == done.out.count("Held out") == 1
    assert done.json["loss"] == pytest.approx(alone["loss"], abs=1e-5)
    assert os.listdir("runs") == ["digits"]
    np.testing.assert_allclose(weights("runs/digits"), weights("alone"), atol=1e-5)
    for command in "predict", "evaluate":
        assert in_two_ranks("-m", "minigrad", command, "alone", "digits")[:2] == succeed(command, "alone", "digits")[:2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "digts"], "the named data sets are digits"),
        (["train", "digits", "--model", "rnn"], "no model 'rnn'"),
        (["train", "digits", "--model", "no.py:f"], "no file no.py"),
        (["train", "digits", "--epochs", "0"], "at least 1"),
        (["train", "digits", "--lr", "nan"], "--lr must be"),
        (["train", "digits", "--seed", "-1"], "seed is a whole number"),
        (["train", "digits", "--backend", "tpu"], "no backend 'tpu'"),
        (["train", "digits", "--overwrite"], "needs --out"),
        (["train", "digits", "--holdout", "0.5"], "--holdout does not apply"),
        (["train", "."], "no folders with images"),
        (["predict", "nowhere", "digits"], "no such folder"),
        (["evaluate", ".", "digits"], "no model.json"),
    ],
)
def test_bad_arguments(arguments, message):
    assert message in refusal(*arguments)
    assert not os.listdir()


def test_help_and_version():
    overview = attempt()
    assert overview.status == 0
    for command in ("train", "predict", "evaluate", "inspect", "import-onnx", "export-onnx", "info"):
        assert command in overview.out and "usage:" in attempt(command, "--help").out
    assert attempt("--version").out == f"minigrad {mg.__version__}\n"


def test_info():
    result = attempt("info", "--json")
    assert result.status == 0 and result.json["minigrad"] == mg.__version__
    assert all(word in result.out.lower() for word in ("cuda", "features", "threads", "cache"))


def test_info_fails_on_a_backend_that_cannot_run():
    assert attempt("info", "--backend", "numpy").status == 0
    assert "no backend 'tpu'" in refusal("info", "--backend", "tpu")


def test_starting_is_light():
    script = "import sys, minigrad.data, minigrad.cli as c; c.build_parser(); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=ENVIRONMENT, check=True)
    assert not {"numba", "h5py", "rich", "PIL", "matplotlib", "onnx"} & set(done.stdout.split())
