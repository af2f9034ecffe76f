"""What NumPy lacks, as functions that take arrays, Tensors and Parameters alike.

They run the same ops, and so the same kernels, as the layers do.
"""

from minigrad.autodiff.elementwise import stop_gradient
from minigrad.autodiff.functional.activations import (
    dropout,
    elu,
    erf,
    gelu,
    glu,
    hardsigmoid,
    hardswish,
    leaky_relu,
    log_softmax,
    mish,
    prelu,
    relu,
    relu6,
    selu,
    sigmoid,
    silu,
    softmax,
    softplus,
    tanh,
)
from minigrad.autodiff.functional.dense import (
    batch_norm,
    embedding,
    group_norm,
    instance_norm,
    layer_norm,
    linear,
    rms_norm,
)
from minigrad.autodiff.functional.sequences import attention, gru, lstm, rnn
from minigrad.autodiff.functional.spatial import adaptive_avg_pool, avg_pool, conv, conv_transpose, max_pool, sum_pool
from minigrad.autodiff.indexing import gather, put, scatter
from minigrad.autodiff.products import einsum, matmul
from minigrad.autodiff.reductions import logsumexp

__all__ = [
    "adaptive_avg_pool",
    "attention",
    "avg_pool",
    "batch_norm",
    "conv",
    "conv_transpose",
    "dropout",
    "einsum",
    "elu",
    "embedding",
    "erf",
    "gather",
    "gelu",
    "glu",
    "group_norm",
    "gru",
    "hardsigmoid",
    "hardswish",
    "instance_norm",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "logsumexp",
    "lstm",
    "matmul",
    "max_pool",
    "mish",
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
    "stop_gradient",
    "sum_pool",
    "tanh",
]
