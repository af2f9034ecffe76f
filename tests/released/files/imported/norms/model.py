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

    def __init__(self) -> None:
        self.bn = nn.BatchNorm2d(4, eps=0.001, momentum=0.01)
        self.group = nn.GroupNorm(2, 4)
        self.instance = nn.InstanceNorm2d(4, affine=True)
        self.layer = nn.LayerNorm(5, eps=1e-06)

    @rt.checked
    def call(self, x: Any) -> Any:
        x = rt.receive(self, x, x=(np.float32, "n", 4, 2, 5))
        x = self.bn(x)
        x = self.group(x)
        x = self.instance(x)
        x = self.layer(x)
        return rt.lrn(x, size=3)
