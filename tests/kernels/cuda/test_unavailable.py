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


def cupy_with(count_devices, ones=None):
    cupy = ModuleType("cupy")
    cupy.cuda, cupy.ones = SimpleNamespace(runtime=SimpleNamespace(getDeviceCount=count_devices)), ones
    return cupy


@pytest.mark.parametrize(
    ("cupy", "message"),
    [
        (None, r"not installed: run `pip install \"\.\[cuda13\]\"`"),
        (cupy_with(failing("cudaErrorInsufficientDriver: too old")), r"no NVIDIA driver.*nvidia-smi"),
        (cupy_with(failing("cudaErrorNoDevice: none is detected")), r"no NVIDIA GPU is visible.*CUDA_VISIBLE_DEVICES"),
        (cupy_with(lambda: 0), "no NVIDIA GPU is visible"),
        (cupy_with(lambda: 1, failing("\n===\nFailed to find CUDA headers.\nMore")), r"CUDA headers\).*pip install"),
    ],
    ids=["no CuPy", "no driver", "no device", "no device counted", "no toolkit"],
)
def test_the_error_names_the_remedy_and_auto_is_cpu(cupy, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    with pytest.raises(BackendError, match=message) as raised:
        mg.set_backend("cuda")
    assert "\n" not in str(raised.value)
    with mg.use_backend("auto"):
        assert mg.get_backend() == "cpu"
