import os
import signal

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import minigrad as mg
from tests.kernels.cuda import stand_in

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=20, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

BACKENDS = os.environ.get("MINIGRAD_TEST_BACKENDS", "numpy,cpu").split(",")
OPTIONAL = {
    "PIL",
    "matplotlib",
    "ml_dtypes",
    "mpi4py",
    "onnx",
    "onnxruntime",
    "safetensors",
    "scipy",
    "sklearn",
    "torch",
}


class File(pytest.Module):
    """Skipped if it imports an optional package that is missing, so that the other files still run."""

    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            cause = error
            while cause.__cause__:
                cause = cause.__cause__
            if isinstance(cause, ModuleNotFoundError) and cause.name in OPTIONAL:
                stand_in.require(False, cause.name)
            raise


def pytest_pycollect_makemodule(module_path, parent):
    return File.from_parent(parent, path=module_path)


def pytest_configure(config):
    # A shell starts a background job with Ctrl-C ignored, and the tests that interrupt a run would inherit that.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "too_large_to_emulate: runs on every backend but the stand-in for CuPy")


@pytest.fixture(autouse=True)
def seeded():
    mg.seed(0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def emulated():
    """The cuda backend on the strict stand-in for CuPy. Gives its device, which counts launches and waits."""
    with stand_in.installed() as device, mg.use_backend("cuda"):
        device.reset()
        yield device


@pytest.fixture(params=BACKENDS)
def backend(request):
    """Run the test once on each backend of MINIGRAD_TEST_BACKENDS, so read results with `mg.to_numpy`.

    There, `cuda` needs a GPU and `emulated` is the cuda backend on the stand-in. The test sees "cuda" for both.
    """
    if request.param == "emulated":
        if request.node.get_closest_marker("too_large_to_emulate"):
            pytest.skip("the emulator would take hours")
        request.getfixturevalue("emulated")
        yield "cuda"
    else:
        with mg.use_backend(request.param):
            yield request.param
