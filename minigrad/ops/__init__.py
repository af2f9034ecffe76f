"""The forward and the backward of each operation as plain array code: the specification that kernels are held to.

`f(x, ...)` stands beside `f_backward(dy, ...)`, which takes the gradient of the output first and then whatever
it needs from the forward pass. Ops run on NumPy and CuPy alike, write to no array that they were given (optimizer
steps excepted), and leave it to their callers to check shapes.
"""
