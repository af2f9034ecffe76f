"""A transformer for the engine. Run it, and it learns to say six digits backwards.

Sequences have the shape (B, T, C): batch, time and channels.
"""

from typing import Any

import numpy as np

from minigrad.course.engine import (
    Adam,
    Array,
    Grads,
    Linear,
    Module,
    Parameter,
    ReLU,
    Sequential,
    Taped,
    Tensor,
    rng,
    train_step,
)


def softmax(x: Array) -> Array:
    """y = exp(x) / Σ exp(x), along the last axis."""
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def softmax_backward(dy: Array, y: Array) -> Array:
    """dx, given the output `y`."""
    return y * (dy - (dy * y).sum(-1, keepdims=True))


def attend(q: Array, k: Array, v: Array) -> tuple[Array, Array]:
    """Causal attention, for q, k and v of shape (..., T, D). Returns y (..., T, D) and the weights (..., T, T)."""
    scores = q @ k.mT / q.shape[-1] ** 0.5
    weights = softmax(np.where(np.tri(q.shape[-2], dtype=bool), scores, -np.inf))
    return weights @ v, weights


def attend_backward(dy: Array, q: Array, k: Array, v: Array, weights: Array) -> tuple[Array, Array, Array]:
    """dq, dk and dv."""
    dscores = softmax_backward(dy @ v.mT, weights) / q.shape[-1] ** 0.5
    return dscores @ k, dscores.mT @ q, weights.mT @ dy


class SelfAttention(Module):
    """y = output(attend(query(x), key(x), value(x))), in which each head attends with its own channels."""

    def __init__(self, channels: int, heads: int) -> None:
        self.heads = heads
        self.query, self.key, self.value, self.output = (Linear(channels, channels) for _ in range(4))

    def split(self, x: Array) -> Array:
        """From (B, T, C) to (B, heads, T, C / heads)."""
        return x.reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2)

    def join(self, x: Array) -> Array:
        """From (B, heads, T, C / heads) to (B, T, C)."""
        return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], -1)

    def traced_forward(self, x: Array) -> tuple[Array, Any]:
        qkv, traces = [], {}
        for name in ("query", "key", "value"):
            projected, traces[name] = getattr(self, name).traced_forward(x)
            qkv.append(self.split(projected))
        mixed, weights = attend(*qkv)
        y, traces["output"] = self.output.traced_forward(self.join(mixed))
        return y, (traces, *qkv, weights)

    def backprop(self, trace: Any, dy: Array) -> tuple[Array, Grads]:
        traces, q, k, v, weights = trace
        dx, grads = np.zeros_like(dy), {}
        dmixed, grads["output"] = self.output.backprop(traces["output"], dy)
        dqkv = attend_backward(self.split(dmixed), q, k, v, weights)
        for name, dprojected in zip(("query", "key", "value"), dqkv, strict=True):
            share, grads[name] = getattr(self, name).backprop(traces[name], self.join(dprojected))
            dx += share
        return dx, grads


class LayerNorm(Module):
    """y = (x − mean) / √(variance + eps) · weight + bias, with the mean and variance of the last axis."""

    def __init__(self, channels: int, eps: float = 1e-5) -> None:
        self.eps = eps
        self.weight, self.bias = Parameter(np.ones(channels)), Parameter(np.zeros(channels))

    def traced_forward(self, x: Array) -> tuple[Array, Any]:
        std = np.sqrt(x.var(-1, keepdims=True) + self.eps)
        normal = (x - x.mean(-1, keepdims=True)) / std
        return normal * self.weight.data + self.bias.data, (normal, std)

    def backprop(self, trace: Any, dy: Array) -> tuple[Array, Grads]:
        normal, std = trace
        dnormal = dy * self.weight.data
        dx = (dnormal - dnormal.mean(-1, keepdims=True) - normal * (dnormal * normal).mean(-1, keepdims=True)) / std
        leading = tuple(range(dy.ndim - 1))
        return dx, {"weight": (dy * normal).sum(leading), "bias": dy.sum(leading)}


class Embedding(Module):
    """y[b, t] = tokens[x[b, t]] + positions[t], for whole numbers x (B, T). Those have no gradient: dx is None."""

    def __init__(self, vocabulary: int, longest: int, channels: int) -> None:
        self.tokens = Parameter(rng.normal(0, 0.5, (vocabulary, channels)))
        self.positions = Parameter(rng.normal(0, 0.5, (longest, channels)))

    def traced_forward(self, x: Array) -> tuple[Array, Any]:
        return self.tokens.data[x] + self.positions.data[: x.shape[1]], x

    def backprop(self, trace: Any, dy: Array) -> tuple[Any, Grads]:
        dtokens, dpositions = np.zeros_like(self.tokens.data), np.zeros_like(self.positions.data)
        np.add.at(dtokens, trace, dy)
        dpositions[: dy.shape[1]] = dy.sum(0)
        return None, {"tokens": dtokens, "positions": dpositions}


class Block(Taped):
    """Attention, and then an MLP. Each reads a normalised copy of the sequence, and adds its result to the sequence."""

    def __init__(self, channels: int, heads: int) -> None:
        self.attention_norm, self.attention = LayerNorm(channels), SelfAttention(channels, heads)
        self.mlp_norm = LayerNorm(channels)
        self.mlp = Sequential(Linear(channels, 2 * channels), ReLU(), Linear(2 * channels, channels))

    def call(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.attention_norm(x))
        return x + self.mlp(self.mlp_norm(x))


class LastSteps(Module):
    """The last `count` steps of each sequence as rows: from (B, T, C) to (B · count, C)."""

    def __init__(self, count: int) -> None:
        self.count = count

    def traced_forward(self, x: Array) -> tuple[Array, Any]:
        return x[:, -self.count :].reshape(-1, x.shape[-1]), x.shape

    def backprop(self, trace: Any, dy: Array) -> tuple[Array, Grads]:
        dx = np.zeros(trace, dy.dtype)
        dx[:, -self.count :] = dy.reshape(len(dx), self.count, -1)
        return dx, {}


def train_to_reverse(length: int = 6, steps: int = 300) -> float:
    """Learn to predict the next digit of texts such as 314159 951413. Returns the share that it then writes right."""
    model = Sequential(Embedding(10, 2 * length, 32), Block(32, 4), LayerNorm(32), LastSteps(length), Linear(32, 10))
    optimizer = Adam(lr=0.003)
    for step in range(1, steps + 1):
        digits = rng.integers(10, size=(32, length))
        text = np.hstack([digits, digits[:, ::-1]])
        loss = train_step(model, optimizer, text[:, :-1], text[:, length:].ravel())
        if step % 50 == 0:
            print(f"step {step:3}   loss {loss:.3f}")

    text = digits = rng.integers(10, size=(200, length))
    for _ in range(length):  # each digit that the model writes is read in turn
        text = np.hstack([text, model(text).reshape(len(text), length, -1)[:, -1:].argmax(-1)])
    right = float((text[:, length:] == digits[:, ::-1]).all(1).mean())
    print(f"{text[0, :length]} -> {text[0, length:]}   right in {right:.0%} of new texts")
    return right


if __name__ == "__main__":
    train_to_reverse()
