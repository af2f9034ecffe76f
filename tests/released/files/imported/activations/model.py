"""A model imported from ONNX. Its weights are in model.h5:

model = Model()
mg.load("model.h5", model)
"""

from typing import Any

import numpy as np

# isort: split
from minigrad import nn
from minigrad.autodiff import functional as F
from minigrad.onnx import runtime as rt


class Model(nn.Taped):
    convert_inputs = False

    def __init__(self) -> None:
        self.b = nn.PReLU(2)
        self.j = nn.Dropout(0.5)

    @rt.checked
    def call(self, x: Any) -> Any:
        x = rt.receive(self, x, x=(np.float32, "n", 2, 4))
        x = F.leaky_relu(x, 0.1)
        x = F.silu(self.b(x))
        x = F.gelu(x)
        x = np.clip(0.2 * x + 0.5, 0, 1)
        x = F.softmax(self.j(x), axis=1)
        return rt.log_softmax(x)
