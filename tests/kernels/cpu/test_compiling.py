"""The cache of compiled kernels, seen from fresh processes that run a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
RELU = "import numpy as np; from minigrad import nn; print(nn.ReLU()(np.float32([-1, 2])).tolist())"

OWN_KERNEL = """
import numpy as np
from minigrad.kernels.cpu.launch import Task, kernel
from minigrad.kernels.cpu.pointers import Floats
from minigrad.kernels.cpu.matmul.product import DEPTH
from .settings import OFFSET

@kernel
def fill(task: Task, y: Floats) -> None:
    y[0] = DEPTH + OFFSET + 1000

y = np.zeros(1, np.float32)
fill(1, y)
print(y[0])
"""


def edit(path, old, new):
    text = path.read_text("utf-8")
    assert old in text
    path.write_text(text.replace(old, new), "utf-8")


@pytest.fixture
def install(tmp_path):
    for package in "minigrad", "kernels":
        shutil.copytree(ROOT / package, tmp_path / "site" / package, ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path / "site"


def run(install, program, home):
    """The output, and whether it said that it was compiling."""
    dropped = ("MINIGRAD_", "NUMBA_", "XDG_", "PYTHONPATH")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=install,
        env=environment | {"HOME": str(home)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip(), "compiling kernels" in done.stderr


def test_importing_loads_no_compiler_and_no_extra(install, tmp_path):
    heavy = "{'numba', 'llvmlite', 'h5py', 'matplotlib', 'onnx', 'cupy'}"
    program = f"import sys, minigrad; from minigrad import nn, losses, optim; print({heavy} & set(sys.modules))"
    assert run(install, program, tmp_path) == ("set()", False)


def test_kernels_compile_once_and_never_run_stale_or_damaged(install, tmp_path):
    assert run(install, RELU, tmp_path) == ("[0.0, 2.0]", True)
    assert run(install, RELU, tmp_path) == ("[0.0, 2.0]", False)

    cached = list((tmp_path / ".cache" / "minigrad").rglob("*elementwise*.nbc"))
    assert cached
    for path in cached:
        path.write_bytes(path.read_bytes()[:100])
    assert run(install, RELU, tmp_path) == ("[0.0, 2.0]", True)

    # The change is in a file that the kernel only imports, which Numba's own cache would miss.
    edit(install / "kernels/cpu/simd/functions.py", "where(x < 0, 0, x)", "where(x < 0, 7, x)")
    assert run(install, RELU, tmp_path) == ("[7.0, 2.0]", True)


def test_a_kernel_outside_the_package_follows_its_own_files_and_the_whole_tree(install, tmp_path):
    (install / "own").mkdir()
    (install / "own/fill.py").write_text(OWN_KERNEL)
    (install / "own/settings.py").write_text("OFFSET = 0")
    assert run(install, "import own.fill", tmp_path) == ("1256.0", True)
    assert run(install, "import own.fill", tmp_path) == ("1256.0", False)
    for path, old, new, result in [
        ("own/fill.py", "1000", "20000", "20256.0"),
        ("own/settings.py", "0", "10", "20266.0"),
        ("kernels/cpu/matmul/product.py", "DEPTH = 256", "DEPTH = 64", "20074.0"),
    ]:
        edit(install / path, old, new)
        assert run(install, "import own.fill", tmp_path) == (result, True)


def test_kernels_work_where_nothing_can_be_written(install, tmp_path):
    # A file in the place of each folder stops even root, whom permissions would not.
    (tmp_path / "home").touch()
    for package in list((install / "kernels" / "cpu").rglob("__init__.py")):
        package.with_name("__pycache__").touch()
    assert run(install, RELU, tmp_path / "home") == ("[0.0, 2.0]", True)
    assert not list(tmp_path.rglob("*.nb[ci]"))
