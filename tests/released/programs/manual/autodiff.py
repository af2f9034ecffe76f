# docs/autodiff.md:9
import numpy as np

import minigrad as mg
from minigrad import losses, nn, optim


def f(w, x):
    return np.mean(np.tanh(x @ w) ** 2)


w, x = np.ones(3, np.float32), np.eye(3, dtype=np.float32)
value, dw = mg.value_and_grad(f)(w, x)

# docs/autodiff.md:40
model, labels = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 2)), np.array([0, 1, 1])


def objective(model):
    return losses.CrossEntropy().forward(model(x), labels) + 1e-3 * abs(model[0].weight).sum()


optim.Adam().step(model, mg.grad(objective, training=True)(model))

# docs/autodiff.md:53
t = mg.Tensor([1.0, 2.0], requires_grad=True)
y = (t * t).sum()
y.backward(retain_grads=True)
assert t.grad.tolist() == [2, 4]
assert (y.op, y.parents[0].op) == ("reshape", "sum")

# docs/autodiff.md:77
from minigrad.autodiff import functional as F


class Pooled(nn.Taped):
    def __init__(self):
        self.words = nn.Embedding(100, 16)
        self.query = mg.Parameter(init=mg.init.normal(), shape=(16,))
        self.head = nn.Linear(16, 2)

    def call(self, ids):
        h = F.dropout(self.words(ids), 0.1)
        weights = F.softmax(h @ self.query)
        return self.head(np.einsum("bt,btc->bc", weights, h))


net, ids = Pooled(), np.array([[1, 5, 7], [2, 2, 9]])
y, trace = net.traced_forward(ids)
grads = net.backprop_params(trace, np.ones_like(y))
assert grads.keys() == {"words", "query", "head"}

# docs/autodiff.md:156
from minigrad import autodiff

straight_through = autodiff.pair(np.rint, lambda dy, y, x: dy, name="straight_through")
assert mg.grad(lambda x: straight_through(x) ** 2)(1.2) == 2
