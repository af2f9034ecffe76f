import pytest

import minigrad as mg
from tests.conftest import BACKENDS

REAL = "cuda" in BACKENDS


@pytest.fixture
def gpu(request):
    """The cuda backend: on the GPU under `make test-gpu`, else on the stand-in, with guard pages."""
    if not REAL:
        request.getfixturevalue("emulated").guard = True
    with mg.use_backend("cuda"):
        yield
