"""minigrad: a neural-network engine that a learner can read in an afternoon and that trains fast on a CPU."""

import importlib
from typing import Any

from minigrad import init, random
from minigrad.backend.arrays import asarray, to_numpy, xp
from minigrad.backend.choice import get_backend, set_backend, use_backend
from minigrad.errors import GradientError, MinigradError
from minigrad.module import Module, inference
from minigrad.parameter import Buffer, Parameter
from minigrad.random import seed
from minigrad.trees import flatten, unflatten

__version__ = "0.1.0"

_PACKAGES = {"autodiff", "data", "losses", "metrics", "nn", "onnx", "optim", "records", "schedule", "train", "viz"}
_HOMES = {
    "autodiff": ["Tensor", "grad", "jacobian", "value_and_grad", "vjp"],
    "backend.threads": ["get_num_threads", "set_num_threads"],
    "checkpoint": ["load", "save"],
    "finite_differences": ["gradcheck"],
    "timing": ["profile", "timeit"],
    "train": ["Learner", "TrainOutput"],
    "viz": ["explain", "summary"],
}


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"minigrad.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"minigrad.{home}"), name)
    raise AttributeError(f"module 'minigrad' has no attribute {name!r}")
