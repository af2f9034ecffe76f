"""Whatever keeps the cuda backend from running gives one message with the remedy."""

import sys
from types import ModuleType, SimpleNamespace

import pytest

import minigrad as mg
from minigrad.errors import BackendError


def failing(message):
    def call(*args):
        raise RuntimeError(message)

    return call


def cupy_with(count_devices, ones=None, capability="90", version=13000):
    cupy = ModuleType("cupy")
    runtime = SimpleNamespace(getDeviceCount=count_devices, runtimeGetVersion=lambda: version)
    cupy.cuda = SimpleNamespace(runtime=runtime, Device=lambda: SimpleNamespace(compute_capability=capability))
    cupy.ones = ones
    return cupy


@pytest.mark.parametrize(
    ("cupy", "message"),
    [
        (None, r"not installed: run `pip install \"\.\[cuda13\]\"`"),
        (cupy_with(failing("cudaErrorInsufficientDriver: too old")), r"no NVIDIA driver.*nvidia-smi"),
        (cupy_with(failing("cudaErrorNoDevice: none is detected")), r"no NVIDIA GPU is visible.*CUDA_VISIBLE_DEVICES"),
        (cupy_with(lambda: 0), "no NVIDIA GPU is visible"),
        (cupy_with(lambda: 1, failing("\n===\nFailed to find CUDA headers.\nMore")), r"CUDA headers\).*pip install"),
        (cupy_with(lambda: 1, capability="61"), r'capability, 6\.1: run `pip uninstall cupy-cuda13x`.*"\.\[cuda12\]"'),
        (cupy_with(lambda: 1, failing("no cuBLAS"), capability="61", version=12090), r"\(no cuBLAS\)"),
    ],
    ids=["no CuPy", "no driver", "no device", "no device counted", "no toolkit", "old card", "old card, CUDA 12"],
)
def test_the_error_names_the_remedy_and_auto_is_cpu(cupy, message, monkeypatch, recwarn):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    with pytest.raises(BackendError, match=message) as raised:
        mg.set_backend("cuda")
    assert "\n" not in str(raised.value)
    with mg.use_backend("auto"):
        assert mg.get_backend() == "cpu"
    # `auto` is silent where there is no card, and says why it leaves one unused.
    warned = any("Running on the CPU" in str(each.message) for each in recwarn)
    assert warned == ("cannot compute on the GPU" in str(raised.value))
