"""The one contract, checked on every public module. A new module fails here until it has a case.

Cases are in the files `*_cases.py` beside this one.
"""

import copy
import importlib
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.core.module import walk
from tests.nn.arrays import Recorder, assert_same, is_float, map_arrays, scramble, snapshot

CASES = [
    case
    for path in sorted(Path(__file__).parent.glob("*_cases.py"))
    for case in importlib.import_module(f"tests.nn.{path.stem}").CASES
]
with mg.use_backend("numpy"):
    KINDS = [type(case.build()) for case in CASES]
PUBLIC = [
    item for item in map(nn.__getattribute__, nn.__all__) if isinstance(item, type) and issubclass(item, nn.Module)
]
FLOAT32 = 5e-5


@pytest.fixture(
    params=CASES, ids=[f"{kind.__name__} {case.label}".strip() for kind, case in zip(KINDS, CASES, strict=True)]
)
def case(request):
    return request.param


@pytest.fixture
def module(case, backend, rng):
    return scramble(case.build(), rng)


@pytest.fixture
def x(case, backend, rng):
    return map_arrays(mg.asarray, case.x(rng))


def gradient_for(y, prepare=lambda array: array):
    """A random dy: all ones would hide a gradient that is summed over the wrong axis."""
    rng = np.random.default_rng(1)

    def draw(array):
        return prepare(mg.asarray(rng.standard_normal(array.shape), array.dtype)) if is_float(array) else None

    return map_arrays(draw, y)


def step(module, x, prepare=lambda array: array):
    """y, dx and grads of one training pass from a fixed seed. `prepare` changes how x and dy lie in memory."""
    mg.seed(1)
    y, trace = module.traced_forward(map_arrays(prepare, x))
    return y, *module.backprop(trace, gradient_for(y, prepare))


def in_float64(x):
    return map_arrays(lambda array: array.astype(np.float64) if is_float(array) else array, x)


def read_only(array):
    array = array.copy()
    if isinstance(array, np.ndarray):  # CuPy has no such flag
        array.flags.writeable = False
    return array


def scattered(array):
    """The same values, with the axes transposed in memory, and each reversed and stepped."""
    view = (
        mg.xp(array)
        .zeros([2 * size for size in array.shape[::-1]], array.dtype)
        .T[(slice(None, None, -2),) * array.ndim]
    )
    view[...] = array
    return view


def channels_last(array):
    library = mg.xp(array)
    return library.moveaxis(library.moveaxis(array, 1, -1).copy(), -1, 1) if array.ndim > 2 else array


@pytest.mark.parametrize("kind", PUBLIC, ids=lambda kind: kind.__name__)
def test_every_public_module_has_a_case(kind):
    abstract = kind in (nn.Module, nn.Taped)  # these have no behaviour until they are subclassed
    assert any(issubclass(built, kind) if abstract else built is kind for built in KINDS), "add it to a *_cases.py"


def test_gradcheck_finds_the_contract_kept_and_the_gradients_right(module, x):
    assert mg.gradcheck(module, x, rtol=1e-6, samples=6)


def test_gradients_in_inference_match_finite_differences(module, x):
    with mg.inference(module):
        assert mg.gradcheck(module, x, rtol=1e-6, samples=0)


def test_second_derivatives_match_finite_differences(case, rng):
    with mg.use_backend("numpy"):
        assert mg.gradcheck(scramble(case.build(), rng), case.x(rng), order=2, rtol=1e-5, samples=0)


def test_float32_and_float64_each_keep_their_dtype_and_agree(module, x):
    double = step(copy.deepcopy(module).astype(np.float64), in_float64(x))
    single = step(module, x)
    assert {array.dtype.name for array in snapshot(single).values() if is_float(array)} == {"float32"}
    assert {array.dtype.name for array in snapshot(double).values() if is_float(array)} == {"float64"}
    assert {array.dtype.name for array in snapshot((module(x), module.state_dict())).values() if is_float(array)} == {
        "float32"
    }
    assert_same(single, double, FLOAT32)


@pytest.mark.parametrize("prepare", [read_only, scattered, channels_last])
def test_views_and_read_only_arrays_act_as_copies(module, x, prepare):
    assert_same(step(copy.deepcopy(module), x, prepare), step(module, x), FLOAT32)


def test_forward_changes_nothing_and_is_traced_forward_in_inference(module, x):
    before, stream = snapshot((x, module.state_dict())), mg.random.get_state()
    y = module.forward(x)
    with mg.inference(module):
        assert_same(module.traced_forward(x)[0], y, FLOAT32)
    assert_same(module(x), y)
    assert_same(snapshot((x, module.state_dict())), before)
    assert mg.random.get_state() == stream


def test_a_trace_outlives_other_passes_and_backprop_changes_nothing(case, module, x, rng):
    weights = snapshot({path: parameter.data for path, parameter in module.parameters().items()})
    y, trace = module.traced_forward(x)
    dy = gradient_for(y)
    before, stream = snapshot((x, y, dy, trace, module.state_dict())), mg.random.get_state()
    first = module.backprop(trace, dy)
    assert_same(snapshot((x, y, dy, trace, module.state_dict())), before)
    assert mg.random.get_state() == stream

    kept = snapshot((y, first))
    step(module, map_arrays(mg.asarray, case.x(rng)))
    assert_same(snapshot((y, first)), kept)
    assert_same(module.backprop(trace, dy), first, 1e-6)
    assert_same(module.backprop_params(trace, dy), first[1], FLOAT32)
    assert_same(snapshot({path: parameter.data for path, parameter in module.parameters().items()}), weights)


def test_update_hands_over_each_gradient_once(module, x):
    grads, recorder = step(module, x)[2], Recorder()
    module.update(recorder, grads)
    members = dict(walk(module))
    expected = [(id(members[path]), id(grad)) for path, grad in mg.flatten(grads).items()]
    assert sorted((id(parameter), id(grad)) for parameter, grad, _ in recorder.calls) == sorted(expected)


def test_an_empty_batch_gives_an_empty_output_and_zero_gradients(module, x):
    if isinstance(x, tuple):
        pytest.skip("which items of a tuple have a batch axis is the layer's own business")
    before, full = module.state_dict(), module(x)
    y, _, grads = step(module, x[:0])
    assert y.shape == (0, *full.shape[1:])
    assert not any(grad.any() for grad in snapshot(grads).values())
    assert_same(module.state_dict(), before)


def test_a_saved_module_loads_into_a_fresh_one(case, module, x, tmp_path):
    step(module, x)
    mg.save(tmp_path / "module.h5", module)
    fresh = case.build()
    mg.load(tmp_path / "module.h5", fresh)
    assert_same(fresh.state_dict(), module.state_dict())
    assert_same(fresh(x), module(x))
    assert repr(fresh) == repr(module)


def test_rand_params_depends_on_the_generator_alone(case, module):
    other = case.build()
    for each in (module, other):
        each.rand_params(np.random.default_rng(2))
    assert_same(*({path: parameter.data for path, parameter in each.parameters().items()} for each in (module, other)))
