"""A model imported from ONNX. Its weights are in model.h5:

model = Model()
mg.load("model.h5", model)
"""

from typing import Any

import numpy as np

# isort: split
from minigrad import nn
from minigrad.autodiff import functional as F
from minigrad.onnx import runtime as rt


class Model(nn.Taped):
    convert_inputs = False

    def __init__(self) -> None:
        self.e = nn.Embedding(5, 4)
        self.m = nn.Linear(4, 4)
        self.logits = nn.Linear(4, 5, bias=False)
        self.logits.weight = self.e.weight
        self.head = nn.Linear(4, 2)

    @rt.checked
    def call(self, x: Any) -> Any:
        x = rt.receive(self, x, ids=(np.int64, "n", "t"))
        e = self.e(rt.from_start(x, 5))
        e = self.m(e)
        logits = self.logits(e)
        e = F.einsum("btc->bc", e)
        e = self.head(e)
        return logits, e
