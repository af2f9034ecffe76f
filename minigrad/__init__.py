"""minigrad: a neural-network engine that a learner can read in an afternoon and that trains fast on a CPU."""

import importlib
from typing import TYPE_CHECKING, Any

from minigrad import errors, init, random
from minigrad.backend.arrays import asarray, to_numpy, xp
from minigrad.backend.choice import get_backend, set_backend, use_backend
from minigrad.backend.precision import get_matmul_precision, set_matmul_precision, use_matmul_precision
from minigrad.backend.threads import get_num_threads, set_num_threads
from minigrad.core.guards import no_such_name as _no_such_name
from minigrad.core.module import Module, inference
from minigrad.core.parameter import Buffer, Parameter, undrawn
from minigrad.core.trees import flatten, unflatten
from minigrad.errors import GradientError, MinigradError
from minigrad.ops.op import op
from minigrad.random import seed

if TYPE_CHECKING:
    from minigrad import autodiff, data, losses, metrics, nn, onnx, optim, schedule, train, viz
    from minigrad.autodiff import Tensor, call_with, grad, hessian, hvp, jacobian, jvp, value_and_grad, vjp, vmap
    from minigrad.autodiff.gradcheck import gradcheck
    from minigrad.checkpoint import load, save
    from minigrad.comparison import compare
    from minigrad.compiler import compile
    from minigrad.timing import profile, timeit
    from minigrad.train import Learner, TrainOutput
    from minigrad.viz import explain, summary

__version__ = "0.1.0"

__all__ = [
    "Buffer", "GradientError", "Learner", "MinigradError", "Module", "Parameter", "Tensor", "TrainOutput", "asarray",
    "autodiff", "call_with", "compare", "compile", "data", "errors", "explain", "flatten", "get_backend",
    "get_matmul_precision", "get_num_threads", "grad", "gradcheck", "hessian", "hvp", "inference", "init", "jacobian",
    "jvp", "load", "losses", "metrics", "nn", "onnx", "op", "optim", "profile", "random", "save", "schedule", "seed",
    "set_backend", "set_matmul_precision", "set_num_threads", "summary", "timeit", "to_numpy", "train", "undrawn",
    "unflatten", "use_backend", "use_matmul_precision", "value_and_grad", "viz", "vjp", "vmap", "xp",
]  # fmt: skip

# These are imported at their first use, so that a program waits only for what it needs.
_HOMES = {
    **dict.fromkeys(["Tensor", "grad", "jacobian", "value_and_grad", "vjp"], "autodiff"),
    **dict.fromkeys(["call_with", "hessian", "hvp", "jvp", "vmap"], "autodiff"),
    "compile": "compiler",
    **dict.fromkeys(["load", "save"], "checkpoint"),
    "gradcheck": "autodiff.gradcheck",
    "compare": "comparison",
    **dict.fromkeys(["profile", "timeit"], "timing"),
    **dict.fromkeys(["Learner", "TrainOutput"], "train"),
    **dict.fromkeys(["explain", "summary"], "viz"),
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # a type checker should still notice a misspelt name

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            _no_such_name("minigrad", name)
        module = importlib.import_module(f"minigrad.{_HOMES.get(name, name)}")
        globals()[name] = getattr(module, name) if name in _HOMES else module
        return globals()[name]
