# docs/course/4-wrapper.md:11
import numpy as np

import minigrad as mg
from minigrad import nn, optim

mg.set_backend("numpy")
x = np.random.default_rng(0).standard_normal((4, 3))


class SmallGradient(nn.Wrapper):
    def backprop(self, trace, dy):
        dx, grads = self.module.backprop(trace, dy)
        return dx, optim.scale_grads(grads, 0.1)


def distance(wrap, optimizer):
    """How far one step moves the weights of a wrapped layer."""
    mg.seed(0)
    layer = nn.Linear(3, 2)
    model, before = wrap(layer), layer.weight.data.copy()
    y, trace = model.traced_forward(x)
    optimizer.step(model, model.backprop(trace, y)[1])
    return np.linalg.norm(layer.weight.data - before)


def pace(wrap, kind):
    """That distance, as a share of the bare layer's."""
    return round(float(distance(wrap, kind(lr=0.01)) / distance(nn.Wrapper, kind(lr=0.01))), 3)


assert pace(SmallGradient, optim.SGD) == 0.1
assert pace(SmallGradient, optim.Adam) == 1.0

# docs/course/4-wrapper.md:62
class SmallRate(nn.Wrapper):
    def update(self, applyer, grads):
        self.module.update(applyer.scaled(0.1), grads)


assert pace(SmallRate, optim.SGD) == 0.1
assert pace(SmallRate, optim.Adam) == 0.1
mg.gradcheck(SmallRate(nn.Linear(3, 2)), x)

# docs/course/4-wrapper.md:76
assert pace(lambda layer: nn.LR(nn.LR(layer, 0.5), 0.1), optim.Adam) == 0.05

model = nn.Sequential(body=nn.LR(nn.Linear(3, 8), 0.1), act=nn.ReLU(), head=nn.Linear(8, 2))
print(mg.summary(model, x))
assert list(model.parameters()) == ["body.weight", "body.bias", "head.weight", "head.bias"]

# docs/course/4-wrapper.md:97
class Damped(nn.Wrapper):
    def forward(self, x):  # the inherited one would run the bare module
        return x + 0.5 * self.module.forward(x)

    def traced_forward(self, x):
        pass  # your code

    def backprop(self, trace, dy):
        pass  # your code


def mark():
    damped = Damped(nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 3)))
    assert np.allclose(damped.traced_forward(x)[0], damped.forward(x)), "The two forward methods disagree."
    mg.gradcheck(damped, x)
    print("Passed.")

# docs/course/4-wrapper.md:119
class Damped(nn.Wrapper):
    def forward(self, x):
        return x + 0.5 * self.module.forward(x)

    def traced_forward(self, x):
        branch, trace = self.module.traced_forward(x)
        return x + 0.5 * branch, trace

    def backprop(self, trace, dy):
        dx, grads = self.module.backprop(trace, 0.5 * dy)
        return dy + dx, grads


mark()
