"""Automatic differentiation of plain NumPy code.

The tape has no calculus of its own. It records the ops of `minigrad.ops`, which declare their backwards, and modules,
which bring their `backprop`. Read `tensor.py`, `recording.py`, `graph.py` and `tape.py`; the other files connect
NumPy's names to ops.
"""

from minigrad.autodiff import functional, routines, writing  # noqa: F401 (these put functions on the tape)
from minigrad.autodiff.jacobians import hessian, jacobian
from minigrad.autodiff.recording import pair
from minigrad.autodiff.substitution import call_with
from minigrad.autodiff.tensor import Tensor
from minigrad.autodiff.transforms import grad, hvp, jvp, value_and_grad, vjp
from minigrad.autodiff.vectorizing import vmap

__all__ = [
    "Tensor",
    "call_with",
    "functional",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "pair",
    "value_and_grad",
    "vjp",
    "vmap",
]
