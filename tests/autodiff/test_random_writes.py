"""Random NumPy programs with aliases, views and writes in place, on arrays and on Tensors."""

import random

import numpy as np
import pytest

import minigrad as mg
from minigrad.errors import UnsupportedError

NEW = """{a}; {a}.T; {a}[::-1]; {a}[1:]; {a}[..., :2]; {a}[0]; {a}[None]; {a}.reshape(-1); {a}.ravel(); {a}.flatten()
{a}.copy(); np.copy({a}); {a}.astype({a}.dtype); {a}.astype({a}.dtype, copy=False); {a}[[0, -1]]; np.flip({a})
np.squeeze({a}); np.array_split({a}, 2)[0]; list({a})[-1]; np.tanh({a}); {a} * {b}.mean(); np.zeros_like({a})
np.tile({a}, 1); np.roll({a}, 0); np.pad({a}, 0); {a}.sum(0); np.swapaxes({a}, 0, -1); np.einsum('ij->ji', {a}); +{a}
np.broadcast_to({a}, (2, *{a}.shape)); np.diagonal({a}); {a}.reshape(-1, order='F'); {a}[0, ...]; np.atleast_2d({a})"""
WRITES = """{a} += 1; {a} *= np.sin({b}.sum()); {a} -= np.tanh({b}); {a} /= 2 + np.cos({a}); {a} *= np.cos({a})
{a}[0] = {b}.mean(); {a}[-1] += np.sin({b}).sum(); {a}[1:] = {a}[:-1]; {a}[::-1] = {a}; {a}[...] = {b}; {a}.fill(0.5)
{a}[{a} > 0.3] = 0.1; {a}[{a} < 0.2] *= 2; {a}[[0, 0]] += 1; np.sin({a}, out={a}); np.add({a}, 1, out={b})
np.add.at({a}, [0, 0], {b}.mean()); np.copyto({a}, {b})
np.clip({a}, -0.7, 0.7, out={a}); {a}[..., 0] -= {a}[..., -1]"""
NEW, WRITES = (text.replace("\n", "; ").split("; ") for text in (NEW, WRITES))


def run(lines, x):
    names = {"np": np, "v0": x * 1, "v1": np.sin(x)}
    exec("\n".join(lines), names)
    arrays = [item for name, item in names.items() if name[0] == "v"]
    return sum((np.sin(a + i) * np.arange(1.0, a.size + 1).reshape(a.shape)).sum() for i, a in enumerate(arrays))


def program(draw, x):
    """Twelve lines that NumPy accepts."""
    lines, count = [], 2
    while len(lines) < 12:
        is_new = draw.random() < 0.5
        a, b = (f"v{draw.randrange(count)}" for _ in range(2))
        line = draw.choice(NEW if is_new else WRITES).format(a=a, b=b)
        line = f"v{count} = {line}" if is_new else line
        try:
            with np.errstate(all="raise"):
                if not np.isfinite(run([*lines, line, f"assert v{count - 1 + is_new}.size"], x)):
                    continue
        except (ValueError, TypeError, IndexError, AssertionError, FloatingPointError):
            continue
        if not (line.endswith("fill(0.5)") and np.isscalar(_last(lines, line.partition(".")[0], x))):
            lines, count = [*lines, line], count + is_new
    return lines


def _last(lines, name, x):
    names = {"np": np, "v0": x * 1, "v1": np.sin(x)}
    exec("\n".join(lines), names)
    return names[name]


@pytest.mark.parametrize("seed", range(4))
def test_values_and_two_derivatives_are_numpys(seed):
    draw, rng, refused = random.Random(seed), np.random.default_rng(seed), 0
    for _ in range(40):
        x, v = rng.normal(size=(2, 3, 3))
        lines = program(draw, x)

        def f(x, lines=lines):
            return run(lines, x)

        with mg.use_backend("numpy"):
            try:
                y, dx = mg.value_and_grad(f)(x)
            except UnsupportedError:
                refused += 1
                continue
            second = mg.grad(lambda x, f=f, v=v: (mg.grad(f)(x) * v).sum())(x)
            moved = (mg.grad(f)(x + 1e-6 * v) - mg.grad(f)(x - 1e-6 * v)) / 2e-6
        assert y == pytest.approx(f(x), rel=1e-9), lines
        assert (dx * v).sum() == pytest.approx((f(x + 1e-6 * v) - f(x - 1e-6 * v)) / 2e-6, rel=1e-4, abs=1e-4), lines
        np.testing.assert_allclose(second, moved, rtol=1e-3, atol=1e-3, err_msg=str(lines))
    assert refused <= 2
