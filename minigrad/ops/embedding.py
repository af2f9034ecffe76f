"""Looking up rows of a table."""

from minigrad.backend.arrays import Array, xp
from minigrad.ops.op import op


@op
def embedding(weight: Array, ids: Array) -> Array:
    """y = weight[ids], with weight (num_embeddings, C), int64 ids (...) and y (..., C)."""
    return weight.take(ids, axis=0)


@op
def embedding_backward(dy: Array, ids: Array, num_embeddings: int) -> Array:
    """dweight[i] = Σ dy over the places where the id is i."""
    dweight = xp(dy).zeros((num_embeddings, dy.shape[-1]), dy.dtype)
    # `dweight[ids] += dy` would count a repeated id only once.
    xp(dy).add.at(dweight, ids.reshape(-1), dy.reshape(ids.size, dy.shape[-1]))
    return dweight


embedding.backward(lambda dy, ids, weight_shape: embedding_backward(dy, ids, weight_shape[0]))
embedding_backward.backward(lambda ddweight, ids: embedding(ddweight, ids))
