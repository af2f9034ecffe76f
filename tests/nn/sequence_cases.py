"""The contract test's cases for embedding, recurrent, attention and position layers."""

import numpy as np

from minigrad import nn
from tests.nn.case import Case, floats

LENGTHS = np.array([4, 1])
PADDING = np.array([[False, False, False], [False, True, True]])
POSITIONS = np.array([[0, 0, 1], [5, 2, 3]])
MEMORY_PADDING = np.array([[False, False, False, False, True], [False, True, False, False, False]])


def several(*items):
    """`Case.x` for a tuple: a list stands for a normal array of that shape, a function is called, the rest is kept."""

    def draw(item, rng):
        return floats(*item)(rng) if isinstance(item, list) else item(rng) if callable(item) else item

    return lambda rng: tuple(draw(item, rng) for item in items)


def added_mask(rng):
    return nn.Mask(PADDING, floats(3, 3)(rng))


CASES = [
    Case(lambda: nn.Embedding(7, 4), lambda rng: rng.integers(0, 7, (2, 5))),
    Case(lambda: nn.Embedding(7, 4, padding_idx=0), lambda rng: rng.integers(1, 7, 5), "padding"),
    Case(lambda: nn.LearnedPositions(6, 4), floats(2, 3, 4)),
    Case(lambda: nn.SinusoidalPositions(5), floats(2, 3, 5)),
    Case(lambda: nn.RotaryPositions(6), floats(2, 3, 4, 6)),
    Case(lambda: nn.RotaryPositions(4, base=50.0, interleaved=True), floats(2, 3, 4), "interleaved"),
    Case(lambda: nn.LearnedPositions(6, 4), several([2, 3, 4], POSITIONS), "positions"),
    Case(lambda: nn.SinusoidalPositions(5), several([2, 3, 5], POSITIONS), "positions"),
    Case(lambda: nn.RotaryPositions(4), several([2, 2, 3, 4], POSITIONS), "positions"),
    Case(
        lambda: nn.MultiheadAttention(8, 4, 0.2, causal=True, rotary=True, num_kv_heads=2),
        several([2, 3, 8], nn.Mask(PADDING, positions=POSITIONS)),
        "grouped",
    ),
    Case(
        lambda: nn.MultiheadAttention(4, 2, kdim=3, num_kv_heads=1),
        several([2, 1, 4], [2, 5, 3], [2, 5, 4]),
        "one query",
    ),
    Case(nn.LastStep, floats(2, 4, 3)),
    Case(lambda: nn.LastStep(bidirectional=True), several([2, 4, 6], LENGTHS), "lengths"),
    Case(lambda: nn.RNN(3, 5), floats(2, 4, 3)),
    Case(lambda: nn.RNN(3, 5, 2, "relu", bias=False), several([2, 4, 3], None, LENGTHS), "relu"),
    Case(lambda: nn.LSTM(3, 5), floats(2, 4, 3)),
    Case(
        lambda: nn.LSTM(3, 1, 2, dropout=0.3, bidirectional=True),
        several([2, 4, 3], several([4, 2, 1], [4, 2, 1]), LENGTHS),
        "everything",
    ),
    Case(lambda: nn.GRU(3, 5), floats(2, 4, 3)),
    Case(lambda: nn.GRU(1, 3, bidirectional=True), several([2, 4, 1], [2, 2, 3], LENGTHS), "everything"),
    Case(lambda: nn.MultiheadAttention(4, 2, causal=True, rotary=True), floats(2, 3, 4), "causal"),
    Case(lambda: nn.MultiheadAttention(4, 2, dropout=0.3, bias=False), several([2, 3, 4], added_mask), "masked"),
    Case(lambda: nn.MultiheadAttention(4, 2, rotary=True), several([2, 3, 4], [2, 5, 4], [2, 5, 4]), "cross"),
    Case(
        lambda: nn.MultiheadAttention(4, 1, kdim=6, vdim=1, causal=True, rotary=True),
        several([2, 3, 4], [2, 5, 6], [2, 5, 1], nn.Mask(MEMORY_PADDING)),
        "kdim",
    ),
    Case(lambda: nn.TransformerEncoderLayer(4, 2, 5, 0.0, "gelu", norm_first=True, causal=True), floats(2, 3, 4)),
    Case(
        lambda: nn.TransformerEncoderLayer(4, 2, 5, 0.2, nn.Swish(5)),
        several([2, 3, 4], nn.Mask(PADDING)),
        "post-norm",
    ),
    Case(lambda: nn.TransformerDecoderLayer(4, 2, 6, 0.2, "silu"), several([2, 3, 4], [2, 5, 4])),
    Case(
        lambda: nn.TransformerDecoderLayer(4, 2, 6, 0.0, "gelu", norm_first=True, bias=False, causal=True),
        several([2, 3, 4], [2, 5, 4], None, nn.Mask(MEMORY_PADDING)),
        "pre-norm",
    ),
]
