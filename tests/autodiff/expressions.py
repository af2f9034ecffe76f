"""One use of everything that the tape knows. The gradient tests and the export tests both run the whole table.

An entry is source text, so that it names its own test. Its arguments are its variables from `SHAPES`, whose first axis
is the batch; `positive` and `small` bring one into a function's domain.
"""

import re

import numpy as np

from minigrad.autodiff import functional as F

SHAPES = {
    "x": (3, 4),
    "z": (3, 4),
    "r": (1, 4),
    "m": (3, 3),
    "u": (6,),
    "image": (4, 5, 6),
    "q": (2, 3, 4),
    "k": (2, 5, 4),
}

UFUNCS = [
    *(
        f"np.{name}(x)"
        for name in [
            "negative",
            "positive",
            "absolute",
            "fabs",
            "square",
            "exp",
            "exp2",
            "expm1",
            "sin",
            "cos",
            "arctan",
            "sinh",
        ]
    ),
    *(
        f"np.{name}(x)"
        for name in [
            "cosh",
            "tanh",
            "arcsinh",
            "deg2rad",
            "radians",
            "rad2deg",
            "degrees",
            "sinc",
            "conj",
            "real",
            "cbrt",
            "copy",
        ]
    ),
    *(f"np.{name}(3 * x) * x" for name in ["sign", "floor", "ceil", "trunc", "rint", "round"]),
    *(f"np.{name}(positive(x))" for name in ["sqrt", "reciprocal", "log", "log2", "log10", "log1p"]),
    *(f"np.{name}(small(x))" for name in ["tan", "arcsin", "arccos", "arctanh"]),
    *(
        f"np.{name}(x, r)"
        for name in ["add", "subtract", "multiply", "maximum", "minimum", "fmax", "fmin", "arctan2", "hypot"]
    ),
    *(f"np.{name}(x, r)" for name in ["logaddexp", "logaddexp2", "copysign"]),
    *(f"np.{name}(x, -positive(r))" for name in ["divide", "remainder", "fmod", "floor_divide"]),
    "np.arccosh(1 + positive(x))",
    "positive(x) ** z + 2**x + x**3 + x**0 + positive(x) ** -0.5",
    "np.float_power(positive(x), 1.5)",
    "np.heaviside(x, z) * x",
    "(1 - x) / 3 + 2 / positive(x) - -x + abs(+x) + x % 0.7 + x // 0.7 + sum(np.divmod(x, 0.3))",
    "np.subtract.outer(u, x[0, 0]) * np.multiply.outer(u, [1, 2, 3, 4]) * np.less.outer(u, r[0, 0])",
    "np.polyval([1, -2, 3], x) + np.polyval(r[0, 0], z) + divmod(x, 0.3)[1] + x.conj().copy('C').sum(out=None)",
    "x * [1, 2, 3, 4] + np.round(x, 1)",
    "np.where(x > r, x, z) + np.where(x < 0, 1.5, r) + np.where(z > 0, x, [1.0, 2, 3, 4])",
    "x * ((x >= 0) & (z <= 1) | ~(x != z) ^ (x == r)) * np.logical_or(x > 0, np.logical_not(z > 0))",
    "x * np.logical_and(np.isfinite(x), np.logical_xor(np.isnan(x), ~np.isinf(x))) * ~np.isposinf(x) * np.signbit(z)",
    "x * (((x > 0).astype(np.uint8) << 3 >> 1 | 1) & ~np.uint8(2) ^ 8)",
    "x * ((3 * z).astype(int) // 2 + (3 * z).astype(int) % 3) + (3 * z).astype(int) / 2",
    "np.clip(x, -0.5, 0.4) + x.clip(min=0.1) + np.clip(x, None, r) + np.clip(x, z, r)",
    "np.select([x > 1, z > 0], [x, z * z], -1) + np.nan_to_num(np.where(x > 0, x, np.nan), nan=2)",
    "x.astype(np.float64) + np.zeros_like(x) + np.ones_like(x) + np.full_like(x, 3) + np.full_like(x, x.mean())",
    "x + np.zeros(x.shape, x.dtype, like=x) + np.arange(4, dtype=x.dtype, like=x)",
    "x * np.ones(4, x.dtype, like=x) + np.full(4, 2, x.dtype, like=x) + np.eye(3, 4, dtype=x.dtype, like=x)",
]

REDUCTIONS = [
    *(
        f"x.{name}({arguments})"
        for name in ["sum", "mean", "prod", "max", "min", "var", "std"]
        for arguments in ("", "-1", "(0, 2), keepdims=True")
    ),
    "np.var(x, 1, ddof=1) + np.add.reduce(x, 1) + np.maximum.reduce(x, axis=1) + np.ptp(x, 1) + x.max(1, initial=0.5)",
    "np.average(x, 2, positive(z)[0, 0]) + np.average(x, 2) + np.average(x, 2, positive(z))",
    "np.nansum(np.where(x > 1, np.nan, x), 1) + np.nanmean(np.where(x > 3, np.nan, x), 1)",
    "x.cumsum(1) + np.add.accumulate(x) + np.cumsum(x).reshape(x.shape)",
    "x.cumprod(-1)",
    "x.sum(1) * (x.argmax(1) + np.argmin(x, axis=1) + (x > 0).any(1) + (x > -1).all(1) + np.count_nonzero(x > 0, 1))",
    "x * x.argmax() + (x > 0).sum()",
    "np.sort(x) + np.sort(x, 1) * np.argsort(z, 1)",
    "np.median(x, 1, keepdims=True) + np.median(x, 2)[..., None]",
    "np.median(x, (1, 2)) + np.median(x[:, 0], -1) + np.median(x[0]) + np.std(x, (1, 2), np.float64)",
    "np.nanmax(np.where(x == x.max(1, keepdims=True), np.nan, x), 1) + np.nanmin(z, 1) + np.logaddexp.reduce(x, 1)",
    "np.diff(x, 2)",
    "np.diff(x, prepend=0.5) + np.diff(x, axis=1, append=r)",
    *(f"np.linalg.norm(x, {order}, -1)" for order in ("None", "0", "1", "3", "np.inf", "-np.inf")),
    *(f"np.linalg.norm(x, {order}, (1, 2), True)" for order in ("'fro'", "1", "-np.inf")),
    "np.linalg.norm(x) + np.linalg.vector_norm(x, axis=(1, 2)) + F.logsumexp(x, (1, 2))",
]

SHAPING = [
    "x.reshape(-1, 6) + x.reshape((len(x) * 2, 6)) + np.reshape(x, (-1, 6), order='F')",
    "x.ravel() + x.T.flatten()",
    "x.transpose(0, 2, 1) + x.swapaxes(-1, 1) + x.mT + np.moveaxis(x, 1, -1) + np.matrix_transpose(x)",
    "np.expand_dims(x, (1, -1)).squeeze(1) + np.squeeze(r, 1)[:, None, :, None]",
    "np.atleast_3d(u) + np.atleast_2d(u.sum())",
    "np.broadcast_to(r, x.shape) * np.broadcast_arrays(x[:, :, :1], z)[0]",
    "sum(np.meshgrid(u[0], x[0, 0]))",
    "np.concatenate([x, r, np.ones((len(x), 2, 4), x.dtype)], 1)",
    "np.concatenate([x, u], None)",
    "np.stack([x, z], -2) + np.stack([z, x, x], 1).sum()",
    "np.hstack([x, r])[:, 1:] + np.vstack([x, z])[len(x) :] + np.dstack([x, z])[..., 2:6] + np.append(r, x, 1)[:, :3]",
    "np.block([[x, m], [r, r[..., :3]]]) + np.block([u[0], u[0, 0]])",
    "np.column_stack([u, u[:, 0]])",
    "np.split(x, 2, -1)[1] + np.split(x, [1, 3], 2)[1] + np.array_split(x, 3, 2)[0] + np.split(x, [3, 1, 3], 2)[2]",
    "np.hsplit(x, 3)[2] + np.dsplit(x, 4)[1] + np.vsplit(x, 1)[0]",
    "np.tile(x, (1, 2, 3)) + np.tile(r, (6, 3))",
    "np.repeat(x, 2, 1) + x.repeat([1, 0, 5], axis=-2)",
    "np.repeat(x, 2, 0)",
    "np.flip(x, (1, 2)) + np.fliplr(x) + np.flipud(x) + np.roll(x, (1, -2), (1, 2)) + np.roll(x, 5)",
    "np.rot90(x, 3, (1, 2))",
    *(
        f"np.pad(x, ((0, 0), (1, 2), (3, 0)), {mode!r})"
        for mode in ["constant", "edge", "reflect", "symmetric", "wrap"]
    ),
    "np.pad(x, 1, constant_values=2.5) + np.pad(x, 1, constant_values=(1, 2))",
    "x.reshape(len(x), 12, order='F') + x.compress([1, 0, 1], 1).reshape(-1, 8)[:, :1]",
    "np.tril(x) + np.triu(z, 1) + np.tril(x, -2)",
    "np.diagonal(x, 1, 1, 2) + np.diagonal(x, 0, 2, 1) + np.trace(x, -1, 1, 2)[:, None]",
    "np.diag(u[0], 1) + np.diag(m[0]).sum()",
    "np.lib.stride_tricks.sliding_window_view(x, (2, 3), (1, 2))",
    "np.delete(x, [0, 2], 2)",
]

INDEXING = [
    "x[0] + x[-1, ::-1] + x[:, 1].sum(0) + x[0, 1, 2]",
    "x[..., None, 1:4:2] + x[:, :, None, 3:0:-2]",
    "x[:, [0, 0, 2]] + x[..., np.array([3, -1, 0, 3])]",
    "x[:, [0, 2, 2], [1, 1, 1]] + x[:, [[0], [1]], [3, 0, 0]].sum(1) + x[:, 1, [0, 1, 1]]",
    "image[:, [0, 3], :, [1, 1]] + image[:, 1, :, [2, 0]] + image[:, [0, 3], ..., [1, 1]]",
    "x[np.arange(len(x)), z[..., 0].argmax(1)]",
    "x[0][z[:, 0].argsort() % 3]",
    "x[:, np.array([True, False, True])] + np.compress([1, 0, 1], x, 1) + x[:, np.eye(3, 4) > 0][:, :2, None]",
    "np.take(x, [[1, 1], [0, 2]], 1) + np.take(x, [5, -7, 0, 1], mode='clip') + x.take(-1, axis=1)[:, None, None]",
    "np.take(x, [5, -7], 2, mode='wrap')",
    "np.take_along_axis(x, z.argmax(1)[:, None], 1) + np.take_along_axis(r, z.argsort(), -1)",
    "F.gather(x, z[:, :2].argsort()[..., :3], 2)",
    "F.put(x, np.s_[:, 1], r[:, 0]) + F.put(x, np.s_[..., [3, 0]], z[..., :2])",
    *(f"F.put(x, np.s_[:, [0, 0, 2]], z, {reduce!r})" for reduce in ("add", "multiply", "max", "min")),
    "F.scatter(x, z.argsort()[:, :2, :2], z[:, :2, :2], 2) + F.scatter(x, (z > 0).astype(int), z, 1, 'add')",
    "sum(row * i for i, row in enumerate(x.swapaxes(0, 1)))",
]

PRODUCTS = [
    "x @ z.mT + m @ m + x @ z[0].T + m[0] @ m + F.matmul(m, np.eye(3, dtype=m.dtype))",
    "x @ r[0, 0] + u[0, :3] @ m + r[0, 0] @ r[0, 0] + np.vecdot(x, z) + np.vdot(x, z)",
    "np.dot(x, z[0].T) + x.dot(2.0)[..., :3] + np.dot(x, k[0, :, :4, :3]).sum(2) + np.inner(x, z[0])",
    "np.tensordot(x, z[0]) + np.tensordot(x, m[0], (1, 0)).sum((1, 2))",
    "np.outer(u[0], r[0]) + np.kron(x[0, :, :2], z[0, :2, :2])",
    "np.cross(m, x[..., :3])",
    "np.einsum('bij,bkj->bik', x, z) + np.einsum('...ij,...kj', x, z) + np.einsum('bij,bjk,kl->bil', m, m, m[0])",
    "np.einsum('bii->bi', m) + np.einsum('bij->bi', x) + np.einsum('bii,bij->bi', m, x) + np.einsum('ii', m[0])",
    "F.einsum('bij,bij->bij', x, r) + np.einsum('...j,j->...j', x, r[0, 0]) + np.einsum('i,bj->bij', m[0, 0], r[:, 0])",
    "np.linalg.det(m)",
    "np.linalg.matrix_power(m, 3) + np.linalg.matrix_power(m, 0) + np.linalg.multi_dot([m[0], x[0], z[0].T])",
    "np.linalg.outer(u[0, :3], m[0, 0]) + np.linalg.vecdot(x, z)[:, None] + np.tensordot(m, m[0], np.int64(1))",
]

FUNCTIONAL = [
    *(
        f"F.{name}(3 * x)"
        for name in [
            "relu",
            "relu6",
            "sigmoid",
            "tanh",
            "silu",
            "selu",
            "mish",
            "hardsigmoid",
            "hardswish",
            "erf",
            "gelu",
        ]
    ),
    *(f"F.{name}(x)" for name in ["leaky_relu", "elu", "softplus", "glu", "softmax", "log_softmax", "dropout"]),
    "F.gelu(x, 'tanh') + F.softplus(x, 2, 1) + F.prelu(x, r[0]) + F.softmax(x, 1) + F.log_softmax(x, 0)",
    "F.linear(x, z[0], m[0, 0]) + F.linear(r[:, 0], z[0], m[0, 0])[:, None] + F.linear(x, z[0])",
    "F.embedding(z.argmax(1), x[0])",
    "F.layer_norm(x, r[0, 0], z[0, 0]) + F.layer_norm(x, z[0], r[0], axis=1) + F.layer_norm(x)",
    "F.rms_norm(x, r[0, 0]) + F.rms_norm(x, axis=1)",
    "F.group_norm(image, 2, r[0, 0], x[0, 0]) + F.instance_norm(image)",
    "F.batch_norm(x, weight=m[0, 0], bias=m[0, 1]) + F.batch_norm(x, m[0, 0], positive(m[0, 1]), m[0, 2], m[0, 0])",
    "F.batch_norm(x, np.ones(3), np.full(3, 2.0), m[0, 0])",
    "F.conv(image, k[0].reshape(2, 2, 5, 2)[:, :, :3], u[0, :2], (1, 2), ((1, 0), 2), (2, 1), 2)",
    "F.conv(x, m[0].reshape(1, 3, 3), padding=1)",
    "F.conv_transpose(image, k[0].reshape(4, 1, 5, 2), u[0, :2], (2, 3), ((1, 0), 1), (1, 2), 2, (1, 2))",
    "F.max_pool(image, (2, 3), 2, ((0, 1), 1), ceil_mode=True)",
    "F.sum_pool(image, 2, 1, 1, 2)",
    "F.avg_pool(image, 3, 2, 1, ceil_mode=True) + F.avg_pool(image, 3, 2, 1, ceil_mode=True, count_include_pad=False)",
    "F.adaptive_avg_pool(image, (2, 4)) + F.adaptive_avg_pool(image, 1) + F.adaptive_avg_pool(image, (1, 2))[..., :1]",
    "F.attention(q, k, -k) + F.attention(q, k, k, causal=True, scale=0.3) + F.attention(q, k, k, image[0, :3, :, 0])",
    "F.attention(k, q, q, causal=True) + F.attention(k, q, q, image[:, :2, :, :3] > 0)",
    (
        "F.rnn(x, m[:, 0], z[0], m[0], u[0, :3], u[0, 3:], nonlinearity='relu')[0] + F.rnn(x, None, "
        "z[0], m[0])[1][:, None]"
    ),
    (
        "sum(y.sum(1) for y in F.gru(x, u[:, :2], k[0].reshape(10, 4)[:6], x[0].reshape(6, 2), u[0], "
        "-u[0], reverse=True)[1:])"
    ),
    "F.gru(x, None, k[0].reshape(10, 4)[:6], x[0].reshape(6, 2), lengths=z[:, 0].argmax(1), reverse=True)[0]",
    (
        "np.hstack([y.reshape(len(x), -1) for y in F.lstm(x, u[:, :1], u[:, 1:2], image[0, :, 0, :4], "
        "r[0].T, r[0, 0], None, z[:, 0].argmax(1))])"
    ),
]

# ONNX has no operator for these, or their shapes depend on the values.
UNEXPORTABLE = [
    "x[z > 0].sum() + x[z[:, :, 0] > 0].sum(0)",
    "x[np.nonzero(z > 0)].sum() + x[np.where(z < 0)].sum() * 2",
    "F.put(x, z > 0, 2.0)",
    "np.linalg.inv(m + 3 * np.eye(3, dtype=m.dtype))",
    (
        "np.linalg.solve(m + 3 * np.eye(3, dtype=m.dtype), x) + np.linalg.solve(m[0] + 3 * np.eye(3, "
        "dtype=m.dtype), u[0, :3])[:, None]"
    ),
    "np.linalg.solve(m[0] @ m[0].T + m[1] @ m[1].T, x)",
    "np.linalg.matrix_power(m, -2)",
    "np.linalg.slogdet(m).logabsdet * np.linalg.slogdet(m)[0]",
    "np.linalg.cholesky(x @ x.mT + np.eye(3, dtype=x.dtype))",
    "x * np.isclose(x, z, atol=1) * np.searchsorted(np.sort(z[0, 0]), x)",
]

EXPORTABLE = UFUNCS + REDUCTIONS + SHAPING + INDEXING + PRODUCTS + FUNCTIONAL


def build(source):
    """The expression as a function, and one that draws its arguments."""
    names = [name for name in SHAPES if re.search(rf"(?<![\w'.,]){name}(?![\w'])", source)]
    scope = {"np": np, "F": F, "positive": lambda a: a * a + 0.5, "small": lambda a: a / (1.1 + abs(a))}

    def draw(rng, batch, dtype):
        return tuple(rng.standard_normal((batch, *SHAPES[name])).astype(dtype) for name in names)

    return eval(f"lambda {', '.join(names)}: {source}", scope), draw
