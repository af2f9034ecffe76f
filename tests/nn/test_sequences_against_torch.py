"""Embedding, recurrent, attention and transformer layers against PyTorch's, over random shapes and settings."""

import copy

import numpy as np
import pytest

import minigrad as mg
from minigrad import losses, nn, optim
from minigrad.core.trees import leaves, map_leaves

pytestmark = pytest.mark.peers
torch = pytest.importorskip("torch")

TRIALS = 16


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def sizes(rng, count, most=7):
    return [int(size) for size in rng.integers(1, most + 1, count)]


def coin(rng):
    return bool(rng.integers(2))


def weights_of(theirs):
    return {name: value.numpy() for name, value in theirs.state_dict().items()}


def is_float(leaf):
    return isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f"


def compare(rng, ours, theirs, call, x):
    """`call(x as tensors)` must give what `ours` gives, and the same gradients. PyTorch computes in float64."""
    with torch.no_grad():
        for parameter in theirs.parameters():  # biases and norms too, which start as zeros and ones
            parameter += 0.1 * torch.from_numpy(normal(rng, *parameter.shape))
    ours.load_state_dict(weights_of(theirs))
    theirs.double()
    tensors = map_leaves(lambda a: torch.tensor(a, dtype=torch.float64, requires_grad=True) if is_float(a) else a, x)
    expected = call(tensors)
    y, trace = ours.traced_forward(x)
    dy = map_leaves(lambda tensor: normal(rng, *tensor.shape), expected)
    sum((a * torch.from_numpy(b)).sum() for a, b in zip(leaves(expected), leaves(dy), strict=True)).backward()
    dx, grads = ours.backprop(trace, dy)

    wanted = leaves(expected)
    pairs = [*zip(leaves(y), wanted, strict=False), *zip(leaves(ours(x)), wanted, strict=False)]
    for item, ditem in zip(tensors, dx, strict=True) if isinstance(x, tuple) else [(tensors, dx)]:
        if torch.is_tensor(leaves(item)[0]) and not isinstance(item, nn.Mask):
            pairs += [(got, tensor.grad) for got, tensor in zip(leaves(ditem), leaves(item), strict=True)]
    for found in (mg.flatten(grads), mg.flatten(ours.backprop_params(trace, dy))):
        assert found.keys() == dict(theirs.named_parameters()).keys()
        pairs += [(found[name], parameter.grad) for name, parameter in theirs.named_parameters()]
    for got, tensor in pairs:
        assert (got.dtype, got.shape) == (np.float32, tensor.shape)
        tolerance = 5e-5 * max(1, float(tensor.detach().abs().max()))
        np.testing.assert_allclose(mg.to_numpy(got), tensor.detach(), atol=tolerance, err_msg=repr(ours))


def test_embedding(backend, rng):
    for _ in range(TRIALS):
        rows, width = sizes(rng, 2, 20)
        padding = int(rng.integers(-rows, rows)) if coin(rng) else None
        theirs, ids = torch.nn.Embedding(rows, width, padding), rng.integers(0, rows, sizes(rng, rng.integers(1, 4)))
        compare(rng, nn.Embedding(rows, width, padding), theirs, lambda ids, m=theirs: m(torch.tensor(ids)), ids)


def run_recurrent(theirs):
    def call(given):
        if not isinstance(given, tuple):
            return theirs(given)[0]
        x, state, lengths = given
        if lengths is None:
            return theirs(x, state)
        packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        outputs, state = theirs(packed, state)
        return torch.nn.utils.rnn.pad_packed_sequence(outputs, batch_first=True, total_length=x.shape[1])[0], state

    return call


@pytest.mark.parametrize("name", ["RNN", "LSTM", "GRU"])
def test_recurrent(backend, rng, name):
    for _ in range(TRIALS):
        (batch, steps), (width, hidden), (layers,) = sizes(rng, 2, 9), sizes(rng, 2, 20), sizes(rng, 1, 3)
        settings = {"bias": coin(rng), "bidirectional": coin(rng)}
        if name == "RNN":
            settings["nonlinearity"] = "relu" if coin(rng) else "tanh"
        x = normal(rng, batch, steps, width)
        if rng.random() < 0.8:
            h, c = normal(rng, 2, layers * (1 + settings["bidirectional"]), batch, hidden)
            state = ((h, c) if name == "LSTM" else h) if coin(rng) else None
            x = x, state, rng.integers(1, steps + 1, batch) if coin(rng) else None
        theirs = getattr(torch.nn, name)(width, hidden, layers, batch_first=True, **settings)
        compare(rng, getattr(nn, name)(width, hidden, layers, **settings), theirs, run_recurrent(theirs), x)


def any_mask(rng, batch, heads, queries, keys):
    """Key 0 is never blocked, since PyTorch gives NaN to a query that sees nothing."""

    def draw(*shape):
        blocked = (rng.random(shape) < 0.3) & (np.arange(keys) > 0)
        return [None, blocked, np.where(blocked, np.float32(-np.inf), normal(rng, *shape))][rng.integers(3)]

    leading = [(), (batch, heads), (batch, 1), (batch * heads,)][rng.integers(4)]
    return nn.Mask(draw(batch, keys), draw(*leading, queries, keys))


def torch_masks(mask, causal, batch, heads, queries, keys):
    """(attn_mask, key_padding_mask) as PyTorch takes them, with causality written out."""

    def floats(given, *shape):
        if given is None or torch.is_tensor(given):
            return torch.zeros(shape, dtype=torch.float64) if given is None else given.detach()
        return torch.tensor(np.where(given, -np.inf, 0))

    padding, pairs = floats(mask.key_padding_mask, batch, keys), floats(mask.attn_mask, queries, keys)
    if pairs.ndim != 3:
        pairs = pairs.expand(batch, heads, queries, keys).reshape(-1, queries, keys)
    return pairs + floats(causal & ~np.tri(queries, keys, keys - queries, bool)), padding


@pytest.mark.parametrize("kind", ["self", "cross", "kdim"])
def test_attention(backend, rng, kind):
    for _ in range(TRIALS):
        (batch, heads), (size, queries, more) = sizes(rng, 2, 3), sizes(rng, 3, 18)
        width, keys, causal = heads * size, queries if kind == "self" else queries + more - 1, coin(rng)
        kdim, vdim = sizes(rng, 2) if kind == "kdim" else (width, width)
        settings = {"bias": coin(rng), "kdim": kdim, "vdim": vdim}
        theirs = torch.nn.MultiheadAttention(width, heads, batch_first=True, **settings)
        memory = () if kind == "self" else (normal(rng, batch, keys, kdim), normal(rng, batch, keys, vdim))
        shape = batch, heads, queries, keys

        def call(x, theirs=theirs, causal=causal, shape=shape):
            pairs, padding = torch_masks(x[-1], causal, *shape)
            return theirs(*(x[:-1] * 3)[:3], attn_mask=pairs, key_padding_mask=padding)[0]

        x = normal(rng, batch, queries, width), *memory, any_mask(rng, *shape)
        compare(rng, nn.MultiheadAttention(width, heads, causal=causal, **settings), theirs, call, x)


@pytest.mark.parametrize("name", ["TransformerEncoderLayer", "TransformerDecoderLayer"])
def test_transformer_layers(backend, rng, name):
    for _ in range(TRIALS):
        (batch, heads), (size, hidden, queries, keys), causal = sizes(rng, 2, 3), sizes(rng, 4, 9), coin(rng)
        width = heads * (size + 3)
        args = width, heads, hidden, 0.0, "gelu" if coin(rng) else "relu", float(rng.choice([1e-5, 1e-2]))
        settings = {"norm_first": coin(rng), "bias": coin(rng)}
        theirs = getattr(torch.nn, name)(*args, batch_first=True, **settings)
        own, cross = (batch, heads, queries, queries), (batch, heads, queries, keys)

        def call(x, theirs=theirs, causal=causal, own=own, cross=cross):
            if len(x) == 2:
                return theirs(x[0], *torch_masks(x[1], causal, *own))
            masks = zip(torch_masks(x[2], causal, *own), torch_masks(x[3], False, *cross), strict=True)
            return theirs(x[0], x[1], *leaves(list(masks)))

        x = normal(rng, batch, queries, width), any_mask(rng, *own)
        if "Decoder" in name:
            x = x[0], normal(rng, batch, keys, width), x[1], any_mask(rng, *cross)
        compare(rng, getattr(nn, name)(*args, causal=causal, **settings), theirs, call, x)


@pytest.mark.parametrize("build", [lambda m: m.LSTM(30, 40), lambda m: m.TransformerDecoderLayer(32, 4, 64)])
def test_parameters_start_as_in_torch(build):
    torch.manual_seed(0)
    ours, theirs = build(nn).state_dict(), weights_of(build(torch.nn))
    assert ours.keys() == theirs.keys()
    for name, start in theirs.items():
        assert ours[name].std() == pytest.approx(start.std(), rel=0.05 if start.size > 1000 else 0.3), name


def lstm_pair(rng):
    theirs = torch.nn.ModuleDict({"0": torch.nn.LSTM(28, 128, batch_first=True), "2": torch.nn.Linear(128, 10)})
    ours = nn.Sequential(nn.LSTM(28, 128), nn.LastStep(), nn.Linear(128, 10))

    def batch():
        x = normal(rng, 32, 28, 28)
        return x, x[:, -2:, :4].sum(1).argmax(1)

    return ours, theirs, lambda x: theirs["2"](theirs["0"](x)[0][:, -1]), batch


def gpt_pair(rng):
    block = {"dim_feedforward": 512, "dropout": 0.0, "activation": "gelu", "norm_first": True}
    blocks = [torch.nn.TransformerEncoderLayer(128, 4, batch_first=True, **block) for _ in range(4)]
    tokens, positions = torch.nn.Embedding(256, 128), torch.nn.Embedding(64, 128)
    theirs = torch.nn.ModuleList([tokens, positions, *blocks, torch.nn.LayerNorm(128), torch.nn.Linear(128, 256)])
    ours = nn.Sequential(
        nn.Embedding(256, 128),
        nn.LearnedPositions(64, 128),
        *[nn.TransformerEncoderLayer(128, 4, causal=True, **block) for _ in range(4)],
        nn.LayerNorm(128),
        nn.Linear(128, 256),
    )

    def call(ids):
        x = tokens(ids) + positions.weight
        for layer in blocks:
            x = layer(x, torch.nn.Transformer.generate_square_subsequent_mask(64), is_causal=True)
        return theirs[7](theirs[6](x))

    def batch():
        ids = rng.integers(0, 4, (16, 65)).cumsum(1) % 256
        return ids[:, :-1], ids[:, 1:]

    return ours, theirs, call, batch


@pytest.fixture(scope="module", params=[lstm_pair, gpt_pair])
def torch_run(request):
    """Our model with PyTorch's first weights, then 20 batches and PyTorch's losses on them under Adam."""
    torch.manual_seed(0)
    ours, theirs, call, batch = request.param(np.random.default_rng(0))
    ours.load_state_dict(weights_of(theirs))
    optimizer, batches, values = torch.optim.Adam(theirs.parameters(), 1e-3), [batch() for _ in range(20)], []
    for x, labels in batches:
        value = torch.nn.functional.cross_entropy(call(torch.tensor(x)).flatten(0, -2), torch.tensor(labels).flatten())
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
        values.append(value.item())
    return ours, batches, values


@pytest.mark.too_large_to_emulate
def test_training_follows_torch_for_20_steps(backend, torch_run):
    start, batches, expected = torch_run
    learner = mg.Learner(copy.deepcopy(start).to(backend), losses.CrossEntropy(), optim.Adam(lr=1e-3))
    values = [float(learner.step(x, labels)) for x, labels in batches]
    assert expected[-1] < expected[0] - 0.05, "the run must learn, or any model would follow it"
    np.testing.assert_allclose(values, expected, rtol=0, atol=1e-3)
