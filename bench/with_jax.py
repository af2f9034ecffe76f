"""JAX as a contestant: the whole step, optax's Adam included, under one `jit` with donated state."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from .functions import FUNCTIONS, Library, arguments
from .workloads import STEPS

Weights = dict[str, Any]
to_numpy = np.asarray


def configure(variant: str, threads: int) -> None:
    """XLA takes the cores that the process may use, which are the same for all contestants."""
    jax.config.update("jax_platforms", "cpu")


def _linear(w: Weights, path: str, x: Any) -> Any:
    return x @ w[f"{path}weight"] + w[f"{path}bias"]


def _normalized(w: Weights, path: str, x: Any, mean: Any, variance: Any) -> Any:
    return (x - mean) * jax.lax.rsqrt(variance + 1e-5) * w[f"{path}weight"] + w[f"{path}bias"]


def _layer_norm(w: Weights, path: str, x: Any) -> Any:
    return _normalized(w, path, x, x.mean(-1, keepdims=True), x.var(-1, keepdims=True))


def tiny(w: Weights, x: Any, statistics: Weights) -> Any:
    return _linear(w, "2.", jax.nn.sigmoid(_linear(w, "0.", x)))


def mlp(w: Weights, x: Any, statistics: Weights) -> Any:
    return _linear(w, "4.", jax.nn.relu(_linear(w, "2.", jax.nn.relu(_linear(w, "0.", x)))))


def cnn(w: Weights, x: Any, statistics: Weights) -> Any:
    x = x.transpose(0, 2, 3, 1)
    for conv, norm in ("0.", "1."), ("4.", "5."):
        x = jax.lax.conv_general_dilated(x, w[f"{conv}weight"], (1, 1), "SAME", None, None, ("NHWC", "WHIO", "NHWC"))
        x = x + w[f"{conv}bias"]
        mean, variance = statistics[f"{norm}running_mean"], statistics[f"{norm}running_var"] = (
            x.mean((0, 1, 2)),
            x.var((0, 1, 2)),
        )
        x = jax.nn.relu(_normalized(w, norm, x, mean, variance))
        x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return _linear(w, "11.", jax.nn.relu(_linear(w, "9.", x.transpose(0, 3, 1, 2).reshape(len(x), -1))))


def lstm(w: Weights, x: Any, statistics: Weights) -> Any:
    def advance(state: tuple[Any, Any], from_x: Any) -> tuple[tuple[Any, Any], None]:
        i, f, g, o = jnp.split(from_x + state[0] @ w["0.weight_hh_l0"], 4, -1)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

    start = jnp.zeros((len(x), len(w["0.weight_hh_l0"])))
    from_x = x.swapaxes(0, 1) @ w["0.weight_ih_l0"] + w["0.bias_ih_l0"] + w["0.bias_hh_l0"]
    return _linear(w, "2.", jax.lax.scan(advance, (start, start), from_x)[0][0])


def gpt(w: Weights, ids: Any, statistics: Weights) -> Any:
    x = w["0.weight"][ids] + w["1.weight"]
    for block in "2.", "3.", "4.", "5.":
        projected = _linear(w, f"{block}self_attn.in_proj_", _layer_norm(w, f"{block}norm1.", x))
        q, k, v = (part.reshape(*ids.shape, 4, -1) for part in jnp.split(projected, 3, -1))
        mixed = jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape)
        x = x + _linear(w, f"{block}self_attn.out_proj.", mixed)
        hidden = _linear(w, f"{block}linear1.", _layer_norm(w, f"{block}norm2.", x))
        x = x + _linear(w, f"{block}linear2.", jax.nn.gelu(hidden, approximate=False))
    return _linear(w, "7.", _layer_norm(w, "6.", x))


MODELS = {model.__name__: model for model in (tiny, mlp, cnn, lstm, gpt)}


def training_step(name: str, weights: Weights) -> Callable[[], float]:
    # Weights take JAX's own layout, with the outputs last; the two tables of gpt have it already.
    tables = ("0.weight", "1.weight") if name == "gpt" else ()
    arrays = {path: jnp.array(value if path in tables else value.T) for path, value in weights.items()}
    running = {path: arrays.pop(path) for path in weights if "running_" in path}
    optimizer = optax.adam(1e-3)
    inputs, label_sets = STEPS[name].batch()
    x, labels = jnp.array(inputs), itertools.cycle([jnp.array(each) for each in label_sets])

    def loss_of(w: Weights, x: Any, target: Any) -> tuple[Any, Weights]:
        statistics: Weights = {}
        logits = MODELS[name](w, x, statistics)
        return optax.softmax_cross_entropy_with_integer_labels(logits, target).mean(), statistics

    @partial(jax.jit, donate_argnums=0)
    def advance(state: tuple[Weights, Any, Weights], x: Any, target: Any) -> tuple[Any, Any]:
        w, moments, running = state
        (loss, statistics), grads = jax.value_and_grad(loss_of, has_aux=True)(w, x, target)
        updates, moments = optimizer.update(grads, moments)
        running = {path: 0.9 * old + 0.1 * statistics[path] for path, old in running.items()}
        return (optax.apply_updates(w, updates), moments, running), loss

    state = arrays, optimizer.init(arrays), running

    def step() -> float:
        nonlocal state
        state, loss = advance(state, x, next(labels))
        return float(loss)

    return step


def function(name: str) -> Callable[[], list[Any]]:
    given = arguments(name)
    jax.config.update("jax_enable_x64", any(x.dtype == np.float64 for x in jax.tree.leaves(given)))
    compiled, args = jax.jit(FUNCTIONS[name](Library(jnp, jax.grad, jax.vmap))), jax.tree.map(jnp.array, given)
    return lambda: [y.block_until_ready() for y in jax.tree.leaves(compiled(*args))]
