"""Random stacks of transforms against JAX, and gradient penalties through random models against PyTorch."""

from types import SimpleNamespace

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn

pytestmark = pytest.mark.peers

# Each takes the library and two vectors of one length, and gives a third.
STEPS = [
    lambda np, a, b: np.tanh(a) * b,
    lambda np, a, b: np.sin(a + b),
    lambda np, a, b: np.log1p(a * a) - b,
    lambda np, a, b: a / (1 + np.exp(b)),
    lambda np, a, b: np.sqrt(a * a + b * b + 1),
    lambda np, a, b: np.where(a > 0.11, a * b, np.cos(b)),
    lambda np, a, b: np.cumsum(a) * b.mean(),
    lambda np, a, b: a[np.array([2, 0, 0])] * b[::-1],
    lambda np, a, b: np.outer(a, b) @ a / 4,
    lambda np, a, b: np.stack([a[0] * b[1], a.max(), np.sin(b).prod()]),
    lambda np, a, b: np.concatenate([a[1:], np.logaddexp(a, b)[:1]]),
    lambda np, a, b: np.linalg.solve(np.outer(a, a) + np.eye(3), b),
    lambda np, a, b: np.sort(a + np.array([0.1, 0.2, 0.4])) * np.var(b),
    lambda np, a, b: np.einsum("i,j,j->i", a, b, a) / 4,
]
# Each takes the library and such a function of one vector, and gives another. The number is its order.
TRANSFORMS = [
    (1, lambda lib, f, v: lib.grad(lambda x: f(x) @ v)),
    (1, lambda lib, f, v: lambda x: lib.jvp(f, (x,), (x * v,))[1]),
    (1, lambda lib, f, v: lambda x: lib.vjp(f, x)[1](x + v)[0]),
    (1, lambda lib, f, v: lambda x: lib.jacrev(f)(x) @ v),
    (1, lambda lib, f, v: lambda x: v @ lib.jacfwd(f)(x)),
    (2, lambda lib, f, v: lambda x: lib.hessian(lambda x: f(x) @ v)(x) @ x),
    (0, lambda lib, f, v: lambda x: lib.vmap(f)(lib.np.stack([x, x * v])).mean(0)),
    (0, lambda lib, f, v: lambda x: lib.vmap(lambda s, x: f(x + s), (0, None), 1)(v[:2], x).sum(1)),
]
OURS = SimpleNamespace(
    **{name: getattr(mg, name) for name in ("grad", "jvp", "vjp", "hessian", "vmap")},
    np=np,
    jacrev=lambda f: mg.jacobian(f, mode="reverse"),
    jacfwd=lambda f: mg.jacobian(f, mode="forward"),
)


def program(lib, seed):
    rng = np.random.default_rng(seed)
    steps = [(STEPS[rng.integers(len(STEPS))], rng.integers(i + 1)) for i in range(3)]

    def f(x):
        values = [x]
        for step, other in steps:
            values.append(step(lib.np, values[-1], values[other]))
        return values[-1]

    order = 0
    for cost, transform in [TRANSFORMS[i] for i in rng.integers(len(TRANSFORMS), size=4)]:
        if order + cost <= 3:
            order, f = order + cost, transform(lib, f, rng.standard_normal(3))
    return f, rng.standard_normal(3)


@pytest.mark.parametrize("seed", range(16))
def test_a_random_stack_of_transforms_matches_jax(seed):
    jax = pytest.importorskip("jax")
    theirs = SimpleNamespace(**{name: getattr(jax, name) for name in vars(OURS) if name != "np"}, np=jax.numpy)
    (f, x), (g, _) = program(OURS, seed), program(theirs, seed)
    with jax.enable_x64():
        expected = np.asarray(jax.jit(g)(x))
    np.testing.assert_allclose(f(x), expected, rtol=1e-7, atol=1e-9, strict=True)


# Each keeps the shape (B, 4, 6).
LAYERS = [
    lambda nn: nn.Linear(6, 6),
    lambda nn: nn.Conv1d(4, 4, 3, padding=1, groups=2),
    lambda nn: nn.Sequential(nn.Conv1d(4, 3, 2, stride=2), nn.Tanh(), nn.ConvTranspose1d(3, 4, 2, stride=2)),
    lambda nn: nn.Sequential(nn.MaxPool1d(2), nn.Linear(3, 6)),
    lambda nn: nn.BatchNorm1d(4),
    lambda nn: nn.LayerNorm(6),
    lambda nn: nn.GroupNorm(2, 4),
    lambda nn: nn.RMSNorm(6, eps=1e-6),
    lambda nn: nn.GELU(),
    lambda nn: nn.SiLU(),
    lambda nn: nn.LeakyReLU(0.2),
    lambda nn: nn.Softmax(-1),
    lambda nn: nn.LSTM(6, 6),
    lambda nn: nn.GRU(6, 6),
    lambda nn: nn.TransformerEncoderLayer(6, 2, 5, 0.0, "gelu", causal=False),
]


@pytest.mark.parametrize("seed", range(24))
def test_a_gradient_penalty_matches_pytorch(seed, backend):
    torch = pytest.importorskip("torch")
    from bench.with_torch import NN

    rng = np.random.default_rng(seed)
    chosen = [LAYERS[0], LAYERS[seed % len(LAYERS)], *(LAYERS[i] for i in rng.integers(len(LAYERS), size=2))]
    ours, theirs = (library.Sequential(*[layer(library) for layer in chosen]) for library in (nn, NN))
    theirs.double().load_state_dict({path: torch.tensor(a) for path, a in ours.state_dict().items()}, strict=False)
    x, weights = rng.standard_normal((2, 3, 4, 6), np.float32)

    def penalty(model):
        slope = mg.grad(lambda x: (np.sin(model(x)) * weights).sum(), training=True)(mg.asarray(x))
        return ((np.linalg.norm(slope.reshape(3, -1), axis=1) - 1) ** 2).mean()

    given = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        [slope] = torch.autograd.grad((theirs(given).sin() * torch.tensor(weights)).sum(), given, create_graph=True)
    ((slope.reshape(3, -1).norm(dim=1) - 1) ** 2).mean().backward()
    grads, scale = mg.flatten(mg.grad(penalty)(ours)), max(p.grad.abs().max().item() for p in theirs.parameters())
    for path, parameter in theirs.named_parameters():
        np.testing.assert_allclose(mg.to_numpy(grads[path]), parameter.grad, atol=1e-3 * scale, err_msg=path)
