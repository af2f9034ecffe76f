"""The real CuPy accepts the library's calls, and a step asks this much of the device. No value is computed."""

import importlib.util
import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from tests.kernels.cuda.null_device import Counts
from tests.kernels.cuda.stand_in import require

# `Learner.step` reads the error flag after each step. `fit` does so four times a second, and also gathers the batch
# and keeps the loss and the accuracy. docs/gpu.md gives the launches too.
EXPECTED = {
    "step tiny": Counts(launches=17, copies=0, uploads=2, waits=2),
    "step mlp": Counts(23, 0, 2, 2),
    "step cnn": Counts(79, 4, 2, 2),
    "step lstm": Counts(31, 2, 2, 2),
    "step gru": Counts(30, 2, 2, 2),
    "step rnn": Counts(29, 2, 2, 2),
    "step gpt": Counts(150, 0, 2, 2),
    "fit tiny": Counts(24, 0, 2, 0),
    "fit mlp": Counts(30, 0, 2, 0),
    "fit cnn": Counts(82, 4, 2, 0),
    "fit lstm": Counts(38, 2, 2, 0),
    "fit gru": Counts(37, 2, 2, 0),
    "fit rnn": Counts(36, 2, 2, 0),
    "fit gpt": Counts(157, 0, 2, 0),
    "second_derivative": Counts(35, 0, 0, 0),
    "gradient": Counts(35, 0, 0, 0),
    "compiled_gradient": Counts(30, 0, 0, 0),
    "upload": 0,
    **{name: {} for name in ("layers", "losses", "functions", "a user's layer", "its errors")},  # no failures
}


def test_programs_run_and_their_counts_stand(tmp_path):
    headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    require(sys.platform == "linux" and shutil.which("gcc") and headers, "gcc and Python's headers on Linux")
    has_cupy = "cupy" in sys.modules or importlib.util.find_spec("cupy")
    require(has_cupy, "CuPy (pip install cupy-cuda13x nvidia-cuda-runtime), which installs without a GPU")
    command = [sys.executable, "-m", "tests.kernels.cuda.null_device.programs", tmp_path / "results.json"]
    subprocess.run(command, cwd=Path(__file__).parents[3], check=True, timeout=600)

    results = json.loads((tmp_path / "results.json").read_text())
    assert {name: each["error"] for name, each in results.items() if "error" in each} == {}
    found = {name: each["result"] for name, each in results.items()}
    assert {name: Counts(*each) if isinstance(each, list) else each for name, each in found.items()} == EXPECTED


def test_the_manual_gives_the_same_launches():
    manual = (Path(__file__).parents[3] / "docs" / "gpu.md").read_text(encoding="utf-8")
    for run, label in [("step", "`Learner.step`"), ("fit", "`fit`, with an accuracy")]:
        launches = [str(counts.launches) for name, counts in EXPECTED.items() if name.startswith(f"{run} ")]
        assert f"| {label} | {' | '.join(launches)} |" in manual
