"""Automatic differentiation of plain NumPy code.

The tape has no calculus of its own. It records the forward and backward pairs of `minigrad.ops`, and modules, which
bring their own `backprop`. Read `tensor.py`, `pairs.py` and `tape.py`; the other files connect NumPy's names to pairs.
"""

from minigrad.autodiff import functional
from minigrad.autodiff.pairs import pair
from minigrad.autodiff.tensor import Tensor
from minigrad.autodiff.transforms import grad, jacobian, value_and_grad, vjp

__all__ = ["Tensor", "functional", "grad", "jacobian", "pair", "value_and_grad", "vjp"]
