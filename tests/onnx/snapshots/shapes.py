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

    def call(self, x: Any) -> Any:
        x = rt.receive(self, x, x=(np.float32, "n", "t", 6))
        y = x.reshape(x.shape[0], -1, 2, 3)
        y = y.transpose(0, 2, 1, 3)
        y = rt.pad(y, (0, 0, 0, 1, 0, 0, 0, 1), mode="reflect")
        y = y[..., 1:]
        y_2, y_3 = rt.split(y, 2, axis=1)
        y_3 = np.concatenate([y_3, y_2], 2)
        y_3 = rt.flatten(y_3)
        y = np.arange(0, x.shape[1], 1, dtype=np.int64)
        return y_3, rt.place(self, y)
