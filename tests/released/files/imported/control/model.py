"""A model imported from ONNX. Its weights are in model.h5:

model = Model()
mg.load("model.h5", model)
"""

from typing import Any

import numpy as np

# isort: split
import minigrad as mg
from minigrad import nn
from minigrad.autodiff import functional as F
from minigrad.onnx import runtime as rt


class Model(nn.Taped):
    convert_inputs = False

    def __init__(self) -> None:
        self.cell = nn.Linear(2, 2, bias=False)
        self.start = mg.Parameter(init=mg.init.normal(std=0.02), shape=(2,))

    @rt.checked
    def call(self, inputs: Any) -> Any:
        x, count = rt.receive(self, inputs, x=(np.float32, "n", 2), count=(np.int64,))
        h = x
        steps = []
        for _ in range(count.item()):
            cell = F.tanh(self.cell(h))
            steps.append(h)
            h = cell
        y = rt.stack(steps, rt.place(self, np.zeros((0, 0, 0), np.float32)))
        y_2 = x.sum()
        y_3 = y_2 > 0.0
        if y_3:
            y_2 = np.sin(h)
            y_2 = y_2 + x
            result = y_2
        else:
            y_2 = -h
            result = y_2
        so_far = self.start
        for item in result:
            y_2 = so_far + item
            so_far = y_2
        return result, y, so_far
