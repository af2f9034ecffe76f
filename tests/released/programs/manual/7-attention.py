# docs/course/7-attention.md:20
import numpy as np

import minigrad as mg
from minigrad import losses, nn, optim
from minigrad.autodiff import functional as F

mg.set_backend("numpy")
mg.seed(0)
rng = np.random.default_rng(0)


def attention_weights(q, k):
    return F.softmax(q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5)


keys, values = np.eye(3), np.array([[10.0], [20.0], [60.0]])
queries = np.array([[0.0, 20.0, 0.0], [20.0, 0.0, 20.0]])  # the second key; the first and third alike
print(attention_weights(queries, keys).round(2))
assert np.allclose(attention_weights(queries, keys) @ values, [[20], [(10 + 60) / 2]], atol=0.01)

# docs/course/7-attention.md:47
class Head(nn.Taped):
    def __init__(self, channels):
        self.query, self.key, self.value = (nn.Linear(channels, channels) for _ in range(3))

    def call(self, x):
        return attention_weights(self.query(x), self.key(x)) @ self.value(x)


x = rng.standard_normal((2, 5, 4))
head = Head(4)
mg.gradcheck(head, x)

order = rng.permutation(5)
assert np.allclose(head(x[:, order]), head(x)[:, order], atol=1e-6)

# docs/course/7-attention.md:71
embed = nn.Sequential(nn.Embedding(10, 32), nn.LearnedPositions(6, 32))
head = Head(32)
model = nn.Sequential(embed, head, nn.Linear(32, 10))

learner = mg.Learner(model, losses.CrossEntropy(), optim.Adam(lr=0.01))
for step in range(300):
    digits = rng.integers(10, size=(32, 6))
    learner.step(digits, digits[:, ::-1])

digits = np.array([[3, 1, 4, 1, 5, 9]])
assert model(digits).argmax(-1).tolist() == [[9, 5, 1, 4, 1, 3]]

h = embed(digits)
weights = attention_weights(head.query(h), head.key(h))[0]
print(weights.round(1))
assert weights.argmax(-1).tolist() == [5, 4, 3, 2, 1, 0]

# docs/course/7-attention.md:114
class Attention(nn.Module):
    def traced_forward(self, x):
        q, k, v = x
        weights = attention_weights(q, k)
        return weights @ v, (q, k, v, weights)

    def backprop(self, trace, dy):
        q, k, v, weights = trace
        ...  # return (dq, dk, dv) and {}


def mark():
    x = rng.standard_normal((2, 3, 4)), rng.standard_normal((2, 5, 4)), rng.standard_normal((2, 5, 6))
    mg.gradcheck(Attention(), x)
    y, trace = Attention().traced_forward(x)
    assert all(grad is not None for grad in Attention().backprop(trace, y)[0]), "All three need a gradient."
    print("Passed.")

# docs/course/7-attention.md:137
class Attention(nn.Module):
    def traced_forward(self, x):
        q, k, v = x
        weights = attention_weights(q, k)
        return weights @ v, (q, k, v, weights)

    def backprop(self, trace, dy):
        q, k, v, weights = trace
        dweights, dv = dy @ v.mT, weights.mT @ dy
        dscores = weights * (dweights - (dweights * weights).sum(-1, keepdims=True))
        dproduct = dscores / q.shape[-1] ** 0.5
        return (dproduct @ k, dproduct.mT @ q, dv), {}


mark()
