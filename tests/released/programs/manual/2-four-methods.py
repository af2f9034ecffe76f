# docs/course/2-four-methods.md:17
import numpy as np

import minigrad as mg
from minigrad import data, losses, nn

mg.set_backend("numpy")  # plain array code: nothing to compile, and a debugger can step through it
mg.seed(0)

layer = nn.Linear(3, 2)
y, trace = layer.traced_forward(np.array([[1.0, 2.0, 3.0]]))
dx, grads = layer.backprop(trace, np.array([[1.0, 0.0]]))
print(trace, dx, grads, sep="\n")

# docs/course/2-four-methods.md:40
digits = data.digits()
images, labels = digits.train

model = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
loss = losses.CrossEntropy()

scores, trace = model.traced_forward(images[:64])
value, dscores = loss(scores, labels[:64])
dimages, grads = model.backprop(trace, dscores)

for path, grad in mg.flatten(grads).items():
    print(path, grad.shape)
    assert grad.shape == model.parameters()[path].shape

# docs/course/2-four-methods.md:61
print(mg.summary(model, images[:64]))
print(mg.explain(model, images[:64], labels[:64], loss))

# docs/course/2-four-methods.md:71
class Descend:
    def __init__(self, lr):
        self.lr = lr

    def apply(self, parameter, grad):
        parameter.data -= self.lr * grad

    def scaled(self, multiplier):  # chapter 4 uses this
        return Descend(self.lr * multiplier)


for epoch in range(10):
    for x, target in data.Loader(digits.train, batch_size=32, shuffle=True):
        scores, trace = model.traced_forward(x)
        value, dscores = loss(scores, target)
        dx, grads = model.backprop(trace, dscores)
        model.update(Descend(0.3), grads)

accuracy = np.mean(model(digits.test[0]).argmax(1) == digits.test[1])
print(f"accuracy on images that it has never seen: {accuracy:.1%}")
assert accuracy > 0.85

# docs/course/2-four-methods.md:104
class Chain(nn.Module):
    def __init__(self, first, second):
        self.first, self.second = first, second

    def traced_forward(self, x):
        h, first_trace = self.first.traced_forward(x)
        y, second_trace = self.second.traced_forward(h)
        return y, (first_trace, second_trace)

    def backprop(self, trace, dy):
        pass  # return dx and {"first": ..., "second": ...}


def mark():
    chain = Chain(nn.Linear(3, 5), Chain(nn.Tanh(), nn.Linear(5, 2)))
    mg.gradcheck(chain, np.random.default_rng(0).standard_normal((4, 3)))
    print("Passed.")

# docs/course/2-four-methods.md:127
class Chain(nn.Module):
    def __init__(self, first, second):
        self.first, self.second = first, second

    def traced_forward(self, x):
        h, first_trace = self.first.traced_forward(x)
        y, second_trace = self.second.traced_forward(h)
        return y, (first_trace, second_trace)

    def backprop(self, trace, dy):
        first_trace, second_trace = trace
        dh, second_grads = self.second.backprop(second_trace, dy)
        dx, first_grads = self.first.backprop(first_trace, dh)
        return dx, {"first": first_grads, "second": second_grads}


mark()
