import math

import numpy as np
import pytest

from minigrad import nn, optim
from minigrad.optim.lbfgs.line_search import Point, strong_wolfe
from tests.optim.models import TARGET, Weights, X, loss_and_grads, mlp, value

torch = pytest.importorskip("torch")
_strong_wolfe = pytest.importorskip("torch.optim.lbfgs")._strong_wolfe
pytestmark = pytest.mark.peers

SHAPES = {"wide": (3, 5), "tall": (6, 2), "vector": (4,), "scalar": (), "kernel": (2, 3, 2)}
OPTIONS = {
    "SGD": [
        {},
        {"lr": 0.05, "weight_decay": 0.1},
        {"lr": 0.05, "momentum": 0.9},
        {"lr": 0.05, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1},
        {"lr": 0.05, "momentum": 0.9, "nesterov": True, "weight_decay": 0.1},
        {"dampening": 0.5, "maximize": True, "weight_decay": 0.1},
    ],
    "Adam": [
        {},
        {"lr": 0.02, "betas": (0.5, 0.9), "eps": 1e-3, "weight_decay": 0.1},
        {"lr": 0.02, "betas": (0.8, 0.9), "amsgrad": True, "weight_decay": 0.1},
        {"lr": 0.02, "weight_decay": 0.1, "decoupled_weight_decay": True},
        {"betas": (0.0, 0.0), "maximize": True, "weight_decay": 0.1},
    ],
    "AdamW": [{}, {"lr": 0.02, "betas": (0.5, 0.9), "eps": 1e-3, "weight_decay": 0.3}, {"lr": 0.02, "amsgrad": True}],
    "Adagrad": [{}, {"lr": 0.1, "lr_decay": 0.05, "weight_decay": 0.1, "initial_accumulator_value": 0.3, "eps": 1e-3}],
    "RMSprop": [
        {},
        {"alpha": 0.9, "eps": 1e-3, "weight_decay": 0.1},
        {"momentum": 0.8},
        {"centered": True},
        {"lr": 0.003, "centered": True, "momentum": 0.8, "weight_decay": 0.1},
    ],
}
CASES = [(name, options) for name, all_options in OPTIONS.items() for options in all_options]


def side_by_side(ours, make_theirs, shapes, dtype=np.float64, clip=None):
    """The start and both ends of 100 steps on a noisy bowl. One parameter has a gradient at every other step only."""
    rng = np.random.default_rng(0)
    start = {name: np.asarray(rng.standard_normal(shape), dtype) for name, shape in shapes.items()}
    model, tensors = Weights(**start), {name: torch.tensor(array) for name, array in start.items()}
    theirs = make_theirs(list(tensors.values()))
    for step in range(100):
        grads = {}
        for name, tensor in tensors.items():
            tensor.grad = None
            if name != "tall" or step % 2:
                noise = np.asarray(rng.standard_normal(tensor.shape), dtype)
                grads[name] = value(getattr(model, name)) + noise
                tensor.grad = tensor + torch.tensor(noise)
        if clip:
            clip([tensor for tensor in tensors.values() if tensor.grad is not None])
        ours.step(model, grads)
        theirs.step()
    return [(start[name], value(getattr(model, name)), tensor.numpy()) for name, tensor in tensors.items()]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 1e-4)])
@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
def test_a_rule_follows_torch_for_100_steps(backend, name, options, dtype, tolerance):
    ends = side_by_side(
        getattr(optim, name)(**options), lambda p: getattr(torch.optim, name)(p, **options), SHAPES, dtype
    )
    for _, ours, theirs in ends:
        assert ours.dtype == dtype
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("options", "clip"),
    [
        ({"clip_value": 0.5}, lambda tensors: torch.nn.utils.clip_grad_value_(tensors, 0.5)),
        ({"clip_norm": 2.0}, lambda tensors: [torch.nn.utils.clip_grad_norm_(tensor, 2.0) for tensor in tensors]),
        ({"clip_global_norm": 6.5}, lambda tensors: torch.nn.utils.clip_grad_norm_(tensors, 6.5)),
    ],
)
def test_clipping_follows_torch(options, clip):
    settings = {"lr": 0.05, "momentum": 0.5, "weight_decay": 0.1}
    ends = side_by_side(optim.SGD(**settings, **options), lambda p: torch.optim.SGD(p, **settings), SHAPES, clip=clip)
    for _, ours, theirs in ends:
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-9)


MUON_OPTIONS = [
    {},
    {"lr": 0.01, "nesterov": False, "momentum": 0.8, "weight_decay": 0.0},
    {"lr": 0.01, "adjust_lr_fn": "match_rms_adamw", "ns_steps": 3},
    {"lr": 0.01, "adjust_lr_fn": "original", "ns_coefficients": (1.875, -1.25, 0.375), "eps": 1e-3},
]


@pytest.mark.parametrize("options", MUON_OPTIONS, ids=str)
@pytest.mark.parametrize("bfloat16", [True, False])
def test_muon_follows_torch(options, bfloat16, monkeypatch):
    if not bfloat16:  # with PyTorch's rounding taken out, nothing else differs
        monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    shapes = {"wide": (8, 16), "tall": (24, 6)}
    for start, ours, theirs in side_by_side(optim.Muon(**options), lambda p: torch.optim.Muon(p, **options), shapes):
        assert np.linalg.norm(ours - theirs) < (0.02 * np.linalg.norm(theirs - start) if bfloat16 else 1e-9)


def test_muon_hands_what_is_no_matrix_to_adamw():
    shapes = {name: shape for name, shape in SHAPES.items() if len(shape) != 2}
    for _, ours, theirs in side_by_side(
        optim.Muon(0.02), lambda p: torch.optim.AdamW(p, 0.02, weight_decay=0.1), shapes
    ):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-9)


def rosenbrock(w):
    return (100 * (w[1:] - w[:-1] ** 2) ** 2 + (1 - w[:-1]) ** 2).sum()


def bowl(w):
    return (torch.arange(1, len(w) + 1) * w**2).sum() + torch.logsumexp(5 * w, 0) + (w[1:] * w[:-1]).sum()


@pytest.mark.parametrize("function", [rosenbrock, bowl])
@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.02, "max_iter": 1},
        {"lr": 0.01, "max_iter": 3, "history_size": 4},
        {"line_search_fn": "strong_wolfe"},
        {"line_search_fn": "strong_wolfe", "max_iter": 1, "max_eval": 25, "history_size": 3},
        # With a rate of 1e-3, a start that differs in its last bit moves PyTorch's own path by 1e-4.
        {"line_search_fn": "strong_wolfe", "lr": 1e-2, "max_iter": 2, "max_eval": 9},
        {"line_search_fn": "strong_wolfe", "lr": 30.0, "max_iter": 2, "max_eval": 5},
        {"line_search_fn": "strong_wolfe", "max_iter": 4, "tolerance_grad": 1e-2, "tolerance_change": 1e-4},
    ],
    ids=str,
)
def test_lbfgs_follows_torch_for_100_steps(function, options):
    start = np.array([0.6, 0.2, 0.9, 0.5])
    model, tensor = Weights(a=start[:3], b=start[3]), torch.tensor(start, requires_grad=True)
    ours, theirs = optim.LBFGS(**options), torch.optim.LBFGS([tensor], **options)

    def evaluate(w):
        w.grad = None
        loss = function(w)
        loss.backward()
        return loss.detach()

    def closure():
        w = torch.tensor(np.append(value(model.a), value(model.b)), requires_grad=True)
        return evaluate(w), {"a": w.grad[:3].numpy(), "b": w.grad[3].numpy()}

    for _ in range(100):
        assert ours.step(model, closure) == pytest.approx(float(theirs.step(lambda: evaluate(tensor))), abs=1e-9)
        np.testing.assert_allclose(np.append(value(model.a), value(model.b)), tensor.detach(), rtol=0, atol=1e-9)


def test_the_line_search_tries_the_lengths_that_torch_tries(rng):
    """On rippled losses, where whole runs of L-BFGS part ways over a rounding error."""
    one = torch.ones(1, dtype=torch.float64)
    for height, frequency, bottom, first, budget in rng.uniform([0, 1, 0.1, -3, 0], [2, 9, 5, 2, 12], (300, 5)):
        ours, theirs = [], []

        def probe(t, tried=ours, a=height, k=frequency, b=bottom):
            tried.append(t)
            return Point(t, (t - b) ** 2 - a * math.sin(k * t), 2 * (t - b) - a * k * math.cos(k * t), None)

        def probe_of_torch(x, t, d, tried=theirs):
            point = probe(float(t), tried)
            return point.loss, point.slope * one

        start, first = probe(0.0, []), float(10**first)
        found = strong_wolfe(probe, start, first, 1.0, int(budget))
        gradient = start.slope * one
        expected = _strong_wolfe(
            probe_of_torch, None, first, one, start.loss, gradient, gradient[0], max_ls=int(budget)
        )
        assert [*ours, found.t] == pytest.approx([*theirs, float(expected[2])], rel=1e-9)


def test_a_multiplier_is_a_parameter_group_of_torch():
    model = mlp().astype(np.float64)
    twin = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Tanh(), torch.nn.Linear(5, 2)).double()
    twin.load_state_dict({path: torch.tensor(array) for path, array in model.state_dict().items()})
    model[0] = nn.LR(model[0], 0.1)
    ours = optim.AdamW(0.02, weight_decay=0.2)
    groups = [{"params": twin[0].parameters(), "lr": 0.002}, {"params": twin[2].parameters()}]
    theirs = torch.optim.AdamW(groups, 0.02, weight_decay=0.2)
    for _ in range(100):
        ours.step(model, loss_and_grads(model)[1])
        theirs.zero_grad()
        torch.nn.functional.mse_loss(twin(torch.tensor(X)), torch.tensor(TARGET)).backward()
        theirs.step()
    for path, array in model.state_dict().items():
        np.testing.assert_allclose(array, twin.state_dict()[path], rtol=0, atol=1e-9)
