"""The rest of NumPy on Tensors, by the topics of its manual. Importing a file puts its functions on the tape.

They are written as one would write them for arrays, out of functions that the tape already knows. So they have no
gradient rules of their own, and work at every order. None branches on the values of a Tensor.
"""

from minigrad.autodiff.routines import (  # noqa: F401
    calculus,
    fft,
    linalg,
    polynomials,
    queries,
    rearranging,
    sorting,
    special,
    statistics,
)
