"""Where Numba is missing, switched off or too new, seen from fresh processes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

NEWER = "import numba; numba.version_info = numba.version_info._replace(short=(9, 0)); numba.__version__ = '9.0'\n"
OBSTACLES = {
    "is not installed: run `pip install": "import sys; sys.modules['numba'] = None\n",
    "is switched off: unset NUMBA_DISABLE_JIT": "import os; os.environ['NUMBA_DISABLE_JIT'] = '1'\n",
    "9.0 is too new for the kernels (ImportError": NEWER + "del numba.core.codegen.JITCodeLibrary\n",
    "9.0 is too new for the kernels (TypeError": NEWER + "numba.core.compiler.compile_extra = None\n",
}
USE = """
import numpy as np, minigrad as mg
from minigrad import nn
from minigrad.cli import main
model = nn.Sequential(nn.Linear(2, 3), nn.ReLU())
assert model(np.float32([[1, 2]])).shape == model.to("auto")(np.float32([[3, 4]])).shape == (1, 3)
print("backend:", mg.get_backend(), "info:", main(["info"]), "by name:", main(["info", "--backend", "cpu"]))
"""


def run(program, **settings):
    environment = {name: value for name, value in os.environ.items() if name != "MINIGRAD_BACKEND"} | settings
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout, done.stderr


@pytest.mark.parametrize("reason", OBSTACLES)
def test_the_default_backend_says_so_once_and_cpu_by_name_is_an_error(reason, tmp_path):
    out, err = run(OBSTACLES[reason] + USE, NUMBA_CACHE_DIR=str(tmp_path))
    assert out.endswith("backend: numpy info: 0 by name: 2\n") and reason in out
    assert err.count(f"running on the slower numpy backend, because Numba {reason}") == 1
    assert f"The cpu backend cannot run: Numba {reason}" in err


def test_a_newer_numba_that_passes_the_trial_is_used():
    out, err = run(NEWER.replace("; numba.__version__ = '9.0'", "") + USE)
    assert out.endswith("backend: cpu info: 0 by name: 0\n") and "slower" not in err
