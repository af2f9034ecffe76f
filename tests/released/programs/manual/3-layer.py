# docs/course/3-layer.md:26
import numpy as np

import minigrad as mg
from minigrad import losses, nn, optim

mg.set_backend("numpy")
mg.seed(0)


class Dense(nn.Module):
    def __init__(self, inputs, outputs):
        self.weight = mg.Parameter(init=mg.init.normal(std=inputs**-0.5), shape=(outputs, inputs))
        self.bias = mg.Parameter(np.zeros(outputs, np.float32))

    def traced_forward(self, x):
        return x @ self.weight.data.T + self.bias.data, x  # the trace is just x

    def backprop(self, x, dy):
        return dy @ self.weight.data, {"weight": dy.T @ x, "bias": dy.sum(0)}

# docs/course/3-layer.md:62
x = np.random.default_rng(0).standard_normal((4, 3))
mg.gradcheck(Dense(3, 2), x)


class Wrong(Dense):
    def backprop(self, x, dy):
        return dy @ self.weight.data, {"weight": dy.T @ x, "bias": dy.mean(0)}


try:
    mg.gradcheck(Wrong(3, 2), x)
except mg.GradientError as error:
    print(error)

# docs/course/3-layer.md:85
points = np.linspace(-3, 3, 64, dtype=np.float32)[:, None]
model = nn.Sequential(Dense(1, 16), nn.Tanh(), Dense(16, 1))
learner = mg.Learner(model, losses.MSE(), optim.Adam(lr=0.02))
for step in range(500):
    value = learner.step(points, np.sin(points))

print(f"mean squared error: {value:.6f}")
assert value < 0.01

# docs/course/3-layer.md:106
class Snake(nn.Module):
    def __init__(self, features):
        self.a = mg.Parameter(init=mg.init.uniform(0.5, 1.5), shape=(features,))

    def traced_forward(self, x):
        a = self.a.data
        return x + np.sin(a * x) ** 2 / a, x

    def backprop(self, x, dy):
        pass  # return dx and {"a": ...}


def mark():
    mg.gradcheck(Snake(3), np.random.default_rng(0).standard_normal((4, 3)))
    print("Passed.")

# docs/course/3-layer.md:127
class Snake(nn.Module):
    def __init__(self, features):
        self.a = mg.Parameter(init=mg.init.uniform(0.5, 1.5), shape=(features,))

    def traced_forward(self, x):
        a = self.a.data
        return x + np.sin(a * x) ** 2 / a, x

    def backprop(self, x, dy):
        a = self.a.data
        wave = np.sin(2 * a * x)
        da = dy * (x * wave / a - np.sin(a * x) ** 2 / a**2)
        return dy * (1 + wave), {"a": da.sum(0)}


mark()
