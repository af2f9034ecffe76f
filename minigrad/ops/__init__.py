"""The forward and the backward of each operation as plain array code: the specification that kernels are held to.

`@op` declares `f(x, ...)`, and `@f.backward` the function beside it, whose parameters after `dy` say what it keeps
from the forward pass. A backward that is an op too may have a kernel, and a backward of its own.

Ops run on NumPy and CuPy alike, and leave it to their callers to check shapes. An op without a backward is
differentiated by running its reference on Tensors, so such a reference writes to no array.
"""
