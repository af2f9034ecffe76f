import pytest

import minigrad as mg
from minigrad.kernels import host


@pytest.fixture(autouse=True)
def on_the_kernels(monkeypatch):
    """These tests may choose any number of threads: it is put back afterwards."""
    monkeypatch.setattr(host, "threads", host.threads)
    with mg.use_backend("cpu"):
        yield
