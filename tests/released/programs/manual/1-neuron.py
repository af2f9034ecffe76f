# docs/course/1-neuron.md:11
import numpy as np

x = np.array([[-1.0, -1.0], [-1.0, 1.0], [1.0, -1.0], [1.0, 1.0]])  # (B, 2): four samples
target = np.array([-1.0, -1.0, -1.0, 1.0])


def loss_of(weight, bias):
    z = x @ weight + bias
    y = np.tanh(z)
    return np.mean((y - target) ** 2)


weight, bias = np.array([0.5, -0.3]), 0.1
print(f"loss at the start: {loss_of(weight, bias):.3f}")

# docs/course/1-neuron.md:32
def slope(f, h=1e-6):
    """The derivative of f at 0."""
    return (f(h) - f(-h)) / (2 * h)


def nudged(loss_of, weight, bias):
    dweight = [slope(lambda h: loss_of(weight + h * axis, bias)) for axis in np.eye(2)]
    return np.array(dweight), slope(lambda h: loss_of(weight, bias + h))


print("by nudging:", *nudged(loss_of, weight, bias))

# docs/course/1-neuron.md:62
def gradients(weight, bias):
    y = np.tanh(x @ weight + bias)
    dy = 2 * (y - target) / len(x)
    dz = dy * (1 - y**2)
    return dz @ x, dz.sum()


print("by backprop:", *gradients(weight, bias))
assert np.allclose(np.hstack(gradients(weight, bias)), np.hstack(nudged(loss_of, weight, bias)))

# docs/course/1-neuron.md:81
lr = 0.5
for step in range(200):
    dweight, dbias = gradients(weight, bias)
    weight, bias = weight - lr * dweight, bias - lr * dbias

print("outputs:", np.tanh(x @ weight + bias).round(2))
assert loss_of(weight, bias) < 0.01

# docs/course/1-neuron.md:97
yes = np.array([0.0, 0.0, 0.0, 1.0])


def log_loss(weight, bias):
    p = 1 / (1 + np.exp(-(x @ weight + bias)))
    return -np.mean(yes * np.log(p) + (1 - yes) * np.log(1 - p))


def log_loss_gradients(weight, bias):
    p = 1 / (1 + np.exp(-(x @ weight + bias)))
    dz = 0 * p  # your line
    return dz @ x, dz.sum()


def mark():
    for *weight, bias in np.random.default_rng(0).standard_normal((5, 3)):
        yours = np.hstack(log_loss_gradients(np.array(weight), bias))
        expected = np.hstack(nudged(log_loss, np.array(weight), bias))
        assert np.allclose(yours, expected), f"You have {yours}, but nudging gives {expected}."
    print("Passed.")

# docs/course/1-neuron.md:125
def log_loss_gradients(weight, bias):
    p = 1 / (1 + np.exp(-(x @ weight + bias)))
    dz = (p - yes) / len(x)
    return dz @ x, dz.sum()


mark()
