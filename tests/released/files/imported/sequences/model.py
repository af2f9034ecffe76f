"""A model imported from ONNX. Its weights are in model.h5:

model = Model()
mg.load("model.h5", model)
"""

from typing import Any

import numpy as np

# isort: split
from minigrad import nn
from minigrad.onnx import runtime as rt


class Model(nn.Taped):
    convert_inputs = False

    @rt.checked
    def call(self, x: Any) -> Any:
        x = rt.receive(self, x, x=(np.float32, 3, 2))
        x = rt.split_to_sequence(x)
        y = x[0]
        x = rt.sequence_erase(x, 0)
        y = y + y
        x = rt.sequence_insert(x, y)
        return np.concatenate(x, 0)
