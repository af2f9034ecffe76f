"""Calls of each taped function, in the forms that its arguments can take. The sweeps run the whole table.

A call is source text that starts with its function's name. Its arguments are the variables of `SHAPES`. `positive`,
`small`, `hermitian` and `definite` bring one into a function's domain, and `gaps` puts NaN into it.
"""

import functools
import re

import numpy as np
import scipy.special

from minigrad.autodiff import functional
from minigrad.autodiff.overrides import OVERRIDES, SCIPY_OVERRIDES

SHAPES = {
    **{"s": (), "u": (4,), "v": (7,), "w": (7,), "x": (3, 4), "z": (3, 4), "m": (3, 3), "t": (2, 3, 4)},
    **{"stack": (2, 3, 3), "image": (2, 2, 4, 3), "empty": (0, 3)},
}
MASK = [[True, False, True, True], [True, True, False, True], [False, True, True, True]]


def name_of(function):
    """How a program spells a key of `OVERRIDES`, or None for those that are no function of NumPy's."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"np.{owner.__name__}.{function.__name__}"
    module = "numpy" if isinstance(function, np.ufunc) else getattr(function, "__module__", "")
    if isinstance(function, type) or not module.startswith("numpy"):
        return None
    return f"np{module.removeprefix('numpy')}.{function.__name__}"


SCIPY = sorted(f"special.{name.lstrip('_')}" for name in SCIPY_OVERRIDES)
NUMPY = sorted(filter(None, map(name_of, OVERRIDES)))
TAPED = [*NUMPY, *SCIPY, *(f"F.{name}" for name in functional.__all__)]

_FORMS = {}


def forms(names, *arguments, module="np"):
    for name in names.split():
        _FORMS.setdefault(f"{module}.{name}", []).extend(arguments)


# Ufuncs get their forms by themselves, after their domain.
_POSITIVE = """sqrt log log2 log10 log1p power float_power entr expi exp1 loggamma y0 y1 k0 k1 k0e k1e betaln beta xlogy
xlog1py rel_entr kl_div boxcox zeta gammainc gammaincc yv yn kv kve"""
_BY_DOMAIN = {
    "positive({})": _POSITIVE,
    "small({})": "arcsin arccos arctanh erfinv",
    "small(positive({}))": "erfcinv ndtri logit betainc",
    "({} > 0)": "bitwise_and bitwise_or bitwise_xor invert left_shift right_shift",
    "(1 + positive({}))": "arccosh",
}
_DOMAINS = {name: domain for domain, names in _BY_DOMAIN.items() for name in names.split()}
_BINARY = ["{x}, {z}", "{x}, {u}", "{x}, 2.5", "2, {x}", "{u}, [1, 2, 3, 4]", "{s}, np.float32(2)", "{empty}, {s}"]
_LAST_ONLY = {"betainc": "2, 3.5", "hyp1f1": "2, 3.5"}
_LAST_ONLY.update(dict.fromkeys(["zeta", "gammainc", "gammaincc", "iv", "ive", "jv", "yv", "yn", "kv", "kve"], "2"))

for _name in [*NUMPY, *SCIPY]:
    _module, _short, *_method = _name.split(".")
    _ufunc = getattr(np if _module == "np" else scipy.special, _short)
    _within = {variable: _DOMAINS.get(_short, "{}").format(variable) for variable in SHAPES}
    if _short in _LAST_ONLY:
        _templates = [f"{_LAST_ONLY[_short]}, {{x}}", f"{_LAST_ONLY[_short]}, {{s}}"]
    elif not isinstance(_ufunc, np.ufunc) or _ufunc.signature or _method not in ([], ["outer"]) or _short == "ldexp":
        continue
    elif _method:
        _templates = ["{u}, {x}"]
    elif _ufunc.nin == 1:
        _templates = ["{x}", "{s}", "{empty}"]
    else:
        _templates = _BINARY[:2] if ">" in _within["x"] else _BINARY
    _FORMS[_name] = [template.format(**_within) for template in _templates]

forms("exp", "x, dtype=np.float64")
forms("ldexp", "x, 3", "x, [1, -2, 0, 5]")
forms("real imag angle sinc i0 copy fix round around nan_to_num real_if_close", "x", "s", "empty")
forms("isreal iscomplex isrealobj iscomplexobj isposinf isneginf shape ndim size zeros_like ones_like", "x", "s")
forms("angle", "x, deg=True")
forms("sinc", "x / 10")
forms("round", "x, 1", "100 * x, decimals=-1")
forms("nan_to_num", "gaps(x), nan=2")
forms("astype", "x, np.complex128")
forms("size", "x, -1")
forms("empty_like", "empty")
forms("full_like", "x, 3", "x, s", "x, fill_value=u", "x, 1, dtype=int, shape=(2,)")
forms("where", "x > 0, x, z", "MASK, x, 1.5", "u > 0, 2, x", "s > 0, u, [1, 2, 3, 4]", "x > 0")
forms("select", "[x > 1, z > 0], [x, z * z], -1", "[u > 0], [x], default=s")
forms("clip", "x, -0.5, 1", "x, None, u", "x, a_min=z, a_max=None", "x, [0, 0, -1, -1], 2", "s, 0, 1", "0.1, x, z")
forms("choose", "[0, 1, 1, 0], [x, z]", "[2, 5, -1, 0], x, mode='wrap'", "(x > 0) * 1, [u, s]")
forms("piecewise", "x, [x < -1, x > 1], [np.sin, 2, np.square]", "v, v > 0, [np.sqrt]")

_AXES = ["t", "t, 1", "t, axis=-1, keepdims=True", "t, (0, -1)", "t, keepdims=True", "s"]
_NAN_AXES = [form.replace("t, ", "gaps(t), ") for form in _AXES]
forms("sum prod mean max min amax amin var std ptp average median all any count_nonzero", *_AXES)
forms("nansum nanprod nanmean nanmax nanmin nanvar nanstd nanmedian", *_NAN_AXES)
forms("sum prod mean var std nansum nanmean nanvar all any", "x, 1, where=MASK")
forms("sum prod mean var std nansum", "x, 0, np.complex128", "t, ()")
forms("sum prod max min nanmax", "x, 1, initial=0.5", "x, 0, where=MASK, initial=-1", "empty, 0, initial=2")
forms("sum prod nansum all any", "empty, 0", "empty")
forms("max mean", "empty, 1")
forms("sum max", "s, 0", "s, axis=-1")
forms("var std nanvar", "x, 1, ddof=1", "x, correction=1")
forms("var", "x, 1, mean=z[:, :1]")
forms(
    "average",
    "x, 1, positive(u)",
    "x, weights=positive(z), returned=True",
    "t, (2, 1), positive(x).T",
    "u, 0, [1, 2, 3, 4]",
)
for _reducer in ["add", "multiply", "maximum", "minimum", "fmax", "fmin", "logaddexp", "logical_and", "logical_or"]:
    forms(f"{_reducer}.reduce", "t", "t, axis=-1, keepdims=True", "t, None")
for _reducer in ["add", "multiply", "maximum", "minimum", "fmax", "fmin", "logaddexp", "logaddexp2"]:
    forms(f"{_reducer}.accumulate", "v", "t, axis=-1")
for _reducer in ["add", "multiply", "maximum", "minimum"]:
    forms(f"{_reducer}.reduceat", "v, [0, 3, 4]", "x, [2, 0, 1, 1], axis=-1")
forms("cumsum cumprod", "x", "v", "t, -2", "s", "empty, 0", "x, axis=1, dtype=np.complex128")
forms("nancumsum nancumprod", "gaps(x)", "gaps(x), axis=1")
forms("cumulative_sum cumulative_prod", "v", "x, axis=-1, include_initial=True")
forms("argmax argmin nanargmax nanargmin", "x", "x, -1", "x, axis=0, keepdims=True", "s")
forms("nonzero flatnonzero argwhere", "x * (x > 0)")
forms("isclose allclose", "x, z, atol=1", "u, [1, 2, 3, 4], 1")
forms("array_equal array_equiv isin result_type common_type", "x, z", "x, x")
forms("searchsorted", "np.sort(v), x", "[0, 1], u, side='right'")
forms("digitize", "x, [-1, 0, 1]")
forms("lexsort", "(v, np.sign(w))", "x")
forms("diag_indices_from tril_indices_from triu_indices_from", "m")

forms("sort argsort", "x", "t, 0", "x, axis=None", "v, kind='stable'", "empty")
forms("partition argpartition", "v, 3", "x, (0, 2), axis=-1", "x, 5, None")
forms("unique", "v", "x, return_index=True, return_inverse=True, return_counts=True", "x, axis=0")
_METHODS = ["lower", "higher", "nearest", "midpoint", "hazen", "weibull", "inverted_cdf", "median_unbiased"]
forms("quantile", "t, 0.3", "t, [0, 0.4, 1], -1", "t, [[0.2], [0.9]], (0, 2), keepdims=True", "s, 1.0")
forms("quantile", "v, small(positive(u))", *(f"x, 0.4, axis=1, method={method!r}" for method in _METHODS))
forms("percentile", "x, 30", "x, q=[10, 75], axis=0")
forms("nanquantile", "gaps(t), 0.3, 1", "gaps(x), [0.1, 0.8], method='lower'")
forms("nanpercentile", "gaps(x), 60, axis=1, keepdims=True")
forms("cov corrcoef", "x", "v, w", "x, rowvar=False", "v", "x, [1, 2, 4, 3]")
forms("cov", "x, bias=True", "x, ddof=2, fweights=[1, 2, 3, 1]", "x, aweights=positive(u), fweights=[1, 2, 3, 1]")
forms("bincount", "[0, 3, 3, 1], u", "[1, 1, 0, 1], weights=u, minlength=5")

forms("diff", "x", "x, 2, 0", "x, prepend=0.5", "x, axis=0, append=z", "v, n=0")
forms("ediff1d", "x", "v, to_end=u, to_begin=s")
forms("gradient", "v", "x", "x, 0.5, axis=-1", "t, 2, 0.5, axis=(1, 2), edge_order=2", "x, positive(s)")
forms("gradient", "v, np.cumsum(positive(w))", "x, 2, [0, 1, 3, 4.5], edge_order=2")
forms("trapezoid", "x", "x, u", "x, z, axis=0", "t, dx=s, axis=-2", "u, [0, 1, 3, 4]", "t, x")
forms("unwrap", "4 * v", "3 * x, axis=0, period=2")
forms("interp", "x, np.sort(v), w", "s, [-3, 0, 1, 3], u", "2 * x, [-1, 0, 0.5, 1], u, left=s, right=2")
forms("interp", "4 * x, np.arange(len(v)) + np.tanh(v) / 9, w, period=2.37", "u, [0.0], v[:1]")  # no ties
forms("convolve correlate", "v, u", "v, [1, -2, 1]", "v, w, 'same'")
forms("convolve correlate", *(f"{pair}, {mode!r}" for pair in ("v, u", "u, v") for mode in ("full", "same", "valid")))
forms("linspace logspace", "s, 2, 5", "0, u, 3, endpoint=False", "u, x, num=3, axis=-1", "s, 1, 1", "s, 1, 0")
forms("linspace", "s, 3, 4, retstep=True")
forms("logspace", "0, 1, 3, base=positive(s)")
forms("geomspace", "positive(s), 9, 4", "-1, -positive(u), 3, endpoint=False, axis=1")
forms("polyval", "u, x", "[1, -2, 3], x", "u, 2")
forms("polyadd polysub", "u, v", "v, [1, 2]")
forms("polymul", "u, v")
forms("polyder polyint", "v", "u, 2")
forms("polyint", "u, 2, k=[1, 2]", "u, k=s")
forms("polyfit", "v, w, 2", "u, x.T, 1, w=[1, 2, 1, 3]")
forms("vander", "u", "v, 3, increasing=True", "u, N=0")

forms("reshape", "x, (2, -1)", "x, 12", "t, [4, 6], order='F'", "s, (1, 1)", "empty, (3, 0)")
forms("ravel squeeze transpose atleast_1d atleast_2d atleast_3d flip", "t", "u", "s", "empty")
forms("ravel", "x, order='F'")
forms("squeeze", "x[:1, None], axis=(0, -2)")
forms("expand_dims", "x, -1", "x, axis=(0, 2)")
forms("atleast_2d broadcast_arrays", "u, x, 2.0")
forms("transpose", "t, (1, -1, 0)")
forms("swapaxes moveaxis rollaxis", "t, -1, 0", "t, 0, 2")
forms("moveaxis", "t, (0, 1), (-1, 0)")
forms("matrix_transpose linalg.matrix_transpose fliplr flipud rot90 tril triu", "t", "x")
forms("broadcast_to", "u, (2, 4)", "s, shape=3")
forms("meshgrid", "u, v", "u, [1, 2], v, indexing='ij'")
forms("tile", "x, 2", "u, (2, 1, 2)", "s, 3")
forms("resize", "x, (5, 3)", "v, 3")
forms("repeat", "x, 2", "x, [1, 0, 2], axis=0", "x, 2, -1", "s, 3")
forms("flip", "t, (0, -1)")
forms("roll", "x, 5", "t, (1, -2), axis=(0, 2)", "empty, 1, 0")
forms("rot90", "t, 3, (1, 2)", "x, k=-2")
forms("tril triu", "x, 1", "x, k=-1", "u")
forms("concatenate", "[x, z]", "(x, m), axis=-1", "[x, u, s], None", "[u, [1, 2]]", "[empty, m]", "t")
forms("stack", "[x, z]", "(x, z), axis=-1", "[s, 2.0]")
forms("hstack vstack dstack column_stack", "[x, z]", "(v, w)", "[s, s]")
forms("append", "x, u", "x, z, axis=0", "u, 1")
forms("block", "[[x, m], [z, m]]", "[u, s, 1]")
forms("split array_split", "x, 2, -1", "v, [1, 5]")
forms("array_split", "v, 3")
forms("hsplit vsplit dsplit", "t, [1]")
forms("unstack", "x", "t, axis=-1")
forms("pad", "x, 1", "x, ((0, 1), (2, 0)), constant_values=2.5")
forms("pad", *(f"x, (1, 2), {mode!r}" for mode in ("edge", "reflect", "symmetric", "wrap")))
forms("take", "x, [1, 1, -1]", "x, [[0], [2]], axis=1", "x, 2, 0", "v, [9, -9], mode='wrap'")
forms("take_along_axis", "x, np.argsort(z, stable=True), -1", "x, np.argsort(u, stable=True), axis=None")
forms("compress", "[True, False, True], x, 0", "u > 0, x, axis=-1")
forms("extract", "z > 0, x")
forms("delete", "x, 1", "x, [0, -1], axis=1", "v, slice(1, 5, 2)")
forms("insert", "v, 2, s", "x, 1, u, axis=0", "x, [0, 2, 2], 5, 1", "v, slice(0, 4), u", "[1.0, 2.0], 1, u")
forms("diag diagflat", "u", "x", "u, -1", "x, k=1")
forms("diagonal trace", "x", "t, 1, -1, 1")
forms("linalg.diagonal linalg.trace", "t", "x, offset=-1")
forms("lib.stride_tricks.sliding_window_view", "v, 3", "x, (2, 2)", "t, 2, axis=-1")
forms("apply_along_axis", "np.sum, 1, t", "lambda row: np.outer(row, row[:2]), -2, t")
forms("apply_over_axes", "np.sum, t, (0, -1)")

forms(
    "matmul linalg.matmul dot", "x, z.T", "x, u", "u, x.T", "v, w", "t, x.T", "stack, t", "empty, m", "empty.T, empty"
)
forms("dot inner kron outer", "x, 2.0", "s, u", "u, [1, 2, 3, 4]")
forms("inner kron vdot vecdot linalg.vecdot tensordot linalg.tensordot", "x, z")
forms("vecdot", "x, z, axis=0", "t, u")
forms("matvec", "t, u")
forms("vecmat", "u, x.T")
forms("linalg.outer", "u, v")
forms("tensordot", "t, x.T, 1", "t, x, axes=([-1, 1], [1, 0])", "u, v, 0")
forms("cross linalg.cross", "m, stack", "x, z, axis=0")
forms("cross", "x, u[:3], axisa=0, axisc=0")
_SUMS = ["'ij,kj', x, z", "'...ii->...i', stack", "'bij,jk,->kb', stack, x, s", "'ij->', x"]
forms("einsum", *_SUMS, "x, [0, 1], z, [2, 1], [2, 0]", "t, [..., 30], u, [30]", "m, [1, 0]", "m, [0, 0]")
forms("linalg.multi_dot", "[m, x, z.T]", "[u, x.T, x, u]")
forms("linalg.matrix_power", "m, 3", "stack, -2", "m, 0")
forms("linalg.inv linalg.det linalg.slogdet linalg.eigvals", "m", "stack")
forms("linalg.solve", "m, x", "stack, x", "m, u[:3]", "m, [1, 2, 3]")
forms("linalg.tensorinv", "m, 1")
forms("linalg.tensorsolve", "m[:, None], u[:3]")
forms("linalg.cholesky", "definite(m)", "definite(stack), upper=True")
forms("linalg.eigvalsh", "hermitian(m)", "hermitian(stack), UPLO='U'")
forms("linalg.eigh", "hermitian(m)", "hermitian(stack), 'U'")
forms("linalg.eig", "m", "stack")
forms("linalg.svd linalg.svdvals linalg.qr linalg.pinv linalg.matrix_rank linalg.cond", "m", "x", "x.T", "t")
forms("linalg.svd", "x, full_matrices=False", "t.mT, False", "x, compute_uv=False")
forms("linalg.qr", "x.T, 'complete'", "x, mode='r'")
forms("linalg.pinv", "x, rcond=1e-6", "hermitian(m), hermitian=True")
forms("linalg.lstsq", "x.T, u", "x.T, z.T, rcond=None", "x, m")
forms("linalg.cond", *(f"m, {order}" for order in ("1", "-2", "np.inf", "'fro'", "'nuc'")))
forms("linalg.norm", "t", "s", "empty", "x, axis=0, keepdims=True")
_ORDERS = ("0", "1", "2", "3", "0.5", "-1", "np.inf", "-np.inf")
forms("linalg.norm", *(f"x, {order}, -1" for order in _ORDERS))
forms("linalg.vector_norm", "t", "t, axis=(0, 2), ord=1, keepdims=True")
_ORDERS = ("'fro'", "'nuc'", "1", "-1", "2", "-2", "np.inf", "-np.inf")
forms("linalg.norm", *(f"t, {order}, (2, 0), True" for order in _ORDERS))
forms("linalg.matrix_norm", "t", "x, ord=2", "t, ord='nuc', keepdims=True")

_SIZES = ["v", "x", "x, 6, 0", "x, n=3, norm='ortho'", "v, 9, norm='forward'"]
forms("fft ifft rfft irfft hfft ihfft", *_SIZES, module="np.fft")
_SIZES = ["t", "t, (2, 5), (0, -1)", "t, axes=(2, 1), norm='ortho'"]
forms("fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn", *_SIZES, module="np.fft")
forms("fftshift ifftshift", "x", "t, 1", "t, axes=(0, -1)", module="np.fft")

functions = functools.partial(forms, module="F")
functions(
    "relu relu6 sigmoid tanh silu selu mish hardsigmoid hardswish erf gelu leaky_relu elu softplus",
    "3 * x",
    "s",
    "empty",
)
functions("gelu", "x, 'tanh'")
functions("softplus", "x, 2, 1")
functions("prelu", "x, u")
functions("glu softmax log_softmax", "x", "t, axis=0")
functions("logsumexp", *_AXES, "empty, 1")
functions("dropout", "x")
functions("stop_gradient", "0 * x")
functions("linear", "t, x", "x, z, u[:3]")
functions("matmul", "x, z.T", "stack, t")
functions("einsum", *_SUMS)
functions("embedding", "[[0, 2], [2, 2]], x")
functions("layer_norm", "x", "t, x, z, axis=1")
functions("rms_norm", "x", "x, u")
functions("group_norm", "image, 1, u[:2], u[2:]")
functions("instance_norm batch_norm", "image")
functions("conv conv_transpose", "image, image[:, :, :2, :2], u[:2], 2, 1")
functions("max_pool avg_pool sum_pool adaptive_avg_pool", "image, 2")
functions("attention", "image, image * image, -image", "image, image, image, causal=True")
functions("with_past", "image, -image")
functions("positions", "t")
functions("normalize", "x")
functions("one_hot", "x.real.argmax(1), 4")
functions("interpolate", "image, (5, 2)")
functions("rnn", "t, None, x, m")
functions("gru", "t, None, x, m[:, :1]")
functions("lstm", "stack, None, None, x.T, u[:, None]")
functions("gather", "x, [[0, 0], [3, 1]], 1")
_COMBINERS = (None, "add", "multiply", "max", "min")
functions("put", *(f"v, [0, 2, {2 if reduce else 3}, 5], u, {reduce!r}" for reduce in _COMBINERS))
functions("scatter", "x, [[0, 0], [3, 1]], z[:2, :2], 1, 'add'")
functions("solve_triangular", "m, x", "stack, u[:3], lower=True", "m, x, 'T', unit_diagonal=True", "m, x, 2, True")
functions("cho_solve", "np.tril(m), x", "(np.triu(m), False), u[:3]")
functions("expm", "m", "3 * stack")

# Vectors whose sign or phase is free count by what does not depend on it.
_SETTLED = {"np.linalg.eig", "np.linalg.eigh", "np.linalg.svd", "np.linalg.qr"}
CALLS = [f"{name}({form})" for name in TAPED for form in _FORMS.get(name, ())]


def function_of(call):
    return call.partition("(")[0]


POOLS = {
    "zeros": [0.0],
    "some zeros": [0.0, 0.0, -2.0, 0.5, 3.0],
    "ties": [1.0, 1.0, -1.0],
    "huge": [1e9, -1e9, 1e9, 3e4, 1.0],
    "infinite": [np.inf, -np.inf, 1.0, -2.0, 0.5, 0.0],
}


_ITERATIVE = r"svd|eig|pinv|lstsq|polyfit|rank|cond|norm.*(nuc|2)"  # LAPACK may never return from an infinity


def edges(call):
    """Arguments for a call that are drawn from each pool."""
    rng, shapes = np.random.default_rng(0), build(call)[1]
    for pool, values in POOLS.items():
        may_hang = pool == "infinite" and re.search(_ITERATIVE, call)
        may_hang = may_hang or (pool in ("huge", "infinite") and "hyp1f1" in call)  # nor may SciPy
        if not may_hang and "empty" not in call:
            yield pool, [np.array(rng.choice(values, shape)) for shape in shapes]


def without_domain(call):
    """The call of a ufunc as it also meets the ends of its domain."""
    return re.sub(r"\b(positive|small)\(", "(", call) if function_of(call).split(".")[1] in _DOMAINS else call


def helpers(library):
    """What a call may use beside the library itself."""

    def adjoint(a):
        return library.conj(library.swapaxes(a, -1, -2))

    return {
        "MASK": MASK,
        "positive": lambda a: a * a + 0.5,
        "small": lambda a: a / (1.1 + abs(a)),
        "hermitian": lambda a: a + adjoint(a),
        "definite": lambda a: a @ adjoint(a),
        "gaps": lambda a: library.where(library.asarray(MASK) if library is not np else MASK, a, np.nan),
    }


SCOPE = {"np": np, "special": scipy.special, "F": functional, **helpers(np)}


def build(call, scope=SCOPE):
    """The call as a function that returns a list of arrays, and the shapes of its arguments."""
    names = [name for name in SHAPES if re.search(rf"(?<![\w'.]){name}(?![\w'=])", call.partition("(")[2])]
    function = eval(f"lambda {', '.join(names)}: {call}", dict(scope))

    def results(*args):
        y = function(*args)
        y = list(y) if isinstance(y, tuple | list) else [y]
        return [abs(each) ** 2 if function_of(call) in _SETTLED else each for each in y]

    return results, [SHAPES[name] for name in names]
