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
        x, theta = rt.receive(
            self,
            inputs,
            x=(np.float32, "n", 2, 3, 4),
            theta=(np.float32, "n", 2, 3),
        )
        x = rt.resize(x, None, (1.0, 1.0, 2.0, 2.0), mode="linear")
        theta = rt.affine_grid(theta, (x.shape[0], 2, 6, 8))
        return rt.grid_sample(x, theta, padding_mode="border")
