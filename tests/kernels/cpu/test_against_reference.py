"""Every CPU kernel against its reference op, with a guard page at one end of every array that it sees."""

import inspect
import sys
from functools import partial

import numpy as np
import pytest

import minigrad as mg
from minigrad.core.trees import leaves, map_leaves
from minigrad.kernels import host
from minigrad.kernels.cpu import KERNELS
from minigrad.kernels.cpu.conv import winograd_wide
from minigrad.kernels.cpu.conv.windows import Geometry
from minigrad.kernels.cpu.runtime import capture, memory, thread_pool
from minigrad.ops.op import OPS
from tests.kernels.cpu.cases import CASES, reference
from tests.kernels.cpu.draw import Draw
from tests.kernels.cpu.guarded import guarded_copy, guarded_empty


def each_array(function, tree):
    if isinstance(tree, list):
        return [each_array(function, item) for item in tree]
    return function(tree) if isinstance(tree, np.ndarray) else tree


def draw(name, seed, **options):
    with mg.use_backend("numpy"), np.errstate(all="ignore"):
        return list(CASES[name](Draw(seed, **options)))


def run_reference(name, args):
    """In float64, so that its own rounding does not count against the kernel."""
    args = each_array(lambda x: x.astype(np.float64 if x.dtype == np.float32 else x.dtype), args)
    with mg.use_backend("numpy"):
        result = reference(name, *args)
    return args if result is None else result


def run_kernel(name, args, threads, at_end, monkeypatch):
    monkeypatch.setattr(host, "threads", threads)
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("minigrad.kernels.cpu.") and module is not memory and hasattr(module, "empty"):
            monkeypatch.setattr(module, "empty", partial(guarded_empty, at_end=at_end))
    given = each_array(partial(guarded_copy, at_end=at_end), args)
    with np.errstate(all="ignore"):
        result = KERNELS[name](*given)
    if result is None:  # an optimizer's step, whose result is its arguments
        return given
    for before, after in zip(args, given, strict=True):
        np.testing.assert_equal(after, before, err_msg="an input was written to")
    return result


def assert_close(got, expected, where):
    if isinstance(expected, tuple | list):
        assert len(got) == len(expected)
        for position, pair in enumerate(zip(got, expected, strict=True)):
            assert_close(*pair, f"{where}, item {position}")
    elif np.asarray(expected).dtype.kind != "f":
        np.testing.assert_equal(got, expected, err_msg=where)
    else:
        assert np.shape(got) == np.shape(expected), where
        assert not isinstance(got, np.ndarray) or got.dtype == np.float32, where
        finite = np.isfinite(expected)
        np.testing.assert_equal(np.isfinite(got), finite, err_msg=where)
        got, expected = np.asarray(got)[finite], np.asarray(expected)[finite]
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5 * abs(expected).max(initial=1), err_msg=where)


def test_every_kernel_has_a_case_and_the_signature_of_its_op():
    assert set(KERNELS) == set(CASES)
    for name, kernel in KERNELS.items():
        assert len(inspect.signature(kernel).parameters) == len(inspect.signature(OPS[name].reference).parameters), name


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("kind", "seeds"), [("small", 24), ("large", 6), ("spoiled", 9)])
def test_kernel_matches_reference(name, kind, seeds, monkeypatch):
    for seed in range(seeds):
        args = draw(name, seed, large=kind == "large", spoiled=kind == "spoiled")
        got = run_kernel(name, args, 1 + seed % 3, seed % 2 == 0, monkeypatch)
        if kind == "spoiled" and name == "squared_norm":
            assert got is NotImplemented
        elif got is NotImplemented and name == "mean_cross_entropy":
            assert not np.isfinite(run_reference(name, args)[0])
        else:
            assert got is not NotImplemented, f"seed {seed} was declined"
            assert_close(got, run_reference(name, args), f"seed {seed}")


@pytest.mark.parametrize("name", CASES)
def test_empty_batches_are_right_or_left_to_the_reference(name, monkeypatch):
    args = draw(name, 0, empty=True)
    got = run_kernel(name, args, 2, True, monkeypatch)
    if got is not NotImplemented:
        assert_close(got, run_reference(name, args), name)


@pytest.mark.parametrize("name", CASES)
def test_the_same_threads_give_the_same_bits(name, monkeypatch):
    args = draw(name, 1, large=True)
    np.testing.assert_equal(*(run_kernel(name, args, 3, at_end, monkeypatch) for at_end in (True, False)))


def replayed(name, args):
    """The kernel's result by launches that were captured on other numbers, or None if it does not offer any."""
    given = each_array(lambda x: x.copy("K"), args)
    arrays = [(x, real) for x, real in zip(leaves(given), leaves(args), strict=True) if isinstance(x, np.ndarray)]
    for x, real in arrays:
        x[...] = real * 0.5 if x.dtype.kind == "f" else np.roll(real, 1)
    y, captured = capture.run(KERNELS[name], given, capture.Arena())
    if y is NotImplemented or not (captured.replayable and captured.launches):
        return None
    for x, real in arrays:
        x[...] = real
    new = {}
    for function, taken, on_host, result in captured.launches:
        pool = () if on_host else (thread_pool.SERIAL if taken[0] == 1 else thread_pool.get_pool(host.threads),)
        new[id(result)] = function(*(each.control for each in pool), *taken)
    return map_leaves(lambda leaf: None if leaf is None else new.get(id(leaf), leaf), y)


@pytest.mark.parametrize("name", [name for name in CASES if not name.endswith("_step")])
def test_captured_launches_hold_all_of_a_kernels_work(name, monkeypatch):
    for seed in range(12):
        monkeypatch.setattr(host, "threads", 1 + seed % 3)
        args = draw(name, seed, large=seed % 3 == 1)
        with np.errstate(all="ignore"):
            if (got := replayed(name, args)) is not None:
                assert_close(got, run_reference(name, args), f"seed {seed}")


@pytest.mark.parametrize("name", CASES)
def test_an_array_of_the_wrong_size_or_dtype_never_leads_outside(name, monkeypatch):
    """Each array in turn is cut short. The kernel declines, or (where the size is free) agrees with the reference."""
    args = draw(name, 2, large=True)
    for position, arg in enumerate(args):
        x = arg[0] if isinstance(arg, list) else arg
        if not isinstance(x, np.ndarray):
            continue
        for changed in [x.astype(np.float16), *(np.delete(x, 0, axis) for axis in range(x.ndim))]:
            wrong = [*args[:position], [changed, *arg[1:]] if isinstance(arg, list) else changed, *args[position + 1 :]]
            got = run_kernel(name, wrong, 2, True, monkeypatch)
            if changed.dtype == np.float16:
                assert got is NotImplemented
            elif got is not NotImplemented:
                assert_close(got, run_reference(name, wrong), f"argument {position}")


@pytest.mark.parametrize("name", ["conv", "conv_backward_input", "conv_backward_weight"])
@pytest.mark.parametrize(
    ("x_shape", "filters", "padding"),
    [((9, 272, 4, 4), 256, ((1, 1), (1, 1))), ((6, 208, 5, 4), 336, ((0, 2), (2, 0)))],
)
def test_many_channels_on_small_images(name, x_shape, filters, padding, monkeypatch):
    d, settings = Draw(filters), ((1, 1), padding, (1, 1), 1)
    x, weight, dy = d.array(*x_shape), d.array(filters, x_shape[1], 3, 3), d.array(x_shape[0], filters, *x_shape[2:])
    assert winograd_wide.suits(Geometry(x_shape[2:], (3, 3), *settings[:3]), len(x), x_shape[1], filters)
    args = {
        "conv": [x, weight, d.array(filters), *settings],
        "conv_backward_input": [dy, weight, x_shape, *settings],
        "conv_backward_weight": [dy, x, weight.shape, *settings],
    }[name]
    expected = run_reference(name, args)
    assert_close(replayed(name, args), expected, name)
    for threads, at_end in (1, False), (3, True):
        assert_close(run_kernel(name, args, threads, at_end, monkeypatch), expected, name)
