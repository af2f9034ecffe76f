"""The gradient of a table lookup. The lookup itself is CuPy's `take`."""

import cupy

from .launcher import FLOAT32, WARP, Array, Source, each, each_row, new, suits

SOURCE = Source("embedding.cu")

MOST_BALLOTS = 2**24  # beyond this, the sum in a fixed order costs more than the rest of a step


def embedding_backward(dy: Array, ids: Array, num_embeddings: int) -> Array:
    if not suits(dy):
        return NotImplemented
    shape = num_embeddings, dy.shape[-1]
    warps = num_embeddings * -(-dy.shape[-1] // WARP)
    if warps * -(-ids.size // WARP) <= MOST_BALLOTS:
        kernel, grid, dweight = "embedding_gather", each_row(warps, WARP), new(*shape)
    else:
        kernel, grid, dweight = "embedding_scatter", each(dy.size), cupy.zeros(shape, FLOAT32)
    SOURCE.launch(kernel, grid, dy, ids, dweight, ids.size, *shape)
    return dweight


KERNELS = {"embedding_backward": embedding_backward}
