"""Every taped function beside PyTorch at zeros, ties, huge values and infinities.

Where PyTorch's gradient is a number, ours is the same; where it is infinite, ours is no number; where it is NaN, ours
may be better. The exceptions are in `DELIBERATE`, and in the manual.
"""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import minigrad as mg
from tests.autodiff.calls import CALLS, TAPED, build, edges, function_of, helpers, without_domain
from tests.autodiff.test_sweep import UNLIKE_NUMPY

pytestmark = pytest.mark.peers
torch = pytest.importorskip("torch")
torch_numpy = pytest.importorskip("torch._numpy")  # NumPy's functions, written with PyTorch's

FINITE = ["zeros", "some zeros", "ties", "huge"]
_DELIBERATE = {
    "prod cumprod accumulate convolve correlate multi_dot prelu hardswish": ["infinite"],
    "log_ndtr attention pinv": ["huge"],
    "gradient": ["ties"],
    "ldexp arccosh fmax fmin clip median quantile percentile nanquantile nanpercentile psi": [*FINITE, "infinite"],
    "det eig eigvals eigh eigvalsh svd svdvals qr cond lstsq slogdet": [*FINITE, "infinite"],
}
DELIBERATE = {name: pools for names, pools in _DELIBERATE.items() for name in names.split()}
MANUAL = Path(__file__).parents[2] / "docs" / "numpy.md"


def bare(x):
    return x.tensor if isinstance(x, torch_numpy.ndarray) else x


def on_tensors(function):
    def call(*args, **settings):
        args = [torch.tensor(arg, dtype=torch.float64) if isinstance(arg, list) else bare(arg) for arg in args]
        return function(*args, **{name: bare(setting) for name, setting in settings.items()})

    return call


def of_numbers(function):
    """For a function that takes no Python numbers."""
    return lambda *args: function(*map(torch.as_tensor, args))


class Library(SimpleNamespace):
    """Our own spellings of PyTorch's counterparts, and else those of the same name in these modules."""

    def __init__(self, *modules, **own):
        super().__init__(**{name: f if isinstance(f, Library) else on_tensors(f) for name, f in own.items()})
        self._modules = modules

    def __getattr__(self, name):
        for module in self._modules:
            if hasattr(module, name):
                return getattr(module, name) if "_numpy" in module.__name__ else on_tensors(getattr(module, name))
        raise NotImplementedError(name)


class Ufunc(Library):
    def __init__(self, function, **methods):
        super().__init__(**methods)
        self._function = function

    def __call__(self, *args, **settings):
        return self._function(*args, **settings)


def reduction(function, **fixed):
    return lambda a, axis=None, keepdims=False: function(a, dim=axis, keepdim=keepdims, **fixed)


def quantile(function, whole):
    def call(a, q, axis=None, keepdims=False, method="linear"):
        return function(a, torch.as_tensor(q, dtype=a.dtype) / whole, axis, keepdims, interpolation=method)

    return call


def scatter(x, index, values, reduce):
    if reduce is None:
        return x.scatter(0, index.long(), values)
    names = {"add": "sum", "multiply": "prod", "max": "amax", "min": "amin"}
    return x.scatter_reduce(0, index.long(), values, names[reduce])


nn = torch.nn.functional
NUMPY = Library(
    torch_numpy,
    linalg=Library(torch_numpy.linalg, torch.linalg),
    nansum=reduction(torch.nansum),
    nanmean=reduction(torch.nanmean),
    median=reduction(torch.quantile, q=0.5),
    quantile=quantile(torch.quantile, 1),
    nanquantile=quantile(torch.nanquantile, 1),
    percentile=quantile(torch.quantile, 100),
    nanpercentile=quantile(torch.nanquantile, 100),
    nan_to_num=torch.nan_to_num,
    trapezoid=lambda y, x=None, axis=-1: torch.trapezoid(y, dim=axis) if x is None else torch.trapezoid(y, x, dim=axis),
    vecdot=lambda a, b, axis=-1: torch.linalg.vecdot(a, b, dim=axis),
    cross=lambda a, b, axis=-1: torch.linalg.cross(*torch.broadcast_tensors(a, b), dim=axis),
    add=Ufunc(torch_numpy.add, reduce=lambda a: a.sum(0), accumulate=lambda a: a.cumsum(0)),
    multiply=Ufunc(torch_numpy.multiply, reduce=lambda a: a.prod(0), accumulate=lambda a: a.cumprod(0)),
    maximum=Ufunc(torch_numpy.maximum, reduce=lambda a: a.amax(0)),
    minimum=Ufunc(torch_numpy.minimum, reduce=lambda a: a.amin(0)),
    logaddexp=Ufunc(torch_numpy.logaddexp, reduce=lambda a: a.logsumexp(0), accumulate=lambda a: a.logcumsumexp(0)),
    frexp=torch.frexp,
)
SPECIAL = Library(torch.special, log_expit=nn.logsigmoid, zeta=of_numbers(torch.special.zeta))
FUNCTIONAL = Library(
    nn,
    torch,
    gelu=lambda x, approximate="none": nn.gelu(x, approximate=approximate),
    softmax=lambda x, axis=-1: torch.softmax(x, axis),
    log_softmax=lambda x, axis=-1: torch.log_softmax(x, axis),
    logsumexp=lambda x, axis=(), keepdims=False: torch.logsumexp(x, axis or tuple(range(x.ndim)), keepdims),
    dropout=lambda x: x,
    layer_norm=lambda x: nn.layer_norm(x, x.shape[-1:]),
    rms_norm=lambda x, weight=None: nn.rms_norm(x, x.shape[-1:], weight, 1e-6),
    batch_norm=lambda x: nn.batch_norm(x, None, None, training=True),
    conv=nn.conv2d,
    conv_transpose=nn.conv_transpose2d,
    max_pool=nn.max_pool2d,
    avg_pool=nn.avg_pool2d,
    adaptive_avg_pool=nn.adaptive_avg_pool2d,
    attention=lambda q, k, v, causal=False: nn.scaled_dot_product_attention(q, k, v, is_causal=causal),
    put=scatter,
    sum_pool=lambda x, size: nn.avg_pool2d(x, size, divisor_override=1),
    embedding=lambda ids, weight: nn.embedding(ids.long(), weight),
    gather=lambda x, index, axis: x.gather(axis, index.long()),
    expm=torch.linalg.matrix_exp,
    solve_triangular=lambda a, b: torch.linalg.solve_triangular(a, b, upper=True),
)
SCOPE = {"np": NUMPY, "special": SPECIAL, "F": FUNCTIONAL, **helpers(torch_numpy)}


def weighted(ys, convert):
    rng = np.random.default_rng(1)
    return sum((y * convert(rng.uniform(1, 2, tuple(y.shape)))).real.sum() for y in ys)


def pytorchs(call, args):
    """Its gradients. None if it has none, or if its function of this name computes something else than NumPy's."""
    leaves = [torch.tensor(arg, requires_grad=True) for arg in args]
    try:
        ys = [bare(y) for y in build(call, SCOPE)[0](*map(torch_numpy.asarray, leaves))]
        for y, expected in zip(ys, build(call)[0](*args), strict=True):
            np.testing.assert_allclose(y.detach().resolve_conj().numpy(), expected, rtol=1e-6, atol=1e-9, strict=True)
        loss = weighted([y for y in ys if y.requires_grad], torch.tensor)
        return [grad.numpy() for grad in torch.autograd.grad(loss, leaves, materialize_grads=True)]
    except Exception:
        return None


def ours(call, args):
    def loss(*args):
        return weighted([y for y in build(call)[0](*args) if isinstance(y, mg.Tensor)], np.asarray)

    try:
        return mg.grad(loss, tuple(range(len(args))))(*args)
    except mg.MinigradError:
        return [np.full_like(arg, np.nan) for arg in args]


def differences(call, args, expected):
    for grad, wanted in zip(ours(call, args), expected, strict=True):
        scale = abs(wanted[np.isfinite(wanted)]).max(initial=0)
        same = np.isclose(grad, wanted, rtol=1e-6, atol=1e-9 * (1 + scale)) | (np.isinf(wanted) & np.isnan(grad))
        if (wrong := ~np.isnan(wanted) & ~same).any():
            yield f"{grad[wrong][:3]} and not {wanted[wrong][:3]}"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TAPED)
def test_gradients_at_the_edges_are_pytorchs(name):
    compared, found = 0, []
    for call in [without_domain(call) for call in CALLS if function_of(call) == name]:
        for pool, args in edges(call):
            if (expected := pytorchs(call, args)) is None:
                continue
            compared += 1
            if pool not in DELIBERATE.get(name.rpartition(".")[2], ()):
                found += [f"{call} at {pool}: {difference}" for difference in differences(call, args, expected)]
    assert not found
    if not compared:
        pytest.skip("PyTorch has no such gradient")


def test_the_manual_names_each_deliberate_difference():
    table = MANUAL.read_text(encoding="utf-8").partition("## Deliberate differences")[2]
    names = {*DELIBERATE, *(name.rpartition(".")[2] for name in UNLIKE_NUMPY)}
    assert names <= set(" ".join(re.findall(r"^\| `([\w ]+)`", table, re.MULTILINE)).split())
