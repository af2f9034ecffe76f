"""Random graphs of random shapes, with values that are used many times, against PyTorch."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.autodiff import functional as F

pytestmark = pytest.mark.peers
torch = pytest.importorskip("torch")

# Each is (NumPy, PyTorch) of two values and an axis of the first. Those in MATCHED need shapes that broadcast.
STEPS = [
    (lambda a, b, i: np.tanh(a), lambda a, b, i: a.tanh()),
    (lambda a, b, i: np.log1p(a * a), lambda a, b, i: (a * a).log1p()),
    (lambda a, b, i: np.exp(-abs(a)), lambda a, b, i: (-a.abs()).exp()),
    (lambda a, b, i: np.cos(a) ** 3, lambda a, b, i: a.cos() ** 3),
    (lambda a, b, i: a.clip(-0.53, 0.71), lambda a, b, i: a.clamp(-0.53, 0.71)),
    (lambda a, b, i: F.relu(a), lambda a, b, i: a.relu()),
    (lambda a, b, i: F.gelu(a), lambda a, b, i: torch.nn.functional.gelu(a)),
    (lambda a, b, i: F.softmax(a, i), lambda a, b, i: a.softmax(i)),
    (lambda a, b, i: F.logsumexp(a, i, True), lambda a, b, i: a.logsumexp(i, True)),
    (lambda a, b, i: a.sum(i, keepdims=True), lambda a, b, i: a.sum(i, True)),
    (lambda a, b, i: a.mean(i)[None], lambda a, b, i: a.mean(i)[None]),
    (lambda a, b, i: a.var(i, keepdims=True), lambda a, b, i: a.var(i, correction=0, keepdim=True)),
    (lambda a, b, i: a.max(i, keepdims=True), lambda a, b, i: a.amax(i, True)),
    (lambda a, b, i: a.prod(i, keepdims=True), lambda a, b, i: a.prod(i, True)),
    (lambda a, b, i: a.cumsum(i), lambda a, b, i: a.cumsum(i)),
    (lambda a, b, i: a.cumprod(i), lambda a, b, i: a.cumprod(i)),
    (lambda a, b, i: np.sort(a, i), lambda a, b, i: a.sort(dim=i, stable=True).values),
    (lambda a, b, i: np.linalg.norm(a, axis=i, keepdims=True), lambda a, b, i: a.norm(dim=i, keepdim=True)),
    (lambda a, b, i: a.swapaxes(i, 0), lambda a, b, i: a.swapaxes(i, 0)),
    (lambda a, b, i: a.reshape(a.shape[::-1]), lambda a, b, i: a.reshape(a.shape[::-1])),
    (lambda a, b, i: np.flip(np.roll(a, 1, i), i), lambda a, b, i: a.roll(1, i).flip(i)),
    (lambda a, b, i: a[[0, -1, 0], ..., ::2], lambda a, b, i: a[[0, -1, 0], ..., ::2]),
    (lambda a, b, i: np.concatenate([a, -a], i), lambda a, b, i: torch.cat([a, -a], i)),
    (lambda a, b, i: np.array_split(a, 2, i)[0], lambda a, b, i: a.tensor_split(2, i)[0]),
    (lambda a, b, i: np.pad(a, ((0, 0), (1, 0), (0, 1))), lambda a, b, i: torch.nn.functional.pad(a, (0, 1, 1, 0))),
    (lambda a, b, i: np.tril(a), lambda a, b, i: a.tril()),
    (lambda a, b, i: a @ a[0].T / 4, lambda a, b, i: a @ a[0].T / 4),
    (lambda a, b, i: np.einsum("bij,bik->bjk", a, a) / 4, lambda a, b, i: torch.einsum("bij,bik->bjk", a, a) / 4),
]
MATCHED = [
    (lambda a, b, i: a + b, lambda a, b, i: a + b),
    (lambda a, b, i: a * b[0], lambda a, b, i: a * b[0]),
    (lambda a, b, i: (a - 1) / (b * b + 1), lambda a, b, i: (a - 1) / (b * b + 1)),
    (lambda a, b, i: np.maximum(a, b + 0.013), lambda a, b, i: torch.maximum(a, b + 0.013)),
    (lambda a, b, i: np.where(a > 0.11, a, b), lambda a, b, i: torch.where(a > 0.11, a, b)),
    (lambda a, b, i: np.logaddexp(a, b), lambda a, b, i: torch.logaddexp(a, b)),
]


@pytest.mark.parametrize("seed", range(150))
def test_random_expression(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(2, 5, 3)
    arrays = [rng.standard_normal(np.where(rng.random(3) < 0.25, 1, shape)) for _ in range(3)]
    values = [(mg.Tensor(a, requires_grad=True), torch.tensor(a, requires_grad=True)) for a in arrays]
    for _ in range(10):
        a, b = (values[i] for i in rng.integers(len(values), size=2))
        match = all(m == n or 1 in (m, n) for m, n in zip(a[0].shape, b[0].shape, strict=True))
        choices = MATCHED if match and rng.random() < 0.5 else STEPS
        axis, steps = int(rng.integers(-3, 3)), choices[rng.integers(len(choices))]
        values.append(tuple(step(a[side], b[side], axis) for side, step in enumerate(steps)))
        np.testing.assert_allclose(values[-1][0].data, values[-1][1].detach(), rtol=1e-9, atol=1e-12)

    weights = [rng.standard_normal(ours.shape) for ours, _ in values]
    sum((ours * weight).sum() for (ours, _), weight in zip(values, weights, strict=True)).backward()
    sum((theirs * torch.tensor(weight)).sum() for (_, theirs), weight in zip(values, weights, strict=True)).backward()
    for ours, theirs in values[:3]:
        np.testing.assert_allclose(ours.grad, theirs.grad, rtol=1e-8, atol=1e-10)
