"""Questions about Tensors whose answers have no gradient: truths, positions, counts, shapes and dtypes."""

from typing import Any

import numpy as np

from minigrad.autodiff.following import is_followed
from minigrad.autodiff.graph import value
from minigrad.autodiff.overrides import OVERRIDES, override
from minigrad.autodiff.recording import Function
from minigrad.autodiff.reductions import axes_of, exact, total
from minigrad.autodiff.routines.arguments import operands
from minigrad.autodiff.shapes import stack
from minigrad.core.trees import map_leaves
from minigrad.ops.complex import is_complex


def _constant(x: Any) -> Any:
    return np.asarray(x) if is_followed(x) else value(x)  # a followed Tensor refuses, since it is no constant


def on_values(function: Any, arrays: int = 1) -> Function:
    """NumPy's own function as an op without a gradient. Its first arguments are arrays, and the rest settings."""
    ask = exact(function.__name__, lambda settings, *args: function(*args, **settings))
    return lambda *args, **settings: ask(map_leaves(_constant, settings), *operands(*args[:arrays]), *args[arrays:])


for _function in (np.isclose, np.allclose, np.array_equal, np.array_equiv, np.isin, np.searchsorted, np.digitize):
    OVERRIDES[_function] = on_values(_function, arrays=2)
for _other in (np.argwhere, np.argpartition, np.nanargmax, np.nanargmin, np.linalg.matrix_rank):
    OVERRIDES[_other] = on_values(_other)

_lexsort = on_values(np.lexsort)
OVERRIDES[np.lexsort] = lambda keys, **settings: _lexsort(stack(keys), **settings)
OVERRIDES[np.flatnonzero] = lambda a: np.nonzero(a.ravel())[0]
OVERRIDES[np.count_nonzero] = lambda a, axis=None, *, keepdims=False: total(a != 0, axis, keepdims=keepdims)
OVERRIDES.update({np.isposinf: lambda x: x == np.inf, np.isneginf: lambda x: x == -np.inf})
OVERRIDES.update({np.isreal: lambda x: x.imag == 0, np.iscomplex: lambda x: x.imag != 0})
OVERRIDES.update({np.isrealobj: lambda x: not is_complex(x), np.iscomplexobj: is_complex})
OVERRIDES.update({np.shape: lambda a: a.shape, np.ndim: lambda a: a.ndim})


@override(np.size)
def _size(a: Any, axis: Any = None) -> int:
    return int(np.prod([a.shape[i] for i in axes_of(a, axis)]))


def _on_layout(function: Any) -> Function:
    """For a function that reads only shapes and dtypes."""
    return lambda *args, **settings: function(*map(value, args), **settings)


for _reader in (np.result_type, np.common_type, np.diag_indices_from, np.tril_indices_from, np.triu_indices_from):
    OVERRIDES[_reader] = _on_layout(_reader)
