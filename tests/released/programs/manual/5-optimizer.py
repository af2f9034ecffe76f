# docs/course/5-optimizer.md:10
import numpy as np

import minigrad as mg
from minigrad import losses, nn, optim, schedule

mg.set_backend("numpy")


class Plain(optim.Rule):
    def step(self, weight, grad, state, lr):
        weight -= lr * grad  # `weight = weight - ...` would make a new array, and the model would not see it

# docs/course/5-optimizer.md:27
rng = np.random.default_rng(0)
x = rng.standard_normal((256, 2)) * [1.0, 0.1]
target = x @ [[1.0], [10.0]]


def train(optimizer, steps=100, noise=0.0):
    """The loss after training. With `noise`, each step sees 16 samples whose targets are a little off."""
    mg.seed(0)
    model, loss, rng = nn.Linear(2, 1), losses.MSE(), np.random.default_rng(1)
    for step in range(steps):
        rows = rng.integers(256, size=16) if noise else slice(None)
        y, trace = model.traced_forward(x[rows])
        value, dy = loss(y, target[rows] + noise * rng.standard_normal(y.shape))
        optimizer.step(model, model.backprop(trace, dy)[1])
    return float(loss.forward(model(x), target))


plain = train(optim.Optimizer(Plain(), lr=0.2))
print(f"plain descent: {plain:.5f}")

# docs/course/5-optimizer.md:54
class Momentum(optim.Rule):
    def init(self, weight):
        return {"velocity": np.zeros_like(weight)}

    def step(self, weight, grad, state, lr):
        state["velocity"] = 0.9 * state["velocity"] + grad
        weight -= lr * state["velocity"]


momentum = train(optim.Optimizer(Momentum(), lr=0.2))
print(f"with momentum: {momentum:.5f}")
assert momentum < plain / 100

# docs/course/5-optimizer.md:77
class Falling(schedule.Schedule):
    def __init__(self, start, length):
        self.start, self.length = start, length

    def rate(self, i):
        return self.start * max(0, 1 - i / self.length)


constant = train(optim.Optimizer(Momentum(), lr=0.2), steps=500, noise=0.5)
falling = train(optim.Optimizer(Momentum(), lr=Falling(0.2, 500)), steps=500, noise=0.5)
print(f"with noise: {constant:.5f} at a constant rate, {falling:.5f} at a falling one")
assert falling < constant / 5

# docs/course/5-optimizer.md:108
class MyAdam(optim.Rule):
    def init(self, weight):
        return {"t": 0, "mean": np.zeros_like(weight), "square": np.zeros_like(weight)}

    def step(self, weight, grad, state, lr):
        pass  # your code


class Rising(schedule.Schedule):
    def __init__(self, peak, length):
        self.peak, self.length = peak, length

    def rate(self, i):
        pass  # your code


def mark():
    for steps in (1, 2, 20):
        yours, expected = train(optim.Optimizer(MyAdam(), lr=0.1), steps), train(optim.Adam(lr=0.1), steps)
        assert np.isclose(yours, expected, rtol=1e-4), f"After step {steps} your loss is {yours}, not {expected}."
    for peak, length, expected in [(0.4, 4, [0.1, 0.2, 0.3, 0.4, 0.4]), (1.0, 2, [0.5, 1, 1, 1, 1])]:
        rates = [Rising(peak, length).rate(i) for i in range(5)]
        assert np.allclose(rates, expected), f"Your rates are {rates}, not {expected}."
    print("Passed.")

# docs/course/5-optimizer.md:138
class MyAdam(optim.Rule):
    def init(self, weight):
        return {"t": 0, "mean": np.zeros_like(weight), "square": np.zeros_like(weight)}

    def step(self, weight, grad, state, lr):
        state["t"] += 1
        state["mean"] = 0.9 * state["mean"] + 0.1 * grad
        state["square"] = 0.999 * state["square"] + 0.001 * grad**2
        mean = state["mean"] / (1 - 0.9 ** state["t"])
        square = state["square"] / (1 - 0.999 ** state["t"])
        weight -= lr * mean / (np.sqrt(square) + 1e-8)


class Rising(schedule.Schedule):
    def __init__(self, peak, length):
        self.peak, self.length = peak, length

    def rate(self, i):
        return self.peak * min(1, (i + 1) / self.length)


mark()
