"""Automatic differentiation of plain NumPy code.

The tape has no calculus of its own. It records the ops of `minigrad.ops`, which declare their backwards, and modules,
which bring their `backprop`. Read `tensor.py`, `recording.py`, `graph.py` and `tape.py`; the other files connect
NumPy's names to ops.
"""

from minigrad.autodiff import functional
from minigrad.autodiff.recording import pair
from minigrad.autodiff.tensor import Tensor
from minigrad.autodiff.transforms import grad, jacobian, value_and_grad, vjp

__all__ = ["Tensor", "functional", "grad", "jacobian", "pair", "value_and_grad", "vjp"]
