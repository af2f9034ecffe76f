# docs/course/6-tape.md:10
import numpy as np

tape = []


class Value:
    def __init__(self, data, inputs=(), backward=None):
        self.data, self.grad = data, 0.0
        if inputs:
            tape.append((self, inputs, backward))

    def __add__(self, other):
        return Value(self.data + other.data, (self, other), lambda dy: (dy, dy))

    def __mul__(self, other):
        return Value(self.data * other.data, (self, other), lambda dy: (dy * other.data, dy * self.data))


def play_back(result):
    result.grad = 1.0
    while tape:
        output, inputs, backward = tape.pop()
        for value, grad in zip(inputs, backward(output.grad)):
            value.grad += grad


a, b = Value(2.0), Value(3.0)
play_back(a * b + a)
assert (a.grad, b.grad) == (4.0, 2.0)  # b + 1, and a

# docs/course/6-tape.md:49
import minigrad as mg
from minigrad import autodiff, nn, viz

mg.set_backend("numpy")
mg.seed(0)

a, b = mg.Tensor(2.0, requires_grad=True), mg.Tensor(3.0, requires_grad=True)
result = a * b + a
viz.graph(result, a=a, b=b).savefig("graph.png")

result.backward()
assert (a.grad, b.grad) == (4.0, 2.0)

# docs/course/6-tape.md:68
x = np.array([[-1.0, -1.0], [-1.0, 1.0], [1.0, -1.0], [1.0, 1.0]])
target = np.array([-1.0, -1.0, -1.0, 1.0])


def loss_of(weight, bias):
    return np.mean((np.tanh(x @ weight + bias) - target) ** 2)


print(mg.grad(loss_of, argnums=(0, 1))(np.array([0.5, -0.3]), 0.1))

# docs/course/6-tape.md:87
class Highway(nn.Taped):
    """A learned gate chooses, feature by feature, between the input and a new value."""

    def __init__(self, features):
        self.new, self.gate = nn.Linear(features, features), nn.Linear(features, features)

    def call(self, x):
        share = 1 / (1 + np.exp(-self.gate(x)))
        return share * np.tanh(self.new(x)) + (1 - share) * x


mg.gradcheck(nn.Sequential(Highway(2), nn.Linear(2, 3)), x)

# docs/course/6-tape.md:113
def softplus_backward(dy, y, x):
    pass  # your code


def mark():
    softplus = autodiff.pair(lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x))), softplus_backward)

    class Softplus(nn.Taped):
        def call(self, x):
            return softplus(x)

    mg.gradcheck(Softplus(), np.random.default_rng(0).standard_normal((4, 3)))
    slopes = mg.grad(lambda x: softplus(x).sum())(np.array([-1000.0, 0.0, 1000.0]))
    assert np.allclose(slopes, [0, 0.5, 1]), f"At -1000, 0 and 1000 your slopes are {slopes}."
    print("Passed.")

# docs/course/6-tape.md:136
def softplus_backward(dy, y, x):
    return dy * np.exp(x - y)


mark()
