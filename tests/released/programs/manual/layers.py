# docs/layers.md:7
import numpy as np

import minigrad as mg
from minigrad import nn

mg.seed(0)
model = nn.Sequential(
    nn.Conv2d(1, 8, 3, padding="same"),
    nn.BatchNorm2d(8),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Dropout(0.2),
    nn.Linear(8 * 4 * 4, 10),
)
x = np.random.default_rng(0).standard_normal((5, 1, 8, 8))

y = model(x)  # inference: changes nothing
y, trace = model.traced_forward(x)  # training: draws masks, advances running statistics
dx, grads = model.backprop(trace, np.ones_like(y))
assert grads["0"]["weight"].shape == (8, 1, 3, 3)

# docs/layers.md:135
def level(channels, inner):
    down_and_up = nn.Sequential(nn.MaxPool2d(2), inner, nn.Upsample(scale_factor=2, mode="bilinear"))
    skip = nn.Parallel(nn.Identity(), down_and_up, join="concat", dim=1)
    return nn.Sequential(skip, nn.Conv2d(2 * channels, channels, 3, padding=1), nn.ReLU())


bottom = nn.Recompute(nn.Residual(nn.Conv2d(4, 4, 3, padding=1)))
unet = nn.Sequential(nn.Conv2d(1, 4, 1), level(4, level(4, bottom)))
assert unet(x).shape == (5, 4, 8, 8)

# docs/layers.md:151
class Square(nn.Module):
    """y = weight · x²"""

    def __init__(self, features):
        self.weight = mg.Parameter(init=mg.init.uniform(0.5, 1.5), shape=(features,))

    def traced_forward(self, x):
        return self.weight.data * x * x, x

    def backprop(self, x, dy):
        return dy * 2 * self.weight.data * x, {"weight": (dy * x * x).sum(0)}


mg.gradcheck(Square(3), np.random.default_rng(0).standard_normal((4, 3)))
