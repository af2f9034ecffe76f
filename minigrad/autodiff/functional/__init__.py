"""What NumPy lacks, as functions that take arrays, Tensors and Parameters alike.

They run the same ops, and so the same kernels, as the layers do.
"""

from minigrad.autodiff.elementwise import stop_gradient
from minigrad.autodiff.functional.activations import (
    dropout,
    elu,
    gelu,
    glu,
    leaky_relu,
    log_softmax,
    prelu,
    softmax,
    softplus,
)
from minigrad.autodiff.functional.activations import of_floats as _of_floats
from minigrad.autodiff.functional.dense import (
    batch_norm,
    embedding,
    group_norm,
    instance_norm,
    layer_norm,
    linear,
    rms_norm,
)
from minigrad.autodiff.functional.matrices import cho_solve, expm, solve_triangular
from minigrad.autodiff.functional.resizing import interpolate
from minigrad.autodiff.functional.sequences import attention, gru, lstm, positions, rnn, with_past
from minigrad.autodiff.functional.spatial import adaptive_avg_pool, avg_pool, conv, conv_transpose, max_pool, sum_pool
from minigrad.autodiff.functional.vectors import normalize, one_hot
from minigrad.autodiff.indexing import gather, put, scatter
from minigrad.autodiff.products import einsum, matmul
from minigrad.autodiff.reductions import logsumexp
from minigrad.ops import activations as _ops
from minigrad.ops.gaussian import erf as _erf

relu = _of_floats(_ops.relu)
relu6 = _of_floats(_ops.relu6)
sigmoid = _of_floats(_ops.sigmoid)
tanh = _of_floats(_ops.tanh)
silu = _of_floats(_ops.silu)
selu = _of_floats(_ops.selu)
mish = _of_floats(_ops.mish)
hardsigmoid = _of_floats(_ops.hardsigmoid)
hardswish = _of_floats(_ops.hardswish)
erf = _of_floats(_erf)

__all__ = [
    "adaptive_avg_pool",
    "attention",
    "avg_pool",
    "batch_norm",
    "cho_solve",
    "conv",
    "conv_transpose",
    "dropout",
    "einsum",
    "elu",
    "embedding",
    "erf",
    "expm",
    "gather",
    "gelu",
    "glu",
    "group_norm",
    "gru",
    "hardsigmoid",
    "hardswish",
    "instance_norm",
    "interpolate",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "logsumexp",
    "lstm",
    "matmul",
    "max_pool",
    "mish",
    "normalize",
    "one_hot",
    "positions",
    "prelu",
    "put",
    "relu",
    "relu6",
    "rms_norm",
    "rnn",
    "scatter",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "solve_triangular",
    "stop_gradient",
    "sum_pool",
    "tanh",
    "with_past",
]
