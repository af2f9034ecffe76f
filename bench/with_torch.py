"""PyTorch as a contestant: eager or compiled, with fused Adam, and channels-last for images."""

import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils._pytree import tree_leaves, tree_map

from .derivatives import DERIVATIVES
from .functions import FUNCTIONS, Library, arguments
from .hot_ops import ADAM, CROSS_ENTROPY, HOT_OPS, normal
from .workloads import WORKLOADS

_settings = SimpleNamespace(device="cpu", compiled=False, autocast=False, layout=torch.channels_last)


def _outputs_only(kind: Any) -> Any:
    class Recurrent(kind):
        def forward(self, x: Any) -> Any:
            return super().forward(x)[0]

    return partial(Recurrent, batch_first=True)


class LastStep(nn.Module):
    def forward(self, x: Any) -> Any:
        return x[:, -1]


class LearnedPositions(nn.Embedding):
    def forward(self, x: Any) -> Any:
        return x + self.weight[: x.shape[1]]


class SelfAttention(nn.MultiheadAttention):
    def forward(self, x: Any) -> Any:
        return super().forward(x, x, x, need_weights=False)[0]


class Block(nn.TransformerEncoderLayer):
    def __init__(self, *args: Any, causal: bool, **settings: Any) -> None:
        super().__init__(*args, batch_first=True, **settings)
        self.causal, self.mask = causal, torch.empty(0)

    def forward(self, x: Any) -> Any:
        if self.causal and len(self.mask) != x.shape[1]:
            self.mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1], x.device)
        # With the hint, PyTorch drops the mask and takes its causal flash kernel.
        return super().forward(x, self.mask if self.causal else None, is_causal=self.causal)


class Residual(nn.Sequential):
    def __init__(self, branch: nn.Sequential) -> None:
        super().__init__(*branch)

    def forward(self, x: Any) -> Any:
        return x + super().forward(x)


class Taped(nn.Module):
    call: Callable[[Any], Any]

    def forward(self, x: Any) -> Any:
        return self.call(x)


NN = SimpleNamespace(**vars(nn))
vars(NN).update(
    {kind: _outputs_only(getattr(nn, kind)) for kind in ("RNN", "LSTM", "GRU")},
    **{kind.__name__: kind for kind in (LastStep, LearnedPositions, Residual, Taped)},
    MultiheadAttention=partial(SelfAttention, batch_first=True),
    TransformerEncoderLayer=Block,
    functions=torch,
)


def configure(variant: str, threads: int) -> None:
    torch.set_num_threads(threads)
    _settings.compiled = variant == "compiled"
    _settings.autocast = variant == "autocast"
    if variant.startswith("cuda"):
        _settings.device = "cuda"
        if variant == "cuda":  # without TF32 either layout may be the faster, so each is a contestant
            _settings.layout = torch.contiguous_format
        if not torch.cuda.is_available():
            raise ImportError("this build of PyTorch sees no GPU")
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False  # as in CuPy
        torch.backends.cudnn.benchmark = True


def to_numpy(x: Any) -> Any:
    return x.detach().cpu().numpy()


def _tensor(x: Any) -> Any:
    tensor = torch.from_numpy(x).to(_settings.device)
    return tensor.to(memory_format=_settings.layout) if x.ndim == 4 else tensor


def _model(build: Callable[[Any], Any], weights: dict[str, Any]) -> Any:
    model = build(NN)
    model.load_state_dict({path: torch.from_numpy(value) for path, value in weights.items()})
    return model.to(_settings.device, memory_format=_settings.layout)


def training_step(name: str, weights: dict[str, Any]) -> Callable[[], float]:
    model = _model(WORKLOADS[name].build, weights)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)
    inputs, label_sets = WORKLOADS[name].batch()
    x, labels = _tensor(inputs), itertools.cycle([_tensor(each.ravel()) for each in label_sets])

    def loss_of(x: Any, target: Any) -> Any:
        return cross_entropy(model(x).flatten(0, -2), target)

    forward = torch.compile(loss_of) if _settings.compiled else _autocast(loss_of)

    def step() -> float:
        optimizer.zero_grad()
        loss = forward(x, next(labels))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def _autocast(function: Any) -> Any:
    return torch.autocast("cpu", torch.bfloat16)(function) if _settings.autocast else function


def language_model(folder: Path) -> Callable[[list[int], int], list[int]]:
    from .torch_language_models import LanguageModel  # it needs safetensors

    return LanguageModel(folder).generate


def product(a: Any, b: Any) -> Callable[[], Any]:
    return partial(_autocast(nn.functional.linear), _tensor(a), _tensor(b))


def hot_op(name: str, weights: dict[str, Any]) -> Callable[[], Any]:
    op = HOT_OPS[name]
    layer, x = _model(op.build, weights), _tensor(normal(op.shape, 0))
    if op is ADAM:
        layer.weight.grad, optimizer = x, torch.optim.Adam(layer.parameters(), lr=1e-3, fused=True)
        return _finished(lambda: optimizer.step() or layer.weight)
    x.requires_grad_()
    if op is CROSS_ENTROPY:
        labels = torch.arange(len(x), device=x.device) % x.shape[1]
        return _finished(lambda: torch.autograd.grad(cross_entropy(x, labels), x)[0])
    if name.endswith("forward"):
        return _finished(lambda: layer(x))
    y = layer(x)
    dy, inputs = _tensor(normal(y.shape, 1)), [x, *layer.parameters()]
    return _finished(lambda: torch.autograd.grad(y, inputs, dy, retain_graph=True)[0])


def derivative(name: str, weights: dict[str, Any]) -> Callable[[], Any]:
    """Plain autograd where that will do, since it is faster than `torch.func`."""

    def grad(f: Any, x: Any, create_graph: bool = False) -> Any:
        x = x.detach().requires_grad_()
        return torch.autograd.grad(f(x), x, create_graph=create_graph)[0]

    def gradients(loss: Any, model: Any) -> dict[str, Any]:
        named = dict(model.named_parameters())
        return dict(zip(named, torch.autograd.grad(loss(model), list(named.values())), strict=True))

    def per_sample(loss: Any, model: Any) -> Any:
        def of_weights(weights: Any, *sample: Any) -> Any:
            return loss(partial(torch.func.functional_call, model, weights), *sample)

        weights = {path: weight.detach() for path, weight in model.named_parameters()}
        return partial(torch.func.vmap(torch.func.grad(of_weights), (None, 0, 0)), weights)

    lib = SimpleNamespace(
        functions=torch,
        array=_tensor,
        grad=grad,
        inner_grad=partial(grad, create_graph=True),
        gradients=gradients,
        per_sample=per_sample,
        tall_jacobian=torch.func.jacfwd,
        cross_entropy=cross_entropy,
        scatter_add=lambda x, rows, values: x.index_add(0, rows, values),
    )
    return _finished(DERIVATIVES[name].prepare(lib, _model(DERIVATIVES[name].build, weights)))


def _finished(work: Callable[[], Any]) -> Callable[[], Any]:
    def run() -> Any:
        result = work()
        torch.cuda.synchronize()
        return result

    return run if _settings.device == "cuda" else work


def function(name: str) -> Callable[[], list[Any]]:
    transformed = FUNCTIONS[name](Library(torch, torch.func.grad, torch.func.vmap))
    args = tree_map(_tensor, arguments(name))
    return lambda: tree_leaves(transformed(*args))
