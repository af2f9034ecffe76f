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
        x = rt.receive(self, x, x=(np.float32, "n", 3, 4))
        y = np.sqrt(np.square(x).sum(1, keepdims=True))
        y = x / y
        y = rt.log_sum_exp(y, 2)
        y = rt.reduce_max(y, 1, keepdims=True).mean()
        y_2 = rt.arg_max(x, axis=2, keepdims=False)
        return y, y_2
