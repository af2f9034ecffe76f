"""The cache of compiled kernels, seen from fresh processes that run a copy of the package."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from minigrad.kernels.cpu.runtime import ahead, compiling
from minigrad.kernels.cpu.runtime.launch import Task, inline, kernel
from minigrad.kernels.cpu.runtime.pointers import Floats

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

# Ctrl-C while Numba is imported, while it loads its definitions, while it compiles, and while the threads start.
INTERRUPTED = """
import signal, sys
import numpy as np
from minigrad import nn

places = [("targetconfig", "<module>"), ("rangeobj", "<module>"), ("base", "install_registry"),
          ("typeinfer", "propagate"), ("executionengine", "finalize_object"), ("thread_pool", "start")]
def interrupt(frame, event, argument):
    place = frame.f_globals.get("__name__", "").rpartition(".")[2], frame.f_code.co_name
    if place in places and not pressed:
        places.remove(place)
        pressed.append(place)
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
interrupts = 0
while True:
    pressed = []
    sys.settrace(interrupt)
    try:
        y = nn.ReLU()(np.full(100_000, 2, np.float32))
    except KeyboardInterrupt:
        interrupts += 1
    else:
        break
print(y.sum(), pressed, interrupts >= 5, signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""

HELPED = """
import os, subprocess
from minigrad.kernels.cpu.runtime import ahead
os.setpriority = lambda *args: None  # this waits for the helper, which would else yield to all other tests
ahead.ANY_NETWORK, helpers, start = ("embedding._count", "simd.copying.transpose"), [], subprocess.Popen
subprocess.Popen = lambda *args, **kwargs: helpers.append(start(*args, **kwargs)) or helpers[-1]
{}
print([helper.wait() for helper in helpers])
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


def run(install, program, home, threads=1):
    """The output, and whether it said that it was compiling."""
    dropped = ("MINIGRAD_", "NUMBA_", "XDG_", "PYTHONPATH")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=install,
        env=environment | {"HOME": str(home), "USERPROFILE": str(home), "MINIGRAD_NUM_THREADS": str(threads)},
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

    cached = sorted((tmp_path / ".cache" / "minigrad").rglob("*.kernel"))
    assert [path.name.split(".")[1] for path in cached] == ["_forward", "activate", "run_job"]  # only what is used
    whole = [path.read_bytes() for path in cached]
    for damaged in [
        [content[:4096] + bytes(len(content[4096:8192])) + content[8192:] for content in whole],  # a page of zeros
        [whole[0][:100], whole[2], whole[1]],  # one cut short, and two under each other's names
    ]:
        assert damaged != whole
        for path, content in zip(cached, damaged, strict=True):
            path.write_bytes(content)
        assert run(install, RELU, tmp_path) == ("[0.0, 2.0]", True)
        assert [path.read_bytes() for path in cached] == whole  # so results do not depend on who compiled them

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
    edit_and_reload = "f = Path(own.fill.__file__); f.write_text(f.read_text().replace('20000', '0')); reload(own.fill)"
    program = f"from importlib import reload; from pathlib import Path; import own.fill; {edit_and_reload}"
    assert run(install, program, tmp_path) == ("20074.0\n74.0", True)


def test_kernels_work_where_nothing_can_be_written(install, tmp_path):
    # A file in the place of the folder stops even root, whom permissions would not.
    (tmp_path / "home").touch()
    assert run(install, RELU, tmp_path / "home", threads=2) == ("[0.0, 2.0]", True)
    assert not list(tmp_path.rglob("*.kernel"))


def test_ctrl_c_during_the_first_call_leaves_all_ready_for_another_try(install, tmp_path):
    assert run(install, INTERRUPTED, tmp_path, threads=2) == ("200000.0 [] True True", True)


def test_helper_processes_fill_the_cache_with_what_comes_next(install, tmp_path):
    assert run(install, HELPED.format(RELU), tmp_path, threads=2) == ("[0.0, 2.0]\n[0]", True)
    names = {path.name.split(".")[1] for path in tmp_path.rglob("*.kernel")}
    assert names == {"_forward", "activate", "run_job", "_count", "transpose"}
    assert run(install, HELPED.format(RELU), tmp_path, threads=2) == ("[0.0, 2.0]\n[]", False)


def test_the_kernels_that_are_compiled_ahead_exist():
    names = {ahead.PACKAGE + name for name in ahead.ANY_NETWORK + ahead.WITH_CONVOLUTIONS}
    assert names.union(ahead.ALONG_WITH, *ahead.ALONG_WITH.values()) <= set(compiling.UNITS)


def test_the_example_of_the_readme_compiles_nothing_after_the_demo(install, tmp_path):
    demo = "from minigrad.cli import main; assert main('train digits --epochs 1'.split()) == 0"
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[1]
    assert run(install, demo, tmp_path)[1]
    assert not run(install, example, tmp_path)[1]


def test_kernels_from_one_factory_keep_their_own_values_and_may_print(capfd):
    @inline
    def scaled(x, factor=2.0, shift=0.0):
        return factor * x + shift

    def filler(value):
        @kernel
        def fill(task: Task, y: Floats) -> None:
            y[0] = scaled(value, shift=1.0)
            print("filled with", y[0])

        return fill

    y = np.zeros(2, np.float32)
    filler(3.0)(1, y)
    filler(4.0)(1, y[1:])
    assert y.tolist() == [7, 9]
    assert capfd.readouterr().out == "filled with 7.0\nfilled with 9.0\n"
