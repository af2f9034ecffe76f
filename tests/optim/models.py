"""Small models, and a user's own rule and schedule, for the tests of optimizers and records."""

import numpy as np

import minigrad as mg
from minigrad import nn, optim, schedule


class Weights(nn.Module):
    """Nothing but parameters, for tests that make up the gradients."""

    def __init__(self, **arrays):
        for name, array in arrays.items():
            setattr(self, name, mg.Parameter(np.asarray(array)))


class Sign(optim.Rule):
    """Its state has an array from the start, and a NumPy scalar that only `step` adds."""

    def init(self, weight):
        return {"mean": mg.xp(weight).zeros_like(weight)}

    def step(self, weight, grad, state, lr):
        state["mean"] += 0.1 * (grad - state["mean"])
        state["shrink"] = state.get("shrink", np.float64(1)) * 0.97
        weight -= lr * state["shrink"] * mg.xp(grad).sign(state["mean"])


class Harmonic(schedule.Schedule):
    def __init__(self, start=0.1):
        self.start = start

    def rate(self, i):
        return self.start / (1 + i)


def mlp():
    return nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2))


def noisy():
    """Has buffers, and draws from the random stream."""
    return nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Dropout(0.3), nn.LR(nn.Linear(5, 2), 1.0))


X = np.random.default_rng(1).standard_normal((8, 3))
TARGET = np.random.default_rng(2).standard_normal((8, 2))


def loss_and_grads(model):
    y, trace = model.traced_forward(X)
    error = y - mg.xp(y).asarray(TARGET, y.dtype)
    return (error * error).mean(), model.backprop(trace, 2 * error / error.size)[1]


def train(model, optimizer, steps=1):
    for _ in range(steps):
        if isinstance(optimizer, optim.LBFGS):
            optimizer.step(model, lambda: loss_and_grads(model))
        else:
            optimizer.step(model, loss_and_grads(model)[1])


def snapshot(model, optimizer=None):
    """All that a step or a load can change, in a form that `==` compares bit for bit."""
    tree = {"model": model.state_dict(), "optimizer": optimizer and optimizer.to_record()}
    return frozen(tree)


def frozen(tree):
    leaves = mg.flatten(tree).items()
    return {path: (x.dtype, x.shape, x.tobytes()) if isinstance(x, np.ndarray) else x for path, x in leaves}


def value(parameter):
    return mg.to_numpy(parameter.data)
