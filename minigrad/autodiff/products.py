"""Matrix products and `einsum` on Tensors. Every product comes down to the one op `matmul`."""

import functools
from collections import Counter
from itertools import combinations
from math import prod
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from minigrad.autodiff.elementwise import array_like, astype
from minigrad.autodiff.indexing import diagonal
from minigrad.autodiff.overrides import OVERRIDES, override
from minigrad.autodiff.reductions import total
from minigrad.autodiff.shapes import broadcast_to, expand_dims, reshape, stack, transpose
from minigrad.errors import ConfigError, ShapeError
from minigrad.ops import matrices as ops
from minigrad.ops.complex import conj


def alike(a: Any, b: Any) -> tuple[Any, Any]:
    """Two operands with one dtype."""
    a, b = array_like(a, b), array_like(b, a)
    if a.dtype == b.dtype:
        return a, b
    dtype = np.result_type(a.dtype, b.dtype)
    return astype(a, dtype), astype(b, dtype)


@override(np.matmul, np.linalg.matmul)
def matmul(a: Any, b: Any) -> Any:
    """`a @ b`, by the backend's own kernel even where both are plain arrays."""
    a, b = alike(a, b)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-2:][0]:
        raise ShapeError(f"matmul cannot multiply shape {a.shape} by shape {b.shape}: the inner sizes must be equal.")
    if b.ndim == 1:
        return matmul(a, expand_dims(b, 1))[..., 0]
    return ops.matmul(expand_dims(a, 0), b)[..., 0, :] if a.ndim == 1 else ops.matmul(a, b)


@override(np.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = alike(a, b)
    of_a, of_b = (range(a.ndim - axes, a.ndim), range(axes)) if isinstance(axes, int | np.integer) else axes
    of_a, of_b = normalize_axis_tuple(of_a, a.ndim), normalize_axis_tuple(of_b, b.ndim)
    if [a.shape[i] for i in of_a] != [b.shape[i] for i in of_b]:
        raise ShapeError(f"Cannot sum axes {of_a} of shape {a.shape} against axes {of_b} of shape {b.shape}.")
    shared = dict(zip(of_b, of_a, strict=True))
    left, right = _Term(a, list(range(a.ndim))), _Term(b, [shared.get(i, a.ndim + i) for i in range(b.ndim)])
    return _contract(left, right, {*left.labels, *right.labels} - set(of_a)).array


@override(np.dot)
def _dot(a: Any, b: Any) -> Any:
    a, b = alike(a, b)
    if not a.ndim or not b.ndim:
        return a * b
    return matmul(a, b) if b.ndim <= 2 else _tensordot(a, b, (-1, -2))


@override(np.kron)
def _kron(a: Any, b: Any) -> Any:
    a, b = alike(a, b)
    rank = max(a.ndim, b.ndim)
    left, right = (1,) * (rank - a.ndim) + a.shape, (1,) * (rank - b.ndim) + b.shape
    blocks = reshape(a, [n for size in left for n in (size, 1)]) * reshape(b, [n for size in right for n in (1, size)])
    return reshape(blocks, [m * n for m, n in zip(left, right, strict=True)])


@override(np.cross)
def _cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Any:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis, axis, axis)
    a, b = alike(a, b)
    a, b = np.moveaxis(a, axisa, -1), np.moveaxis(b, axisb, -1)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ShapeError(f"np.cross needs vectors of 3 numbers, but got {a.shape[-1]} and {b.shape[-1]}.")
    return stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in [(1, 2), (2, 0), (0, 1)]], axisc)


@override(np.vecdot, np.linalg.vecdot)
def _vecdot(a: Any, b: Any, *, axis: int = -1) -> Any:
    a, b = (np.moveaxis(each, axis, -1) for each in alike(a, b))
    if a.shape[-1] != b.shape[-1]:
        raise ShapeError(f"np.vecdot needs vectors of one length, but got {a.shape[-1]} and {b.shape[-1]}.")
    return total(conj(a) * b, -1, a.dtype)


if hasattr(np, "matvec"):  # new in NumPy 2.2
    OVERRIDES[np.matvec] = lambda a, b: matmul(a, np.expand_dims(b, -1))[..., 0]
    OVERRIDES[np.vecmat] = lambda a, b: matmul(conj(np.expand_dims(a, -2)), b)[..., 0, :]

OVERRIDES[np.linalg.cross] = lambda a, b, *, axis=-1: _cross(a, b, axis=axis)
OVERRIDES[np.inner] = lambda a, b: _tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else _dot(a, b)
OVERRIDES[np.outer] = lambda a, b: np.multiply(np.reshape(a, (-1, 1)), np.ravel(b))
OVERRIDES[np.vdot] = lambda a, b: matmul(conj(np.ravel(a)), np.ravel(b))
OVERRIDES.update({np.linalg.outer: OVERRIDES[np.outer], np.linalg.tensordot: _tensordot})
OVERRIDES[np.linalg.multi_dot] = lambda arrays: functools.reduce(matmul, arrays)


@override(np.linalg.matrix_power)
def _matrix_power(a: Any, n: int) -> Any:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ShapeError(f"matrix_power needs square matrices, but got shape {a.shape}.")
    if n < 0:
        return _matrix_power(np.linalg.inv(a), -n)
    if n < 2:
        return a if n else broadcast_to(np.eye(a.shape[-1], dtype=a.dtype, like=a), a.shape)
    half = _matrix_power(matmul(a, a), n // 2)
    return matmul(half, a) if n % 2 else half


_LETTERS = ascii_uppercase + ascii_lowercase


class _Term(NamedTuple):
    array: Any
    labels: list[Any]  # one for each axis


@override(np.einsum)
def einsum(subscripts: Any, *operands: Any, dtype: Any = None, optimize: Any = None) -> Any:
    """`np.einsum` as matrix products: two operands at a time, those with the smallest result first."""
    if not isinstance(subscripts, str):
        subscripts, operands = _spelled(subscripts, *operands)
    arrays = [array_like(a, *operands) for a in operands]
    dtype = np.result_type(*(a.dtype for a in arrays)) if dtype is None else dtype
    terms, output = _parse(subscripts, [a if a.dtype == dtype else astype(a, dtype) for a in arrays])
    sizes: dict[Any, int] = {}
    for array, labels in terms:
        for label, size in zip(labels, array.shape, strict=True):
            if size != 1 and sizes.get(label, 1) not in (1, size):
                raise ShapeError(
                    f"In einsum({subscripts!r}), axis {label!r} has both {sizes[label]} and {size} entries."
                )
            sizes[label] = sizes.get(label, 1) if size == 1 else size
    terms = [_without_repeats(term, sizes) for term in terms]

    def kept(chosen: tuple[int, ...]) -> set[Any]:
        """The labels of the chosen terms that are still needed afterwards."""
        later = {*output, *(label for i, term in enumerate(terms) if i not in chosen for label in term.labels)}
        return later & {label for i in chosen for label in terms[i].labels}

    terms = [_summed(term, kept((i,))) for i, term in enumerate(terms)]
    while len(terms) > 1:
        i, j = min(combinations(range(len(terms)), 2), key=lambda two: prod(sizes[label] for label in kept(two)))
        terms[i] = _contract(terms[i], terms[j], kept((i, j)))
        del terms[j]
    return transpose(terms[0].array, [terms[0].labels.index(label) for label in output])


def _spelled(*args: Any) -> tuple[str, tuple[Any, ...]]:
    """The subscripts and operands of the form einsum(a, [0, 1], b, [1, 2], [0, 2])."""

    def letters(axes: Any) -> str:
        if not all(axis is ... or axis in range(len(_LETTERS)) for axis in axes):
            raise ConfigError(f"einsum numbers its axes from 0 to {len(_LETTERS) - 1}, but got {axes!r}.")
        return "".join("..." if axis is ... else _LETTERS[axis] for axis in axes)

    output = f"->{letters(args[-1])}" if len(args) % 2 else ""
    return ",".join(map(letters, args[1::2])) + output, args[:-1:2]


def _parse(subscripts: str, arrays: list[Any]) -> tuple[list[_Term], list[Any]]:
    """The labels of each operand and of the output. The axes under `...` are numbered from the right: −2, −1."""

    def labels(text: str, hidden: int) -> list[Any]:
        before, dots, after = text.partition("...")
        return [*before, *(range(-hidden, 0) if dots else ()), *after]

    inputs, arrow, result = subscripts.replace(" ", "").partition("->")
    texts = inputs.split(",")
    terms = [_Term(a, labels(text, a.ndim - len(text) + 3)) for a, text in zip(arrays, texts, strict=False)]
    counts = Counter(label for term in terms for label in term.labels)
    if not arrow:
        result = "..." + "".join(sorted(label for label, n in counts.items() if n == 1 and isinstance(label, str)))
    output = labels(result, sum(isinstance(label, int) for label in counts))
    fits = len(texts) == len(arrays) and all(len(term.labels) == term.array.ndim for term in terms)
    letters = all(isinstance(label, int) or label.isalpha() for label in counts)
    if not (fits and letters and len(set(output) & set(counts)) == len(output)):
        raise ConfigError(f"The einsum subscripts {subscripts!r} do not fit shapes {[a.shape for a in arrays]}.")
    return terms, output


def _without_repeats(term: _Term, sizes: dict[Any, int]) -> _Term:
    """The term at its full size, with the diagonal wherever a label comes twice."""
    array, labels = term
    shape = tuple(sizes[label] for label in labels)
    array = broadcast_to(array, shape)
    while twice := next(((i, j) for i, j in combinations(range(len(labels)), 2) if labels[i] == labels[j]), None):
        array = diagonal(array, 0, *twice)
        labels = [*(label for i, label in enumerate(labels) if i not in twice), labels[twice[0]]]
    return _Term(array, labels)


def _summed(term: _Term, kept: set[Any]) -> _Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in kept)
    array = total(term.array, axes, term.array.dtype) if axes else term.array
    return _Term(array, [label for label in term.labels if label in kept])


def _contract(a: _Term, b: _Term, kept: set[Any]) -> _Term:
    """Two terms as stacks of matrices, multiplied. Labels that both have are stacked if kept, and summed if not."""
    sizes = dict(zip(a.labels + b.labels, a.array.shape + b.array.shape, strict=True))
    stacked = [label for label in a.labels if label in b.labels and label in kept]
    summed = [label for label in a.labels if label in b.labels and label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]

    def matrices(term: _Term, first: list[Any], second: list[Any]) -> Any:
        ordered = transpose(term.array, [term.labels.index(label) for label in stacked + first + second])
        return reshape(ordered, [prod(map(sizes.__getitem__, group)) for group in [*zip(stacked), first, second]])

    product = matmul(matrices(a, rows, summed), matrices(b, summed, columns))
    labels = stacked + rows + columns
    return _Term(reshape(product, [sizes[label] for label in labels]), labels)
