"""Numba kernels. `KERNELS` maps the name of a reference op to its replacement. docs/kernels.md is the guide."""

from . import (  # noqa: F401 (each file registers its kernels)
    attention,
    batch_norm,
    conv,
    depthwise,
    dropout,
    elementwise,
    embedding,
    group_norm,
    layer_norm,
    linear,
    max_pool,
    optimizers,
    rectifiers,
    recurrent,
    resample,
    softmax,
    stacked,
)
from .layout import KERNELS

__all__ = ["KERNELS"]
