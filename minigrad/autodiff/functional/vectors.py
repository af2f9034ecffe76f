"""Making vectors: of length 1, and out of labels."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from minigrad.autodiff.elementwise import array_like, astype, floats
from minigrad.autodiff.functional.arguments import axis_of
from minigrad.backend.arrays import beside
from minigrad.core.arguments import axis_number, real_number, whole_number
from minigrad.errors import InputTypeError
from minigrad.ops.indices import check_indices


def normalize(x: Any, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Any:
    """y = x / max(‖x‖, eps), with the p-norm along `dim`. As in PyTorch, that is axis 1 unless you say."""
    x, eps = floats(x), real_number(normalize, "eps", eps, least=0)
    order = p if p == np.inf else real_number(normalize, "p", p, least=1e-9)
    length = np.linalg.norm(x, order, axis_of(x, axis_number(normalize, "dim", dim)), keepdims=True)
    return x / np.maximum(length, eps)


def one_hot(labels: Any, num_classes: int, dtype: DTypeLike = np.float32) -> Any:
    """For integer labels (...), an array (..., num_classes) that is 1 at each label and 0 elsewhere."""
    labels, num_classes = array_like(labels), whole_number(one_hot, "num_classes", num_classes)
    if labels.dtype.kind not in "iu":
        raise InputTypeError(f"one_hot needs integer labels, but got {labels.dtype}.")
    labels = astype(labels, np.int64)
    check_indices(labels, num_classes, None)
    return astype(labels[..., None] == beside(np.arange(num_classes), labels), dtype)
