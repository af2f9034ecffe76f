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
        x, rows, points = rt.receive(
            self,
            inputs,
            x=(np.float32, 4, 5),
            rows=(np.int64, 2, 5),
            points=(np.int64, 3, 2),
        )
        y = rt.gather_elements(x, rows)
        x = rt.scatter_elements(x, rows, y, reduction="add")
        x = rt.cum_sum(x, 1)
        y, _ = rt.top_k(x, 2)
        x = rt.gather_nd(x, points)
        return y, x
