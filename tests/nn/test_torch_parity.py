"""Feed-forward layers against PyTorch's of the same name, over random shapes and settings."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import minigrad as mg
from minigrad import nn
from tests.nn.arrays import assert_same, scramble

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.peers, pytest.mark.usefixtures("backend"), pytest.mark.filterwarnings("ignore::UserWarning")]

RANKS = pytest.mark.parametrize("rank", [1, 2, 3])
batches = st.integers(1, 3)
shapes = st.lists(st.integers(1, 7), min_size=1, max_size=4).map(tuple)


def sizes(rank, least, most):
    return st.tuples(*[st.integers(least, most)] * rank)


def compare(name, shape, *args, spread=1.0, **settings):
    """Two training steps and one in inference: outputs, gradients and running statistics. PyTorch runs in float64."""
    rng = np.random.default_rng(0)
    ours, theirs = scramble(getattr(nn, name)(*args, **settings), rng), getattr(torch.nn, name)(*args, **settings)
    theirs.double().load_state_dict({path: torch.tensor(values) for path, values in ours.state_dict().items()})
    for training in (True, True, False) if ours.buffers() else (True,):
        x = (spread * rng.standard_normal(shape)).astype(np.float32)
        leaf = torch.tensor(x, dtype=torch.float64, requires_grad=True)
        expected = theirs.train(training)(leaf)
        dy = rng.standard_normal(expected.shape).astype(np.float32)
        theirs.zero_grad()
        expected.backward(torch.tensor(dy))

        y, trace = (ours if training else nn.Frozen(ours)).traced_forward(mg.asarray(x))
        dx, grads = ours.backprop(trace, mg.asarray(dy))
        assert_same((y, dx), (expected.detach().numpy(), leaf.grad.numpy()), 1e-4)
        assert_same(grads, {path: parameter.grad.numpy() for path, parameter in theirs.named_parameters()}, 1e-4)
        assert_same(ours.state_dict(), {path: theirs.state_dict()[path].numpy() for path in ours.state_dict()}, 1e-5)
    assert_same(ours(mg.asarray(x)), theirs.eval()(leaf).detach().numpy(), 1e-4)


PLAIN = "ReLU ReLU6 Sigmoid Tanh SELU SiLU Mish Hardsigmoid Hardswish Identity"
ACTIVATIONS = dict.fromkeys(PLAIN.split(), st.just({})) | {
    "GELU": st.fixed_dictionaries({}, optional={"approximate": st.just("tanh")}),
    "LeakyReLU": st.fixed_dictionaries({}, optional={"negative_slope": st.floats(-2, 2)}),
    "ELU": st.fixed_dictionaries({}, optional={"alpha": st.floats(0.1, 3)}),
    "Softplus": st.fixed_dictionaries({}, optional={"beta": st.floats(0.2, 3), "threshold": st.floats(1, 30)}),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
@given(shapes, st.sampled_from([0.1, 3, 50]), st.data())
def test_activations(name, shape, spread, data):
    compare(name, shape, spread=spread, **data.draw(ACTIVATIONS[name]))


@pytest.mark.parametrize("name", ["ReLU", "ReLU6", "LeakyReLU", "PReLU", "ELU", "SELU", "Hardsigmoid", "Hardswish"])
def test_slopes_at_the_kinks(name):
    x = np.array([-3, 0, 3, 6], np.float32)
    leaf, layer = torch.tensor(x, requires_grad=True), getattr(nn, name)()
    getattr(torch.nn, name)()(leaf).sum().backward()
    y, trace = layer.traced_forward(mg.asarray(x))
    assert_same(layer.backprop(trace, y * 0 + 1)[0], leaf.grad.numpy(), 1e-6)


@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax", "GLU"])
@given(shapes, st.sampled_from([1, 30]), st.data())
def test_layers_along_an_axis(name, shape, spread, data):
    dim, shape = data.draw(st.integers(-len(shape), len(shape) - 1)), list(shape)
    shape[dim] *= 2 if name == "GLU" else 1
    compare(name, shape, dim, spread=spread)


@given(shapes, st.booleans(), st.floats(-1, 1))
def test_prelu(shape, each_channel, start):
    compare("PReLU", shape, shape[1] if each_channel and len(shape) > 1 else 1, start)


@given(shapes, st.integers(1, 40), st.booleans())
def test_linear(shape, outputs, bias):
    compare("Linear", shape, shape[-1], outputs, bias)


@given(shapes, st.data())
def test_flatten_and_unflatten(shape, data):
    start = data.draw(st.integers(0, len(shape) - 1))
    compare("Flatten", shape, start, data.draw(st.integers(start - len(shape), -1)))
    compare("Unflatten", (*shape[:start], 3 * shape[start], *shape[start + 1 :]), start, (-1, 3))


@RANKS
@given(batches, st.integers(1, 3), sizes(2, 1, 6), st.booleans(), st.data())
def test_conv(rank, batch, groups, channels, bias, data):
    kernel, stride, dilation = (data.draw(sizes(rank, 1, most)) for most in (4, 3, 2))
    padding = data.draw(sizes(rank, 0, 3) | st.sampled_from(["same", "valid"]))
    mode = data.draw(st.sampled_from(["zeros", "zeros", "reflect", "replicate", "circular"]))
    spatial = [
        data.draw(st.integers(max(gap * (size - 1) + 1, 4), 9)) for size, gap in zip(kernel, dilation, strict=True)
    ]
    inputs, outputs = (groups * count for count in channels)
    settings = (kernel, 1 if padding == "same" else stride, padding, dilation, groups, bias, mode)
    compare(f"Conv{rank}d", (batch, inputs, *spatial), inputs, outputs, *settings)


@RANKS
@given(batches, st.integers(1, 3), sizes(2, 1, 4), st.booleans(), st.data())
def test_conv_transpose(rank, batch, groups, channels, bias, data):
    kernel, stride, dilation = (data.draw(sizes(rank, 1, 3)) for _ in range(3))
    spatial = data.draw(sizes(rank, 1, 5))
    extra = [data.draw(st.integers(0, max(steps) - 1)) for steps in zip(stride, dilation, strict=True)]
    reach = (np.array(spatial) - 1) * stride + (np.array(kernel) - 1) * dilation
    padding = [data.draw(st.integers(0, min(int(length) // 2, 3))) for length in reach]
    inputs, outputs = (groups * count for count in channels)
    settings = (kernel, stride, padding, extra, groups, bias, dilation)
    compare(f"ConvTranspose{rank}d", (batch, inputs, *spatial), inputs, outputs, *settings)


def window(data, rank):
    kernel = data.draw(sizes(rank, 1, 4))
    padding = tuple(data.draw(st.integers(0, size // 2)) for size in kernel)
    return kernel, data.draw(st.none() | sizes(rank, 1, 3)), padding


@RANKS
@given(batches, st.integers(1, 9), st.booleans(), st.data())
def test_max_pool(rank, batch, channels, ceil_mode, data):
    shape = (batch, channels, *data.draw(sizes(rank, 7, 10)))
    compare(f"MaxPool{rank}d", shape, *window(data, rank), data.draw(sizes(rank, 1, 2)), ceil_mode=ceil_mode)


@RANKS
@given(batches, st.integers(1, 9), st.booleans(), st.booleans(), st.data())
def test_avg_pool(rank, batch, channels, ceil_mode, count_include_pad, data):
    shape = (batch, channels, *data.draw(sizes(rank, 4, 9)))
    divisor = {"divisor_override": data.draw(st.sampled_from([None, None, 3]))} if rank > 1 else {}
    compare(f"AvgPool{rank}d", shape, *window(data, rank), ceil_mode, count_include_pad, **divisor)


@RANKS
@given(batches, st.data())
def test_adaptive_avg_pool(rank, batch, data):
    size = data.draw(st.just(1) | sizes(rank, 1, 8))
    compare(f"AdaptiveAvgPool{rank}d", (batch, 2, *data.draw(sizes(rank, 1, 9))), size)


@RANKS
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "linear"])
@given(st.data())
def test_upsample(rank, mode, data):
    factors = st.tuples(*[st.sampled_from([0.5, 0.75, 1, 1.3, 1.5, 2, 2.5, 3])] * rank)
    by_factor = st.fixed_dictionaries({"scale_factor": factors | st.just(2), "recompute_scale_factor": st.booleans()})
    settings = data.draw(by_factor | st.fixed_dictionaries({"size": sizes(rank, 1, 12)}))
    if mode == "linear":
        mode, settings["align_corners"] = ["linear", "bilinear", "trilinear"][rank - 1], data.draw(st.booleans())
    compare("Upsample", (2, 3, *data.draw(sizes(rank, 4, 8))), mode=mode, **settings)


@pytest.mark.parametrize("factor", [1.1, 2.1, (2.1, 1.7)])
def test_nearest_upsample_by_a_factor_that_rounds_to_a_whole_one(factor):
    compare("Upsample", (2, 3, 7, 9), scale_factor=factor)


@pytest.mark.parametrize("rank", [1, 2])
@pytest.mark.parametrize("kind", ["Zero", "Constant", "Reflection", "Replication", "Circular"])
@given(st.data())
def test_padding(rank, kind, data):
    padding = data.draw(st.integers(0, 4) | sizes(2 * rank, -2 if kind in ("Zero", "Constant") else 0, 4))
    value = [1.5] if kind == "Constant" else []
    compare(f"{kind}Pad{rank}d", (2, 3, *data.draw(sizes(rank, 5, 8))), padding, *value)


@pytest.mark.parametrize("rank", [0, 1, 2, 3])
@given(st.integers(4, 6), st.integers(1, 19), st.none() | st.floats(0, 1), st.booleans(), st.booleans(), st.data())
def test_batch_norm(rank, batch, channels, momentum, affine, track, data):
    shape, eps = (batch, channels, *data.draw(sizes(rank, 1, 5))), data.draw(st.sampled_from([1e-5, 0.1]))
    compare(f"BatchNorm{max(rank, 1)}d", shape, channels, eps, momentum, affine, track)


@RANKS
@given(batches, st.integers(1, 5), st.floats(0, 1), st.booleans(), st.booleans(), st.data())
def test_instance_norm(rank, batch, channels, momentum, affine, track, data):
    shape = (batch, channels, *data.draw(sizes(rank, 3, 6)))
    compare(f"InstanceNorm{rank}d", shape, channels, 1e-5, momentum, affine, track)


@given(shapes, st.integers(1, 3), st.sampled_from([1e-5, 0.1]), st.booleans(), st.booleans())
def test_layer_norm_and_rms_norm(shape, axes, eps, affine, bias):
    shape = (*shape[:-1], shape[-1] * 5)
    compare("LayerNorm", shape, shape[-axes:], eps, affine, bias)
    compare("RMSNorm", shape, shape[-axes:], eps, affine)


@given(shapes, st.integers(1, 3), st.integers(1, 4), st.booleans())
def test_group_norm(shape, groups, width, affine):
    assume(width * np.prod(shape[1:]) > 2)
    compare("GroupNorm", (shape[0], groups * width, *shape[1:]), groups, groups * width, 1e-5, affine)


@pytest.mark.parametrize(("name", "args"), [("BatchNorm2d", [4]), ("InstanceNorm2d", [4]), ("GroupNorm", [2, 4])])
def test_a_norm_without_a_bias(name, args):
    compare(name, (3, 4, 5, 2), *args, affine=True, bias=False)


def test_a_torch_state_dict_loads_as_it_is():
    def build(nn):
        return nn.Sequential(
            nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.PReLU(4), nn.ConvTranspose2d(4, 6, 2), nn.GroupNorm(3, 6)
        )

    theirs, ours, x = build(torch.nn), build(nn), torch.randn(3, 2, 6, 5, generator=torch.manual_seed(0))
    theirs(x)
    ours.load_state_dict({path: values.numpy() for path, values in theirs.state_dict().items()})
    assert_same(ours(x.numpy()), theirs.eval()(x).detach().numpy(), 1e-5)


@pytest.mark.parametrize("name", ["Conv2d", "ConvTranspose2d"])
def test_filters_start_within_the_same_bounds(name):
    ours, theirs = (getattr(library, name)(40, 200, (3, 2), groups=2).state_dict() for library in (nn, torch.nn))
    for path in ("weight", "bias"):
        assert np.abs(ours[path]).max() == pytest.approx(theirs[path].abs().max().item(), rel=0.1)
