"""A model imported from ONNX. Its weights are in model.h5:

model = Model()
mg.load("model.h5", model)
"""

from typing import Any

import numpy as np

# isort: split
import minigrad as mg
from minigrad import nn
from minigrad.onnx import runtime as rt


class Model(nn.Taped):
    convert_inputs = False

    def __init__(self) -> None:
        self.encoder = nn.LSTM(3, 2, bidirectional=True)
        self.w = mg.Parameter(init=mg.init.normal(std=0.02), shape=(1, 6, 4))
        self.r = mg.Parameter(init=mg.init.normal(std=0.02), shape=(1, 6, 2))

    @rt.checked
    def call(self, inputs: Any) -> Any:
        x, lengths = rt.receive(
            self,
            inputs,
            x=(np.float32, "t", "n", 3),
            lengths=(np.int32, "n"),
        )
        steps, _, _ = rt.run_recurrent(self.encoder, x, lengths, None, None)
        steps = steps.transpose(0, 2, 1, 3)
        steps = steps.reshape(steps.shape[0], steps.shape[1], -1)
        _, hidden = rt.recurrent("GRU", steps, self.w, self.r)
        return hidden
