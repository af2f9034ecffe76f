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
        self.stem = nn.Conv2d(2, 4, 3, padding=1)
        self.down = nn.Conv2d(4, 4, 2, stride=2, groups=2, bias=False)
        self.up = nn.ConvTranspose2d(
            4,
            2,
            2,
            stride=2,
            output_padding=(1, 0),
            bias=False,
        )

    @rt.checked
    def call(self, x: Any) -> Any:
        x = rt.receive(self, x, x=(np.float32, "n", 2, "h", "w"))
        x = self.stem(x)
        x = self.down(
            rt.pad_spatial(
                x,
                rt.same_padding(x.shape[2:], (2, 2), (2, 2), (1, 1), lower=True),
            ),
        )
        x = self.up(x)
        x = F.max_pool(x, 2, stride=1, padding=((0, 1), (1, 0)))
        x = F.avg_pool(x, 2, stride=2, ceil_mode=True, count_include_pad=False)
        return x.mean((2, 3), keepdims=True)
