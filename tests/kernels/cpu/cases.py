"""For each op that has a CPU kernel, a function that draws its arguments."""

import importlib
import pkgutil
from functools import partial

import numpy as np

import minigrad.ops
from minigrad.ops import attention, fused, norm, pool, recurrent, resample, softmax
from minigrad.ops.op import OPS
from minigrad.ops.windows import output_size

for _family in pkgutil.iter_modules(minigrad.ops.__path__):  # an op is known once its file has been imported
    importlib.import_module(f"minigrad.ops.{_family.name}")
importlib.import_module("minigrad.optim")  # the optimizers' ops stand beside their rules


def reference(name, *args):
    with np.errstate(all="ignore"):
        return OPS[name].reference(*args)


def unary(d):
    return (d.data(*d.pick(d.shape(), d.shape(), d.shape(), ()), scale=d.pick(0.01, 1, 3, 50)),)


def unary_backward(name, d):
    x = d.data(*d.shape(), scale=3)
    return d.array(*x.shape), d.laid_out(reference(name, x)) if "y" in OPS[name].backwards[0].keeps else x


def rectifier_backward(d):
    x = d.data(*d.shape(), scale=3)
    return d.array(*x.shape), d.pick(x, np.round(x))  # rounded, some lie right on a kink


def reshape(d):
    (x,) = channels(d)
    return x, (-1,)


def resample_axis(d):
    x = d.data(*d.shape())
    axis = d.between(1, x.ndim - 1)
    sizes = x.shape[axis], d.size(9, 70)
    stencil = d.pick(resample.averaging(*sizes), resample.linear(*sizes, sizes[0] / sizes[1], False))
    return x, d.pick(stencil, resample.nearest(*sizes[::-1], sizes[1] / sizes[0], False).transposed), axis


def group_norm(d):
    batch, size, *spatial = d.image_shape(d.between(1, 3))
    groups = d.pick(1, 2, 3)
    return d.data(batch, groups * size, *spatial), groups, d.maybe(groups * size), d.maybe(groups * size), 1e-2


def group_norm_backward(d):
    x, _, weight, *_ = inputs = group_norm(d)
    return d.array(*x.shape), x, *norm.group_norm(*inputs)[1:], weight


def add(d):
    shape = d.shape()
    return d.data(*shape), d.pick(d.array(*shape), np.broadcast_to(np.float32(2), shape))


def linear(d):
    lead, inputs, outputs = (d.batch(9, 300), *d.pick((), (), (2,))), d.size(40, 600), d.size(80, 200)
    return d.data(*lead, inputs), d.array(outputs, inputs, scale=inputs**-0.5), d.maybe(outputs)


def rotate(d):
    batch, length = d.batch(3, 5), d.size(5, 70)
    places = d.rng.integers(-5000, 5000, d.pick((length,), (batch, length)))
    return d.data(batch, d.size(3, 6), length, 2 * d.size(9, 40)), places, d.pick(50.0, 1e5), False


def linear_backward(d):
    x, weight, _ = linear(d)
    return d.array(*x.shape[:-1], len(weight)), x, weight, d.pick(True, False)


def stacked_matmul(d):
    lead, rows, depth, columns = (d.batch(3, 5), *d.pick((), (3,))), d.size(9, 300), d.size(20, 300), d.size(40, 90)
    other = tuple(d.pick(size, size, 1) for size in lead)[d.pick(0, 0, 1) :]
    return d.data(*lead, rows, depth), d.array(*other, depth, columns)


def linear_activation_backward(d):
    dy, x, weight, need_dx = linear_backward(d)
    return dy, d.array(*dy.shape), x, weight, d.pick(*fused.ACTIVATIONS), need_dx


def three_by_three(d):
    """What Winograd's method takes: enough channels and patches, and no stride."""
    channels, filters, padding = d.between(16, 70), d.between(16, 70), d.window((9, 9))[2]
    x = d.data(d.batch(5, 7) and d.between(5, 7), channels, d.between(12, 17), d.between(12, 17))
    return x, d.array(filters, channels, 3, 3), d.maybe(filters), (1, 1), padding, (1, 1), 1


def conv(d):
    if d.pick(True, False, False, False):
        return three_by_three(d)
    if d.pick(True, False, False, False):  # depthwise, with whole groups of vectors and some channels over
        x = d.data(d.batch(2, 5), channels := d.between(64, 150), d.between(5, 9), d.between(5, 12))
        kernel, *settings = d.window(x.shape[2:])
        return x, d.array(channels, 1, *kernel), d.maybe(channels), *settings, channels
    batch, channels, *spatial = d.image_shape(d.pick(1, 2, 2, 3))
    groups = d.pick(1, 1, 1, 2, 3, channels)
    inputs, outputs = (1, d.pick(1, 1, 2)) if groups == channels else (d.pick(channels, 1), d.size(20, 90))
    if d.large and groups == 1 and d.pick(True, False, False):
        batch, inputs = min(batch, 1), 256
    kernel, *settings = d.window(tuple(spatial))
    weight = d.array(groups * outputs, inputs, *kernel)
    return d.data(batch, groups * inputs, *spatial), weight, d.maybe(len(weight)), *settings, groups


def conv_backward(wrt, d):
    x, weight, _, *settings = conv(d)
    dy = d.array(len(x), len(weight), *output_size(x.shape[2:], weight.shape[2:], *settings[:3]))
    return (dy, weight, x.shape, *settings) if wrt == "input" else (dy, x, weight.shape, *settings)


def channels(d):
    return (d.data(*d.image_shape(d.between(0, 3))),)


def channel_bias(d):
    (x,) = channels(d)
    return x, d.array(x.shape[1])


def pooling(d):
    x = d.data(*d.image_shape(d.pick(1, 2, 2, 3)))
    return d.pick(x, np.round(x)), *d.window(x.shape[2:])  # rounded, there are ties


def pooling_backward(name, d):
    x, *window = pooling(d)
    y, winner = pool.max_pool(x, *window)
    return d.array(*y.shape), *([d.laid_out(winner)] if name == "max" else []), x.shape, *window


def batch_norm(d, least_rank=0):
    x = d.data(*d.image_shape(d.between(least_rank, 3)))
    size = x.shape[1]
    return x, d.array(size), 0.5 + abs(d.array(size)), d.maybe(size), d.maybe(size)


def batch_norm_backward(rectified, d):
    inputs = batch_norm(d)
    y = [d.laid_out(fused.batch_norm_relu(*inputs))] if rectified else []
    return d.array(*inputs[0].shape), *y, *inputs[:4], d.pick(True, False)


def norm_pool(d):
    # Eighths are exact in float32, so that rounding cannot choose another winner.
    inputs = [None if x is None else np.round(x * 8) / 8 for x in batch_norm(d, least_rank=1)]
    return *inputs, d.window(inputs[0].shape[2:])


def norm_pool_backward(d):
    spoiled, d.spoiled = d.spoiled, False  # in dweight the reference multiplies a loser by 0; the kernel skips it
    *inputs, window = norm_pool(d)
    y, winner = fused.batch_norm_relu_pool(*inputs, window)
    d.spoiled = spoiled
    return d.data(*y.shape), d.laid_out(y), winner, *inputs[:4], d.pick(True, False), window


def layer_norm(d):
    *lead, size = d.shape()
    return d.data(*lead, size + 2) + np.float32(d.pick(0, 5)), d.maybe(size + 2), d.maybe(size + 2), 1e-5


def layer_norm_backward(d):
    x, weight, bias, eps = layer_norm(d)
    return d.array(*x.shape), x, *map(d.laid_out, norm.layer_norm(x, weight, bias, eps)[1:]), weight


def rms_norm(d):
    x, weight, _, eps = layer_norm(d)
    return x, weight, eps


def rms_norm_backward(d):
    x, weight, eps = rms_norm(d)
    return d.array(*x.shape), x, norm.rms_norm(x, weight, eps)[1], weight


def along_axis(d):
    x = d.data(*d.shape(), scale=d.pick(1, 30))
    return x, d.pick(-1, d.between(-x.ndim, x.ndim - 1))


def softmax_backward(name, d):
    x, axis = along_axis(d)
    return d.array(*x.shape), d.laid_out(getattr(softmax, name)(x, axis)), axis


def ids(d, shape, size):
    return d.laid_out(d.rng.integers(size, size=shape))


def cross_entropy(d):
    rows, size = d.batch(9, 300), d.size(40, 300)
    return d.data(rows, size, scale=d.pick(1, 30)), ids(d, rows, size - d.large), d.pick(-100, 0), d.pick(1.0, 0.125)


def check_indices(d):
    ignored = d.pick(None, -100, 0, 3)
    indices = ids(d, d.shape(), 7)
    return indices if ignored is None else np.where(indices == 1, ignored, indices), 7, ignored


def embedding(d):
    weight = d.data(d.size(9, 300), d.size(40, 70))
    return weight, ids(d, d.shape()[:-1], len(weight))


def embedding_backward(d):
    weight, picked = embedding(d)
    return d.data(*picked.shape, weight.shape[1]), picked, len(weight)


def dropout(d):
    return d.data(*d.shape()), d.pick(0.0, 0.1, 0.5, 1.0), int(d.rng.integers(2**64, dtype=np.uint64))


def attend(d):
    lead, queries, size, value_size = (d.batch(3, 3), d.size(3, 3)), d.size(20, 300), d.size(20, 70), d.size(20, 70)
    keys = d.pick(queries, d.size(40, 300))
    mask = d.array(*(d.pick(full, 1) for full in (*lead, queries, keys)))
    mask = d.pick(None, mask, np.where(mask > 0, np.float32(-np.inf), mask))
    q = d.data(*lead, queries, size)
    q[np.isinf(q)] = np.nan  # an infinite score less an infinite mask is NaN, unless causality had hidden it first
    arrays = q, d.array(*lead, keys, size), d.array(*lead, keys, value_size)
    return *arrays, mask, d.pick(True, False), size**-0.5, d.pick(0.0, 0.3), int(d.rng.integers(2**63))


def attend_backward(d):
    d.spoiled = False  # which hidden keys a NaN reaches, by 0 · NaN, depends on the size of the blocks
    q, k, v, *settings = attend(d)
    y, logsumexp = attention.attention(q, k, v, *settings)
    return d.array(*y.shape), q, k, v, d.laid_out(y), logsumexp, *settings


def merge_qkv(d):
    shape = d.batch(3, 9), d.size(3, 5), d.size(9, 70), d.size(20, 40)
    return d.data(*shape), d.array(*shape), d.array(*shape)


def sequence(gates, d):
    batch, steps, inputs, size = d.batch(5, 20), d.size(5, 9), d.size(9, 40), d.size(20, 300)
    states = [d.array(batch, size) for _ in range(2 if gates == 4 else 1)]
    weights = d.array(gates * size, inputs, scale=inputs**-0.5), d.array(gates * size, size, scale=size**-0.5)
    lengths = d.pick(None, ids(d, batch, steps + 1))
    return d.data(batch, steps, inputs), *states, *weights, d.maybe(gates * size), d.maybe(gates * size), lengths


def rnn(d):
    return *sequence(1, d), d.pick("tanh", "relu")


def rnn_backward(d):
    x, h0, *weights, _, _, lengths, nonlinearity = inputs = rnn(d)
    outputs, h = recurrent.rnn(*inputs)
    gradients = d.array(*outputs.shape), d.array(*h.shape)
    return *gradients, x, h0, outputs, *weights, lengths, nonlinearity, d.pick(True, False)


def lstm_backward(d):
    x, h0, c0, *weights, _, _, lengths = inputs = sequence(4, d)
    outputs, h, c, gates, cells = recurrent.lstm(*inputs)
    gradients = (d.array(*each.shape) for each in (outputs, h, c))
    return *gradients, x, h0, c0, outputs, gates, cells, *weights, lengths, d.pick(True, False)


def gru_backward(d):
    x, h0, *weights, _, _, lengths = inputs = sequence(3, d)
    outputs, h, gates = recurrent.gru(*inputs)
    return d.array(*outputs.shape), d.array(*h.shape), x, h0, outputs, gates, *weights, lengths, d.pick(True, False)


def step(name, d):
    shapes = [d.shape() for _ in range(d.between(1, 4))]
    lrs, steps = [d.pick(0.0, 0.1, 0.01) for _ in shapes], [d.pick(1, 2, 1000) for _ in shapes]

    def state(offset=0):
        return [np.ascontiguousarray(abs(d.array(*shape)) + offset if offset else d.array(*shape)) for shape in shapes]

    start, decay, flag = (state(), [d.data(*shape) for shape in shapes]), d.pick(0.0, 0.1), d.pick(True, False)
    if name == "sgd":
        return *start, d.pick(None, state()), lrs, steps, 0.9, d.pick(0.0, 0.2), decay, flag
    if name == "adam":
        return *start, state(), state(0.1), lrs, steps, 0.9, 0.999, 1e-8, decay, flag
    return *start, state(50), d.pick(None, state()), d.pick(None, state()), lrs, 0.99, 1e-8, decay, 0.9


CASES = {
    **dict.fromkeys([*fused.ACTIVATIONS, "erf"], unary),
    **{f"{name}_backward": partial(unary_backward, name) for name in fused.ACTIVATIONS},
    **dict.fromkeys(["relu6", "hardsigmoid", "hardswish", "mish"], unary),
    **{f"{name}_backward": rectifier_backward for name in ("relu6", "hardsigmoid", "hardswish", "mish")},
    **dict.fromkeys(["leaky_relu", "elu"], lambda d: (*unary(d), 0.3)),
    **dict.fromkeys(["leaky_relu_backward", "elu_backward"], lambda d: (*rectifier_backward(d), 0.3)),
    "reshape": reshape,
    "resample_axis": resample_axis,
    "group_norm": group_norm,
    "group_norm_backward": group_norm_backward,
    "add": add,
    "linear": linear,
    "linear_activation_backward": linear_activation_backward,
    "linear_activation": lambda d: (*linear(d), d.pick(*fused.ACTIVATIONS)),
    "linear_backward": linear_backward,
    "stacked_matmul": stacked_matmul,
    "conv": conv,
    "conv_backward_input": partial(conv_backward, "input"),
    "conv_backward_weight": partial(conv_backward, "weight"),
    "channel_sum": channels,
    "channel_moments": channels,
    "add_channel_bias": channel_bias,
    "max_pool": pooling,
    "sum_pool": pooling,
    "max_pool_backward": partial(pooling_backward, "max"),
    "sum_pool_backward": partial(pooling_backward, "sum"),
    "batch_norm": batch_norm,
    "batch_norm_relu": batch_norm,
    "batch_norm_backward": partial(batch_norm_backward, False),
    "batch_norm_relu_backward": partial(batch_norm_backward, True),
    "batch_norm_relu_pool": norm_pool,
    "batch_norm_relu_pool_backward": norm_pool_backward,
    "layer_norm": layer_norm,
    "layer_norm_backward": layer_norm_backward,
    "rms_norm": rms_norm,
    "rms_norm_backward": rms_norm_backward,
    "softmax": along_axis,
    "log_softmax": along_axis,
    "softmax_backward": partial(softmax_backward, "softmax"),
    "log_softmax_backward": partial(softmax_backward, "log_softmax"),
    "softmax_cross_entropy": cross_entropy,
    "mean_cross_entropy": lambda d: cross_entropy(d)[:3],
    "check_indices": check_indices,
    "embedding": embedding,
    "embedding_backward": embedding_backward,
    "dropout": dropout,
    "attention": attend,
    "attention_backward": attend_backward,
    "merge_qkv": merge_qkv,
    "rotate": rotate,
    "rnn": rnn,
    "rnn_backward": rnn_backward,
    "lstm": partial(sequence, 4),
    "gru": partial(sequence, 3),
    "lstm_backward": lstm_backward,
    "gru_backward": gru_backward,
    **{f"{name}_step": partial(step, name) for name in ("sgd", "adam", "rmsprop")},
    "squared_norm": lambda d: ([d.data(*d.shape()) for _ in range(3)],),
}
