"""minigrad as a contestant."""

import itertools
import json
import runpy
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import losses, nn, optim
from minigrad.autodiff import functional
from minigrad.backend.cuda import synchronize
from minigrad.core.trees import leaves, map_leaves
from minigrad.ops.linear import linear

from .derivatives import DERIVATIVES
from .functions import FUNCTIONS, Library, arguments
from .hot_ops import ADAM, CROSS_ENTROPY, HOT_OPS, normal
from .workloads import WORKLOADS

NN = SimpleNamespace(**{name: getattr(nn, name) for name in nn.__all__}, functions=np)
to_numpy = mg.to_numpy


def configure(variant: str, threads: int) -> None:
    backend, _, precision = variant.partition("-")
    mg.set_backend(backend)
    if precision:
        mg.set_matmul_precision(precision)
    mg.set_num_threads(threads)


def starting_weights(name: str) -> dict[str, Any]:
    """What every contestant starts from."""
    if name in FUNCTIONS:
        return {}
    mg.seed(0)
    with mg.use_backend("numpy"):
        return (WORKLOADS.get(name) or DERIVATIVES.get(name) or HOT_OPS[name]).build(NN).state_dict()


def training_step(name: str, weights: dict[str, Any]) -> Callable[[], float]:
    model = WORKLOADS[name].build(NN)
    model.load_state_dict(weights)
    learner = mg.Learner(model, losses.CrossEntropy(), optim.Adam(lr=1e-3), compile=True)
    x, label_sets = map(mg.asarray, WORKLOADS[name].batch())
    labels = itertools.cycle(list(label_sets))
    return lambda: float(learner.step(x, next(labels)))


def function(name: str) -> Callable[[], list[Any]]:
    compiled, args = mg.compile(FUNCTIONS[name](Library(np, mg.grad, mg.vmap))), map_leaves(mg.asarray, arguments(name))
    work = lambda: leaves(compiled(*args))  # noqa: E731
    return _finished(work) if mg.get_backend() == "cuda" else work


def language_model(folder: Path) -> Callable[[list[int], int], list[int]]:
    """A function that writes the likeliest tokens after a prompt, with a model of `examples/`."""
    family = json.loads((folder / "config.json").read_bytes())["model_type"]
    model = runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{family}.py"))["load"](folder)

    def generate(prompt: list[int], length: int) -> list[int]:
        cache, unread, written = nn.KVCache(check=False), prompt, []
        for _ in range(length):
            hidden, cache = cache.extend(model.model, np.array([unread]))
            unread = [int(model.lm_head(hidden[0, -1]).argmax())]
            written += unread
        return written

    return generate


def product(a: Any, b: Any) -> Callable[[], Any]:
    return lambda: linear(a, b, None)


def hot_op(name: str, weights: dict[str, Any]) -> Callable[[], Any]:
    op = HOT_OPS[name]
    layer, x = op.build(NN), _on_device(normal(op.shape, 0))
    layer.load_state_dict(weights)
    if op is CROSS_ENTROPY:
        loss, labels = losses.CrossEntropy(), mg.asarray(np.arange(len(x)) % x.shape[1])
        return _finished(lambda: loss(x, labels)[1])
    if op is ADAM:
        optimizer = optim.Adam(lr=1e-3)

        def step() -> Any:
            optimizer.step(layer, {"weight": x})
            return layer.weight.data

        return _finished(step)
    if name.endswith("forward"):
        return _finished(lambda: layer.traced_forward(x)[0])
    y, trace = layer.traced_forward(x)
    dy = _on_device(normal(y.shape, 1))
    return _finished(lambda: layer.backprop(trace, dy)[0])


def derivative(name: str, weights: dict[str, Any]) -> Callable[[], Any]:
    def per_sample(loss: Any, model: Any) -> Any:
        each = mg.vmap(mg.grad(loss), (None, 0, 0))
        return lambda *batch: mg.flatten(each(model, *batch))

    lib = SimpleNamespace(
        functions=np,
        array=_on_device,
        grad=lambda f, x: mg.grad(f)(x),
        inner_grad=lambda f, x: mg.grad(f)(x),
        gradients=lambda loss, model: mg.flatten(mg.grad(loss)(model)),
        per_sample=per_sample,
        tall_jacobian=mg.jacobian,
        cross_entropy=losses.CrossEntropy().forward,
        scatter_add=lambda x, rows, values: functional.put(x, rows, values, "add"),
    )
    model = DERIVATIVES[name].build(NN)
    model.load_state_dict(weights)
    return _finished(DERIVATIVES[name].prepare(lib, model))


def _on_device(x: Any) -> Any:
    """On the cpu backend images lie channels-last, as they do between the layers of a network."""
    last = x.ndim == 4 and mg.get_backend() == "cpu"
    return x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2) if last else mg.asarray(x)


def _finished(work: Callable[[], Any]) -> Callable[[], Any]:
    def run() -> Any:
        result = work()
        synchronize()
        return result

    return run
