"""What people write in a layer of their own. It all works on the host. The stand-in and the real CuPy both run it."""

import operator

import numpy as np

import minigrad as mg


class Layer(mg.Module):
    def __init__(self, function):
        self.function = function
        self.weight, self.order = mg.Parameter(np.float32([1, 2, 3])), mg.Buffer(np.array([1, 0]))

    def forward(self, x):
        return self.function(x, self.weight, self.order, mg.xp(x))


ACCEPTED = {
    "x + w": lambda x, w, order, xp: x + w,
    "x @ w": lambda x, w, order, xp: x @ w,
    "y += w": lambda x, w, order, xp: operator.iadd(x.copy(), w),
    "y /= w": lambda x, w, order, xp: operator.itruediv(x.copy(), w),
    "xp.exp": lambda x, w, order, xp: xp.exp(w),
    "xp.maximum": lambda x, w, order, xp: xp.maximum(x, w),
    "xp.where": lambda x, w, order, xp: xp.where(x > 2, x, w),
    "x.clip": lambda x, w, order, xp: x.clip(w, 4),
    "x[buffer]": lambda x, w, order, xp: x[order],
    "x[:, buffer]": lambda x, w, order, xp: x[:, order],
    "x.take": lambda x, w, order, xp: x.take(order),
    "np.dot": lambda x, w, order, xp: np.dot(x, w),
    "np.concatenate": lambda x, w, order, xp: np.concatenate([x[0], w]),
    "mg.to_numpy": lambda x, w, order, xp: mg.to_numpy(w),
    "mg.asarray": lambda x, w, order, xp: x * mg.asarray(w),
    "xp.asarray": lambda x, w, order, xp: x * xp.asarray(w),
}

REFUSED = {
    "x.dot": lambda x, w, order, xp: x.dot(w),
    "xp.matmul": lambda x, w, order, xp: xp.matmul(x, w),
    "xp.concatenate": lambda x, w, order, xp: xp.concatenate([x[0], w]),
    "a host array": lambda x, w, order, xp: x + np.ones(3),
}
