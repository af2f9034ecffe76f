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
        self.gain = mg.Parameter(init=mg.init.normal(std=0.02), shape=(3,))

    @rt.checked
    def call(self, inputs: Any) -> Any:
        a, b = rt.receive(self, inputs, a=(np.float32, "n", 3), b=(np.float32, 3))
        y = a - b
        y = y**2.0
        y = y / 4.0
        y = np.cos(y)
        y = np.maximum(np.maximum(y, b), 0.5)
        y_2 = a > 0.5
        y = np.where(y_2, y, 0.5)
        y = np.clip(y, None, 2.0)
        y = y * self.gain
        return y, y_2
