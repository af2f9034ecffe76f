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
        x = rt.receive(self, x, x=(np.float32, "n", "t", 6))
        n = x.shape[0]
        t = x.shape[1]
        x = x.reshape(n, -1, 2, 3).transpose(0, 2, 1, 3)
        x = rt.pad(x, (0, 0, 0, 1, 0, 0, 0, 1), mode="reflect")
        x = x[..., 1:]
        y, y_2 = rt.split(x, 2, axis=1)
        x = np.concatenate([y_2, y], 2)
        x = rt.flatten(x)
        y = np.arange(0, t, 1, dtype=np.int64)
        return x, rt.place(self, y)
