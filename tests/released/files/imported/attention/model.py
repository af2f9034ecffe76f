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
    def call(self, inputs: Any) -> Any:
        q, k, v, mask = rt.receive(
            self,
            inputs,
            q=(np.float32, "n", 2, "t", 4),
            k=(np.float32, "n", "t", 2, 4),
            v=(np.float32, "n", 2, "t", 3),
            mask=(np.float32, "n", 1, 1, "t"),
        )
        key = k.transpose(0, 2, 1, 3)
        return rt.attention(q, key, v, mask, scale=0.5)
