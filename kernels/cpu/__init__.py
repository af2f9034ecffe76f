"""Numba kernels. `KERNELS` maps the name of a reference op to its replacement."""

import os

KERNELS = {}
if os.environ.get("MG_DEV"):
    from . import (
        attention,
        batch_norm,
        conv,
        depthwise,
        dropout,
        elementwise,
        embedding,
        layer_norm,
        linear,
        max_pool,
        optimizers,
        recurrent,
        softmax,
        stacked,
    )
    from .layout import KERNELS
