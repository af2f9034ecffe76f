# docs/onnx-export.md:6
import numpy as np

import minigrad as mg
import minigrad.onnx
from minigrad import nn

model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 10))
minigrad.onnx.export(model, np.zeros((1, 1, 8, 8), np.float32), "model.onnx")

# docs/onnx-export.md:42
x, state = np.zeros((2, 5, 3), np.float32), np.zeros((1, 2, 4), np.float32)
minigrad.onnx.export(nn.GRU(3, 4), (x, state), "gru.onnx", batch_axes=(0, 1), input_names=["x", "state"])

# docs/onnx-export.md:85
class Squash(nn.Module):
    def __init__(self):
        self.weight = mg.Parameter([1.0, 2.0])

    def forward(self, x):
        return np.tanh(x) * self.weight.data


@minigrad.onnx.register_exporter(Squash)
def export_squash(layer, x):
    return np.tanh(x) * layer.weight


minigrad.onnx.export(Squash(), np.ones((1, 2), np.float32), "squash.onnx")
