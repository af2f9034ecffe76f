"""A model imported from ONNX. Its weights are in model.h5:

model = Model()
mg.load("model.h5", model)
"""

from typing import Any

import numpy as np

# isort: split
import minigrad as mg
from minigrad import nn
from minigrad.onnx import runtime as rt


class Model(nn.Taped):
    convert_inputs = False

    def __init__(self) -> None:
        self.step = mg.Buffer(np.array(0.05, np.float32))
        self.zero = mg.Buffer(np.array(128, np.uint8))
        self.y = nn.Linear(2, 3, bias=False)

    @rt.checked
    def call(self, x: Any) -> Any:
        x = rt.receive(self, x, x=(np.float32, "n", 2))
        y = rt.quantize(x, self.step.data, self.zero.data, np.uint8)
        y_2 = rt.dequantize(y, self.step.data, self.zero.data)
        return self.y(y_2)
