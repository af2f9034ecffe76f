"""Wrapping and freezing by path, and what each wrapper promises beyond the contract."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from minigrad.errors import ConfigError, InputTypeError, ShapeError, UnsupportedError
from minigrad.ops.linear import linear_backward
from tests.nn.arrays import assert_same, scramble
from tests.nn.wrapper_cases import Pair

X = np.random.default_rng(0).standard_normal((2, 3, 4)).astype(np.float32)


class Own(nn.Taped):
    """A user's layer that computes what the one inside does, but has none of its attributes."""

    def __init__(self, inner):
        self.inner = inner

    def call(self, x):
        return self.inner(x)


def encoder():
    return nn.TransformerEncoderLayer(4, 2, 6, dropout=0.0)


def train(model, optimizer, steps=2):
    for _ in range(steps):
        y, trace = model.traced_forward(X)
        optimizer.step(model, model.backprop_params(trace, np.cos(y)))


def weight_of(layer):
    return next((name for name in ("weight", "in_proj_weight") if name in layer.parameters()), None)


BLOCKS = {
    "encoder": (encoder, X),
    "decoder": (lambda: nn.TransformerDecoderLayer(4, 2, 6, dropout=0.0), (X, X[:, :2])),
    "attention": (lambda: nn.MultiheadAttention(4, 2), X),
    "gated": (lambda: nn.Gated(4, 3), X),
    "swiglu": (lambda: nn.SwiGLU(4, 3), X),
    "parallel": (lambda: nn.Parallel(nn.Linear(4, 4), nn.Tanh()), X),
    "residual": (lambda: nn.Residual(nn.Sequential(nn.Linear(4, 3), nn.Tanh()), nn.Linear(4, 3)), X),
}
WRAPPERS = {
    "LR": lambda layer: nn.LR(layer, 0.5),
    "Frozen": nn.Frozen,
    "Recompute": nn.Recompute,
    "Hook": nn.Hook,
    "own": Own,
    "LoRA": lambda layer: isinstance(layer, nn.Linear | nn.MultiheadAttention) and nn.LoRA(layer, 2),
    "WeightNorm": lambda layer: weight_of(layer) and nn.WeightNorm(layer, weight_of(layer)),
    "SpectralNorm": lambda layer: weight_of(layer) and nn.SpectralNorm(layer, weight_of(layer)),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize(("build", "x"), BLOCKS.values(), ids=BLOCKS)
def test_every_child_of_every_block_may_be_wrapped(backend, build, x, wrapper):
    for path in list(build().modules())[1:]:
        block = build()
        before = block(x)
        if new := WRAPPERS[wrapper](block.modules()[path]):
            assert nn.wrap(block, path, lambda _, new=new: new) == [path]
            if wrapper != "SpectralNorm":
                assert_same(block(x), before, 1e-5)
            assert mg.gradcheck(block, x, samples=0)


def test_modules_gives_the_outermost_wrapper_and_a_shared_layer_once():
    shared = nn.Linear(4, 4)
    model = nn.Sequential(nn.LR(shared, 0.5), nn.Sequential(nn.ReLU(), shared))
    assert list(model.modules().items()) == [("", model), ("0", model[0]), ("1", model[1]), ("1.0", model[1][0])]


def test_wrap_reaches_into_containers_and_stops_at_the_outermost_match():
    model, shared = nn.Module(), encoder()
    model.blocks, model.heads = (shared, shared), {1: [nn.Linear(4, 2)]}
    assert nn.wrap(model, ["blocks.*", "heads"], nn.Hook) == ["blocks.0", "blocks.1", "heads.1.0"]
    assert model.blocks[0] is model.blocks[1] and model.blocks[0].module is shared
    assert type(model.heads[1][0]) is nn.Hook and type(shared.linear1) is nn.Linear


def test_a_failed_wrap_changes_nothing():
    model = encoder()
    before = model.modules()
    with pytest.raises(ConfigError, match=r"LoRA adapts a Linear(.|\n)*'activation'"):
        nn.wrap(model, ["linear*", "activation"], nn.LoRA)
    assert model.modules() == before and not any(each.frozen for each in model.parameters().values())


def adapted():
    mg.seed(0)
    model = nn.Sequential(encoder(), nn.LR(nn.Linear(4, 2), 0.5))
    nn.freeze(model)
    nn.wrap(model, nn.MultiheadAttention, lambda layer: nn.LoRA(layer, 2, alpha=5, projections="qv"))
    nn.wrap(model, nn.Linear, lambda layer: nn.LoRA(layer, 2, alpha=3))
    return model


def test_lora_learns_alone_and_never_computes_a_base_gradient(monkeypatch):
    shapes, reference = [], linear_backward.reference
    monkeypatch.setattr(linear_backward, "reference", lambda *args: shapes.append(args[2].shape) or reference(*args))
    with mg.use_backend("numpy"):
        model = adapted()
        nn.wrap(model, "1", lambda _: nn.Identity())
        before = model.state_dict()
        train(model, optim.AdamW(0.1))
    assert shapes and all(2 in shape for shape in shapes)  # only a factor has the rank for a side
    changed = {path for path, array in model.state_dict().items() if not np.array_equal(array, before[path])}
    assert changed == {path for path in before if "lora_" in path}


def test_lora_is_saved_alone_resumes_and_merges(backend, tmp_path):
    model, optimizer, fresh, resumed = adapted(), optim.Adam(0.1), adapted(), optim.Adam(0.1)
    train(model, optimizer)
    mg.save(tmp_path / "lora.h5", model, optimizer, rename=lambda path: path if "lora_" in path else None)
    assert not any("lora_" in path for path in mg.load(tmp_path / "lora.h5", fresh, resumed, strict=False).missing)
    train(model, optimizer)
    train(fresh, resumed)
    assert_same(fresh.state_dict(), model.state_dict())

    nn.wrap(model, nn.LoRA, nn.LoRA.merge)
    assert repr(model) == repr(nn.Sequential(encoder(), nn.LR(nn.Linear(4, 2), 0.5)))
    assert_same(model(X), fresh(X), 1e-5)


def test_a_bias_may_learn_under_lora(rng):
    layer = scramble(nn.LoRA(nn.MultiheadAttention(4, 2), 2), rng)
    assert nn.unfreeze(layer, "*bias") == ["in_proj_bias", "out_proj.bias"]
    assert mg.gradcheck(layer, X, samples=2)


def test_lora_on_attention_works_behind_a_cache(rng):
    layer = scramble(nn.LoRA(nn.MultiheadAttention(4, 2, causal=True, rotary=True), 2), rng)
    cache = nn.KVCache().extend(layer, X[:, :2])[1]
    assert_same(cache.extend(layer, X[:, 2:])[0], layer(X)[:, 2:], 1e-5)


class Clamped(nn.Linear):
    def update(self, applyer, grads):
        for name, grad in grads.items():
            applyer.apply(getattr(self, name), grad)


@pytest.mark.parametrize("kind", [nn.Linear, Clamped])
def test_one_parameter_is_frozen_and_thawed_between_steps(backend, kind):
    model, optimizer = kind(4, 2), optim.AdamW(0.1)
    for frozen in (False, True, False):
        model.weight.frozen, before = frozen, model.state_dict()
        train(model, optimizer, 1)
        assert [np.array_equal(array, before[path]) for path, array in model.state_dict().items()] == [frozen, False]
        assert mg.summary(model).trainable == (2 if frozen else 10)
        assert list(optim.zero_grads(model)) == ["weight", "bias"][frozen:]
        assert mg.gradcheck(model, X)


@pytest.mark.parametrize("kind", [nn.WeightNorm, nn.SpectralNorm])
def test_a_reparametrized_layer_merges_and_outlives_a_weight_of_zeros(backend, rng, kind):
    layer = scramble(kind(nn.Linear(4, 2)), rng)
    assert_same(layer.merge()(X), layer(X), 1e-6)
    before = layer.state_dict()
    layer.weight.data[...] = 0
    assert np.isfinite(mg.to_numpy(layer.traced_forward(X)[0])).all()
    assert_same({**layer.state_dict(), "weight": before["weight"]}, before)


def test_a_hook_sees_both_passes_and_may_change_dx():
    seen, layer = [], nn.Linear(4, 2)
    hook = nn.Hook(layer, lambda *args: seen.append(args), lambda module, dx, dy: -dx)
    y, trace = hook.traced_forward(X)
    assert seen[0][0] is layer and seen[0][1] is X and seen[0][2] is y
    assert_same(hook.backprop(trace, y)[0], -layer.backprop(trace, y)[0])
    assert_same(nn.Hook(layer, lambda module, x, y: 2 * y)(X), 2 * y)


def backward(model):
    y, trace = model.traced_forward(X)
    return model.backprop(trace, y)


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: nn.wrap(encoder(), "*.liner1", nn.Hook), ConfigError, "'\\*.liner1' matches no layer"),
        (lambda: nn.wrap(encoder(), nn.Conv2d, nn.Hook), ConfigError, "no Conv2d"),
        (lambda: nn.wrap(encoder(), "linear1", nn.ReLU()), InputTypeError, "needs a function"),
        (lambda: nn.wrap(encoder(), "linear1", lambda _: None), InputTypeError, "returned None"),
        (lambda: nn.freeze(encoder(), "head"), ConfigError, "matches no parameter"),
        (lambda: nn.LoRA(nn.Linear(4, 2), rank=0), ConfigError, "rank"),
        (lambda: nn.LoRA(nn.LoRA(nn.Linear(4, 2))), ConfigError, "has a LoRA already"),
        (lambda: nn.LoRA(nn.MultiheadAttention(4, 2), projections="qo"), ConfigError, "projections"),
        (lambda: nn.LoRA(nn.MultiheadAttention(4, 2), dropout=0.1), ConfigError, "dropout"),
        (lambda: nn.LoRA(nn.WeightNorm(nn.Linear(4, 2))).merge(), ConfigError, "through a WeightNorm"),
        (lambda: nn.wrap(adapted(), "1", nn.LoRA.merge), ConfigError, "is no LoRA"),
        (lambda: nn.WeightNorm(nn.LSTM(4, 2)), ConfigError, "no parameter 'weight'.*weight_ih_l0"),
        (lambda: nn.WeightNorm(nn.Linear(4, 2), dim=2), ConfigError, "dim"),
        (lambda: backward(nn.WeightNorm(nn.Frozen(nn.Linear(4, 2)))), ConfigError, "Freeze both"),
        (lambda: nn.SpectralNorm(nn.Linear(4, 2), n_power_iterations=0), ConfigError, "n_power_iterations"),
        (lambda: nn.Hook(nn.ReLU(), forward=1), InputTypeError, "forward"),
        (lambda: backward(nn.Hook(nn.ReLU(), lambda m, x, y: 2 * y)), UnsupportedError, "cannot train"),
        (lambda: backward(nn.Hook(nn.ReLU(), None, lambda m, dx, dy: dx[0])), ShapeError, "shapes of dx"),
        (lambda: Pair()(X), InputTypeError, "Pair.call: missing.*'b'"),
        (lambda: Pair()(X, X, size=2), InputTypeError, "Pair.call.*'size'"),
        (lambda: nn.ReLU()(), InputTypeError, "got none"),
    ],
)
def test_what_cannot_work_is_refused_by_name(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()


def test_several_arguments_are_a_tuple_or_go_to_call(backend):
    attention, net, a = nn.MultiheadAttention(4, 2), Pair(), np.ones((2, 5), np.float32)
    assert_same(attention(X, X, 2 * X), attention((X, X, 2 * X)))
    assert_same(nn.Sequential(net)(a, -a), net(a=a, b=-a))
    assert_same(nn.Frozen(net)(a, -a, scale=2), 2 * net((a, -a)))
    dscale = mg.grad(lambda scale: net(a, a, scale=scale).sum())(np.float32(2))
    assert float(dscale) == pytest.approx(float(net(a, a).sum()), rel=1e-5)

    class Optional(nn.Taped):
        def call(self, x, scale=1):
            return (x[0] + x[1]) * scale

    assert_same(Optional()((a, a), 3), 3 * Optional()((a, a)))


@pytest.mark.parametrize(
    ("build", "shapes"),
    [
        (lambda: nn.Conv2d(3, 2, 2, padding=1, padding_mode="reflect"), [(3, 4, 5)]),
        (lambda: nn.ConvTranspose1d(3, 2, 2), [(3, 4)]),
        (lambda: nn.MaxPool2d(2), [(3, 4, 5)]),
        (lambda: nn.AvgPool1d(2), [(3, 4)]),
        (lambda: nn.AdaptiveAvgPool3d(2), [(2, 3, 4, 5)]),
        (lambda: nn.RNN(4, 2), [(3, 4)]),
        (lambda: nn.GRU(4, 3, bidirectional=True), [(5, 4), (2, 3)]),
    ],
)
def test_one_sample_is_a_batch_of_one(backend, rng, build, shapes):
    layer, (x, *state) = build(), (rng.standard_normal(shape).astype(np.float32) for shape in shapes)
    if state:
        y, h = layer(x[None], state[0][:, None])
        assert_same(layer(x, *state), (y[0], h[:, 0]))
    else:
        assert_same(layer(x), layer(x[None])[0])
        y, trace = layer.traced_forward(x)
        assert_same(layer.backprop_params(trace, y), layer.backprop(trace, y)[1], 1e-6)
    assert mg.gradcheck(layer, (x, *state) if state else x, samples=2)


@pytest.mark.peers
@pytest.mark.parametrize("kind", ["weight_norm", "spectral_norm"])
@pytest.mark.parametrize("name", ["Conv1d", "ConvTranspose1d"])
def test_reparametrizations_match_pytorch(rng, name, kind):
    torch = pytest.importorskip("torch")
    with mg.use_backend("numpy"):
        base, theirs = getattr(nn, name)(3, 5, 2), getattr(torch.nn, name)(3, 5, 2)
        theirs.load_state_dict({path: torch.tensor(array) for path, array in base.state_dict().items()})
        parts = getattr(torch.nn.utils.parametrizations, kind)(theirs).parametrizations.weight
        if kind == "weight_norm":
            ours, named = nn.WeightNorm(base), {"weight_g": parts.original0, "weight": parts.original1}
        else:
            ours, named = nn.SpectralNorm(base), {"weight": parts.original}
        expected = theirs(torch.tensor(X))
        if kind == "spectral_norm":  # PyTorch moves u before the pass, and not after it
            ours.weight_u.data[...] = parts[0]._u.numpy()
        y, trace = ours.traced_forward(X)
        expected.backward(torch.tensor(np.cos(y)))
        grads = ours.backprop(trace, np.cos(y))[1]
        assert_same(y, expected.detach().numpy(), 1e-5)
        for path, parameter in named.items():
            assert_same(grads[path], parameter.grad.numpy(), 1e-4)
        if kind == "spectral_norm":
            theirs(torch.tensor(X))
            assert_same(ours.weight_u.data, parts[0]._u.numpy(), 1e-5)


@pytest.mark.peers
def test_an_unbatched_lstm_matches_pytorch():
    torch = pytest.importorskip("torch")
    ours, theirs = nn.LSTM(4, 4, 2), torch.nn.LSTM(4, 4, 2)
    theirs.load_state_dict({path: torch.tensor(array) for path, array in ours.state_dict().items()})
    x, h, c = X[0], X[1, :2], X[1, 1:]
    with torch.no_grad():
        y, state = theirs(torch.tensor(x), (torch.tensor(h), torch.tensor(c)))
    assert_same(ours(x, (h, c)), (y.numpy(), tuple(part.numpy() for part in state)), 1e-5)
    assert mg.gradcheck(ours, (x, (h, c)), samples=2)
