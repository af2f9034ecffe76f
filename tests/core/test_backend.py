"""The backend switch, and how a kernel takes the place of a reference op."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.backend import cuda, kernels
from minigrad.errors import BackendError, ConfigError


def python(code, backend):
    environment = os.environ | {"MINIGRAD_BACKEND": backend}
    root = Path(mg.__file__).parents[1]
    return subprocess.run([sys.executable, "-c", code], env=environment, cwd=root, capture_output=True, text=True)


def test_use_backend_nests_and_ends_even_on_an_error():
    with mg.use_backend("cpu"):
        with pytest.raises(KeyError), mg.use_backend(" NumPy "):
            assert mg.get_backend() == "numpy"
            raise KeyError
        assert mg.get_backend() == "cpu"


def test_set_backend_reaches_other_threads_and_use_backend_does_not():
    before = mg.get_backend()
    try:
        mg.set_backend("numpy")
        with mg.use_backend("cpu"), ThreadPoolExecutor(1) as pool:
            assert pool.submit(mg.get_backend).result() == "numpy"
    finally:
        mg.set_backend(before)


def test_the_numpy_backend_comes_from_the_environment_and_imports_no_compiler():
    code = "import sys, minigrad as mg; mg.nn.Linear(2, 2)([[1, 2]]); print(mg.get_backend(), 'numba' in sys.modules)"
    assert python(code, "numpy").stdout.split() == ["numpy", "False"]


def test_an_unknown_backend_lists_the_choices():
    with pytest.raises(ConfigError, match=r"no backend 'tpu'.*numpy, cpu, cuda"):
        mg.set_backend("tpu")


def test_cuda_without_a_gpu_is_an_error_and_auto_is_cpu():
    if not cuda.why_unavailable():
        pytest.skip("there is a GPU")
    before = mg.get_backend()
    for ask in (mg.set_backend, nn.Linear(1, 1).to):
        with pytest.raises(BackendError):
            ask("gpu")
    assert mg.get_backend() == before
    with mg.use_backend("auto"):
        assert mg.get_backend() == "cpu"


def test_a_kernel_replaces_its_op_unless_it_declines(monkeypatch):
    def kernel(x):
        return x + 100 if x.dtype == np.float32 else NotImplemented

    monkeypatch.setitem(kernels.kernels("cpu"), "relu", kernel)
    with mg.use_backend("cpu"):
        assert [nn.ReLU()(np.ones(1, dtype)).item() for dtype in (np.float32, np.float64)] == [101, 1]
    with mg.use_backend("numpy"):
        assert nn.ReLU()(np.ones(1, np.float32)).item() == 1


def test_host_arrays_move_without_a_copy():
    x = np.ones(2)
    assert mg.to_numpy(mg.asarray(x, backend="cpu")) is x
    assert mg.xp(x) is np
