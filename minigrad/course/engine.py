"""The design of minigrad in one file that needs only NumPy. Run it, and it learns to read digits.

`x` is an input and `y` an output. `dy` is the gradient of the loss with respect to `y`, and has the shape of `y`.
"""

from collections.abc import Callable
from importlib import resources
from typing import Any

import numpy as np
from numpy import ndarray as Array

Grads = dict[str, Any]  # by attribute name: an array for a parameter, and a dict for a child module
rng = np.random.default_rng(0)


class Parameter:
    """An array that training changes."""

    def __init__(self, data: Array) -> None:
        self.data = data.astype(np.float32)


class Module:
    """The four methods. None stores anything on the module, or writes to an array that it was given."""

    def forward(self, x: Array) -> Array:
        """Inference: the output alone."""
        return self.traced_forward(x)[0]

    def traced_forward(self, x: Array) -> tuple[Array, Any]:
        """Training: the output, and a trace of whatever `backprop` will need."""
        raise NotImplementedError

    def backprop(self, trace: Any, dy: Array) -> tuple[Array, Grads]:
        """The chain rule: from `dy` to `dx`, and to the gradients of the parameters."""
        raise NotImplementedError

    def update(self, applyer: "Applyer", grads: Grads) -> None:
        """Hand each parameter and its gradient to the applyer. A child module does so for its own."""
        for name, grad in grads.items():
            member = getattr(self, name)
            if isinstance(member, Parameter):
                applyer.apply(member, grad)
            else:
                member.update(applyer, grad)

    def __call__(self, x: Any) -> Any:
        """`forward`, unless `x` is on a tape."""
        return x.through(self) if isinstance(x, Tensor) else self.forward(x)


class ReLU(Module):
    """y = max(x, 0)"""

    def traced_forward(self, x: Array) -> tuple[Array, Any]:
        return np.maximum(x, 0), x > 0

    def backprop(self, trace: Any, dy: Array) -> tuple[Array, Grads]:
        return dy * trace, {}


class Linear(Module):
    """y = x · weightᵀ + bias, with x (..., inputs), weight (outputs, inputs) and bias (outputs,)."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self.weight = Parameter(rng.uniform(-1, 1, (outputs, inputs)) / inputs**0.5)
        self.bias = Parameter(np.zeros(outputs))

    def traced_forward(self, x: Array) -> tuple[Array, Any]:
        return x @ self.weight.data.T + self.bias.data, x

    def backprop(self, trace: Any, dy: Array) -> tuple[Array, Grads]:
        x_rows, dy_rows = trace.reshape(-1, trace.shape[-1]), dy.reshape(-1, dy.shape[-1])
        return dy @ self.weight.data, {"weight": dy_rows.T @ x_rows, "bias": dy_rows.sum(0)}


class Sequential(Module):
    """Each layer's output is the next one's input. The layers are the attributes "0", "1" and so on."""

    def __init__(self, *layers: Module) -> None:
        for position, layer in enumerate(layers):
            setattr(self, str(position), layer)

    def traced_forward(self, x: Array) -> tuple[Array, Any]:
        traces = {}
        for name, layer in vars(self).items():
            x, traces[name] = layer.traced_forward(x)
        return x, traces

    def backprop(self, trace: Any, dy: Array) -> tuple[Array, Grads]:
        grads = {}
        for name, layer in reversed(vars(self).items()):
            dy, grads[name] = layer.backprop(trace[name], dy)
        return dy, grads


def cross_entropy(logits: Array, labels: Array) -> tuple[float, Array]:
    """The mean of −log softmax(logits)[label], and its gradient, for logits (B, classes) and labels (B,)."""
    shifted = logits - logits.max(1, keepdims=True)  # so that exp cannot overflow
    log_p = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    one_hot = np.eye(logits.shape[1], dtype=logits.dtype)[labels]
    return float(-log_p[np.arange(len(labels)), labels].mean()), (np.exp(log_p) - one_hot) / len(labels)


class Applyer:
    """Collects each parameter's gradient, and the multiplier of its learning rate, in `updates`."""

    def __init__(self, updates: dict[Parameter, tuple[Array, float]], multiplier: float = 1.0) -> None:
        self.updates, self.multiplier = updates, multiplier

    def apply(self, parameter: Parameter, grad: Array) -> None:
        if parameter in self.updates:  # its layer is used twice
            grad = grad + self.updates[parameter][0]
        self.updates[parameter] = grad, self.multiplier

    def scaled(self, multiplier: float) -> "Applyer":
        """A new applyer that collects in the same place, with the learning rate multiplied once more."""
        return Applyer(self.updates, self.multiplier * multiplier)


class LR(Module):
    """A wrapper: the same function as the module inside it, with that module's learning rate multiplied."""

    def __init__(self, module: Module, multiplier: float) -> None:
        self.module, self.multiplier = module, multiplier

    def traced_forward(self, x: Array) -> tuple[Array, Any]:
        return self.module.traced_forward(x)

    def backprop(self, trace: Any, dy: Array) -> tuple[Array, Grads]:
        return self.module.backprop(trace, dy)

    def update(self, applyer: Applyer, grads: Grads) -> None:
        self.module.update(applyer.scaled(self.multiplier), grads)


class Adam:
    """Divides the running mean of each gradient by its running root mean square."""

    def __init__(self, lr: float = 1e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8) -> None:
        self.lr, self.betas, self.eps = lr, betas, eps
        self.state: dict[Parameter, Any] = {}

    def step(self, model: Module, grads: Grads) -> None:
        applyer = Applyer({})
        model.update(applyer, grads)
        for parameter, (grad, multiplier) in applyer.updates.items():
            self.move(parameter, grad, self.lr * multiplier)

    def move(self, parameter: Parameter, grad: Array, lr: float) -> None:
        """One step of one parameter."""
        beta1, beta2 = self.betas
        t, mean, square = self.state.get(parameter, (0, 0.0, 0.0))
        t, mean, square = t + 1, beta1 * mean + (1 - beta1) * grad, beta2 * square + (1 - beta2) * grad**2
        self.state[parameter] = t, mean, square
        parameter.data -= lr * mean / (1 - beta1**t) / (np.sqrt(square / (1 - beta2**t)) + self.eps)


def train_step(model: Module, optimizer: Adam, x: Array, labels: Array) -> float:
    """Learn from one batch, and return the loss that it had."""
    logits, trace = model.traced_forward(x)
    loss, dlogits = cross_entropy(logits, labels)
    _, grads = model.backprop(trace, dlogits)
    optimizer.step(model, grads)
    return loss


class Tensor:
    """An array whose operations are noted on a tape: a list of entries (output, inputs, backward)."""

    def __init__(self, data: Array, tape: list) -> None:
        self.data, self.tape = data, tape

    def record(self, y: Array, inputs: tuple, backward: Callable) -> "Tensor":
        """Put `y` on the tape. `backward(dy)` must return one gradient for each of `inputs`."""
        output = Tensor(y, self.tape)
        self.tape.append((output, inputs, backward))
        return output

    def __add__(self, other: "Tensor") -> "Tensor":
        a, b = self.data, other.data
        return self.record(a + b, (self, other), lambda dy: (sum_to(dy, a.shape), sum_to(dy, b.shape)))

    def __mul__(self, other: "Tensor") -> "Tensor":
        a, b = self.data, other.data
        return self.record(a * b, (self, other), lambda dy: (sum_to(dy * b, a.shape), sum_to(dy * a, b.shape)))

    def through(self, module: Module) -> "Tensor":
        """A whole module as one entry. Its inputs are this tensor and the module, whose gradient is its `grads`."""
        y, trace = module.traced_forward(self.data)
        return self.record(y, (self, module), lambda dy: module.backprop(trace, dy))


def sum_to(grad: Array, shape: tuple[int, ...]) -> Array:
    """The gradient of an array of `shape` that was broadcast to the shape of `grad`."""
    grad = grad.sum(tuple(range(grad.ndim - len(shape))))
    return grad.sum(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True)


def add(a: Any, b: Any) -> Any:
    """The sum of two gradients: arrays, or dicts of them."""
    return {name: add(a[name], b[name]) for name in a} if isinstance(a, dict) else a + b


def play_back(y: Tensor, dy: Array) -> dict[Any, Any]:
    """The gradient of `y` and of each tensor and module that led to it, keyed by that tensor or module."""
    grads = {y: dy}
    for output, inputs, backward in reversed(y.tape):
        if output in grads:
            for source, share in zip(inputs, backward(grads[output]), strict=True):
                grads[source] = add(grads[source], share) if source in grads else share
    return grads


class Taped(Module):
    """Write only `call`, on Tensors. The tape is the trace, and playing it back is `backprop`."""

    def call(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def traced_forward(self, x: Array) -> tuple[Array, Any]:
        start = Tensor(x, tape=[])
        end = self.call(start)
        return end.data, (start, end)

    def backprop(self, trace: Any, dy: Array) -> tuple[Array, Grads]:
        start, end = trace
        found = play_back(end, dy)
        children = {child: name for name, child in vars(self).items() if isinstance(child, Module)}
        return found[start], {name: found[child] for child, name in children.items() if child in found}


class Residual(Taped):
    """y = x + body(x), with no `backprop` to write."""

    def __init__(self, *body: Module) -> None:
        self.body = Sequential(*body)

    def call(self, x: Tensor) -> Tensor:
        return x + self.body(x)


def train_on_digits(model: Module, shape: tuple[int, ...] = (64,), epochs: int = 10) -> float:
    """Train on the 8 × 8 digits that come with minigrad, each as an array of `shape`. Returns the test accuracy."""
    with np.load(str(resources.files("minigrad") / "data" / "digits.npz")) as digits:
        images, labels, test = digits["images"], digits["labels"], digits["held_out"]
    x = images.reshape(-1, *shape).astype(np.float32) / 16
    optimizer = Adam(lr=0.01)
    for epoch in range(1, epochs + 1):
        rows = rng.permutation(np.setdiff1d(np.arange(len(x)), test))
        losses = [train_step(model, optimizer, x[batch], labels[batch]) for batch in np.array_split(rows, 45)]
        accuracy = float(np.mean(model(x[test]).argmax(1) == labels[test]))
        print(f"epoch {epoch:2}   loss {np.mean(losses):.3f}   test accuracy {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    train_on_digits(Sequential(LR(Linear(64, 64), 0.5), ReLU(), Linear(64, 10)))
