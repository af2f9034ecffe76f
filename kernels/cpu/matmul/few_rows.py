"""A weight times a few rows, as in generating a token. Each weight is used once or twice, so memory sets the pace.

One dot product at a time waits for each multiply-add before the next, and gives the prefetcher one stream. Here four
rows of the weight, far apart, are read side by side where they lie, each against one or two rows of x.
"""

from ..runtime.compiling import inline, routine
from ..runtime.pointers import Floats, given
from ..runtime.target import LANES
from ..simd.vectors import load, spread, total

FEW_ROWS = 12  # beyond this, the register tile is faster


@routine
def few_rows_product(
    x: Floats, weight: Floats, bias: Floats, z: Floats, rows: int, columns: int, depth: int, z_row: int
) -> None:
    """z = x · weightᵀ + bias, with x (rows, depth) and weight (columns, depth). The bias is optional."""
    apart, last = (columns + 3) // 4, columns - 1
    for j in range(apart):
        # Past the end the last row is repeated, which computes and stores the same number again.
        four = j, min(j + apart, last), min(j + 2 * apart, last), min(j + 3 * apart, last)
        for i in range(0, rows - 1, 2):
            _two_rows(x + i * depth, weight, bias, z + i * z_row, four, depth, z_row)
        if rows % 2:
            _one_row(x + (rows - 1) * depth, weight, bias, z + (rows - 1) * z_row, four, depth)


@inline
def _one_row(x: Floats, weight: Floats, bias: Floats, z: Floats, four: tuple[int, ...], depth: int) -> None:
    a, b, c, d = spread(0), spread(0), spread(0), spread(0)
    for k in range(0, depth, LANES):
        left = depth - k
        row = load(x + k, left)
        a += row * load(weight + (four[0] * depth + k), left)
        b += row * load(weight + (four[1] * depth + k), left)
        c += row * load(weight + (four[2] * depth + k), left)
        d += row * load(weight + (four[3] * depth + k), left)
    _finish(z, bias, four, (total(a), total(b), total(c), total(d)))


@inline
def _two_rows(
    x: Floats, weight: Floats, bias: Floats, z: Floats, four: tuple[int, ...], depth: int, z_row: int
) -> None:
    a, b, c, d = spread(0), spread(0), spread(0), spread(0)
    e, f, g, h = spread(0), spread(0), spread(0), spread(0)
    for k in range(0, depth, LANES):
        left = depth - k
        upper, lower = load(x + k, left), load(x + (depth + k), left)
        w0, w1 = load(weight + (four[0] * depth + k), left), load(weight + (four[1] * depth + k), left)
        w2, w3 = load(weight + (four[2] * depth + k), left), load(weight + (four[3] * depth + k), left)
        a, b, c, d = a + upper * w0, b + upper * w1, c + upper * w2, d + upper * w3
        e, f, g, h = e + lower * w0, f + lower * w1, g + lower * w2, h + lower * w3
    _finish(z, bias, four, (total(a), total(b), total(c), total(d)))
    _finish(z + z_row, bias, four, (total(e), total(f), total(g), total(h)))


@inline
def _finish(z: Floats, bias: Floats, four: tuple[int, ...], sums: tuple[float, ...]) -> None:
    for n in range(4):
        z[four[n]] = sums[n] + bias[four[n]] if given(bias) else sums[n]
