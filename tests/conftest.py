import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import minigrad as mg

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=20, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

BACKENDS = os.environ.get("MINIGRAD_TEST_BACKENDS", "numpy,cpu").split(",")


@pytest.fixture(autouse=True)
def seeded():
    mg.seed(0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=BACKENDS)
def backend(request):
    """Run the test once on each backend. `make test-gpu` adds `cuda`, so read results with `mg.to_numpy`."""
    with mg.use_backend(request.param):
        yield request.param
