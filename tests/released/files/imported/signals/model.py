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
        self.temp1 = mg.Buffer(np.array([0.0, 0.5, 1.0, 0.5], np.float32))

    @rt.checked
    def call(self, x: Any) -> Any:
        x = rt.receive(self, x, x=(np.float32, "n", 8, 1))
        return rt.stft(x, 2, self.temp1.data)
