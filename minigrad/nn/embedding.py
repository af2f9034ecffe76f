"""A learned vector for each id."""

from functools import partial
from typing import NamedTuple

import numpy as np

from minigrad import init
from minigrad.backend.arrays import Array, beside, xp
from minigrad.core.arguments import whole_number
from minigrad.core.checks import as_integers
from minigrad.core.module import Module
from minigrad.core.parameter import Parameter
from minigrad.core.printing import layer_error
from minigrad.core.trees import Grads
from minigrad.errors import ConfigError, LabelError
from minigrad.nn.parts import as_gradient
from minigrad.ops.embedding import embedding, embedding_backward
from minigrad.ops.indices import check_indices


class EmbeddingTrace(NamedTuple):
    ids: Array  # (...), int64


class Embedding(Module):
    """Look up a row of a learned table for each integer id.

    With ids of any shape (...), weight (num_embeddings, embedding_dim) and y (..., embedding_dim):

        y = weight[ids]                     dweight[i] = Σ dy where the id is i

    The row `padding_idx` starts at zero and gets no gradient.
    """

    def __init__(self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None) -> None:
        self.num_embeddings = whole_number(self, "num_embeddings", num_embeddings)
        self.embedding_dim = whole_number(self, "embedding_dim", embedding_dim)
        if padding_idx is not None:
            if whole_number(self, "padding_idx", padding_idx, least=-num_embeddings) >= num_embeddings:
                raise ConfigError(f"Embedding needs padding_idx to be below {num_embeddings}, not {padding_idx}.")
            padding_idx = int(padding_idx) % self.num_embeddings
        self.padding_idx = padding_idx
        self.weight = Parameter(init=partial(_start, padding_idx), shape=(num_embeddings, embedding_dim))

    def forward(self, x: Array) -> Array:
        return embedding(self.weight.data, self._ids(x))

    def traced_forward(self, x: Array) -> tuple[Array, EmbeddingTrace]:
        ids = self._ids(x)
        return embedding(self.weight.data, ids), EmbeddingTrace(ids)

    def backprop(self, trace: EmbeddingTrace, dy: Array) -> tuple[None, Grads]:
        dy = as_gradient(self, dy, self.weight.data, (*trace.ids.shape, self.embedding_dim))
        dweight = embedding_backward(dy, trace.ids, self.num_embeddings)
        if self.padding_idx is not None:
            dweight = np.where(xp(dy).arange(self.num_embeddings)[:, None] == self.padding_idx, 0, dweight)
        return None, {"weight": dweight}

    def _ids(self, x: Array) -> Array:
        ids = as_integers(self, "ids", x)
        try:
            check_indices(ids, self.num_embeddings, None)
        except LabelError as error:
            raise layer_error(LabelError, self, f"has no such row. {error}") from None
        return beside(ids, self.weight.data)


def _start(padding_idx: int | None, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    table = init.normal()(rng, shape)
    if padding_idx is not None:
        table[padding_idx] = 0
    return table
