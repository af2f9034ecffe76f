"""The contract test's cases for wrappers that change what a layer computes."""

from minigrad import nn
from tests.nn.case import Case, floats

ROWS, SEQUENCES = floats(6, 5), floats(2, 3, 4)

CASES = [
    Case(lambda: nn.LoRA(nn.Linear(5, 3), rank=2, alpha=3), ROWS),
    Case(lambda: nn.LoRA(nn.Linear(4, 5, bias=False), rank=2, dropout=0.3), SEQUENCES, "dropout"),
]
