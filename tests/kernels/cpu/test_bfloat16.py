"""Products that round their inputs. The instruction is emulated in a fresh process, whatever this CPU has."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad import losses, nn, optim
from minigrad.kernels.cpu import KERNELS
from minigrad.kernels.cpu.runtime import target
from tests.kernels.cpu.test_against_reference import draw, run_kernel, run_reference

ROOT = Path(__file__).parents[3]
rounds = pytest.mark.skipif(not target.BFLOAT16, reason="runs in the process that test_the_emulated_instruction starts")

ASSEMBLY = """
import llvmlite.binding as llvm
from minigrad.kernels.cpu.runtime import compiling, target
assert target.BFLOAT16 == "native"
emit_object = llvm.TargetMachine.emit_object
def show(machine, module):
    print(machine.emit_assembly(module.clone()))
    return emit_object(machine, module)
llvm.TargetMachine.emit_object = show
compiling.fill_cache(["minigrad.kernels.cpu.matmul.bfloat16.multiply_rounded"])
"""


def python(*arguments, **settings):
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def rounded(x):
    """To 8 significant bits, ties to even."""
    fraction, exponent = np.frexp(x.astype(np.float64))
    return np.ldexp(np.rint(fraction * 256) / 256, exponent)


def test_the_emulated_instruction():
    output = python("-m", "pytest", "-qx", "-pno:cacheprovider", __file__, "-krounded", _MINIGRAD_EMULATE_BFLOAT16="1")
    assert "passed" in output and "skipped" not in output


@pytest.mark.skipif(not target.X86, reason="needs LLVM's x86 target")
def test_the_real_instruction_compiles_for_a_cpu_that_has_it(tmp_path):
    features = "+avx,+avx2,+fma,+avx512f,+avx512bw,+avx512dq,+avx512vl,+avx512bf16"
    settings = {"NUMBA_CPU_NAME": "cooperlake", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    lines = python("-c", ASSEMBLY, **settings, MINIGRAD_NUM_THREADS="1", _MINIGRAD_EMULATE_BFLOAT16="").splitlines()
    for name in "vdpbf16ps", "vcvtneps2bf16":
        found = [line for line in lines if name in line]
        assert found and all("%zmm" in line for line in found)


@rounds
def test_a_product_is_that_of_the_rounded_inputs(monkeypatch, rng):
    sizes = [(5, 9, 1), (13, 17, 2), (49, 70, 33), (100, 33, 255), (64, 64, 256), (7, 130, 601), (290, 20, 77)]
    for number, (rows, columns, depth) in enumerate(sizes):
        for a_order in "CF":
            a = np.asarray(rng.standard_normal((rows, depth), np.float32), order=a_order)
            b = np.asarray(rng.standard_normal((depth, columns), np.float32), order="CF"[number % 2])
            with mg.use_matmul_precision("bfloat16"):
                got = run_kernel("stacked_matmul", [a, b], 1 + number % 3, a_order == "C", monkeypatch)
            np.testing.assert_allclose(got, rounded(a) @ rounded(b), atol=1e-4)
            np.testing.assert_allclose(KERNELS["stacked_matmul"](a, b), a.astype(np.float64) @ b, atol=1e-4)


@rounds
def test_special_values_are_rounded_like_any_other():
    payload = np.uint32([0x7FFFFFFF, 0x7F800001]).view(np.float32)  # NaNs that careless rounding would lose
    values = np.concatenate([np.float32([1 + 2**-8, 1 + 3 * 2**-8, -1 - 2**-7, np.inf, 1e38]), payload])
    with mg.use_matmul_precision("bfloat16"), np.errstate(invalid="ignore"):
        got = KERNELS["stacked_matmul"](values[:, None], np.ones((1, 8), np.float32))
        np.testing.assert_equal(got[:, 0], rounded(values))


@rounds
@pytest.mark.parametrize("name", ["linear", "linear_backward", "conv", "conv_backward_input", "conv_backward_weight"])
def test_rounded_kernels_stay_near_their_references(name, monkeypatch):
    changed = 0
    for seed in range(16):
        args = draw(name, seed, large=seed < 6)
        with mg.use_matmul_precision("bfloat16"):
            got = run_kernel(name, args, 1 + seed % 3, seed % 2 == 0, monkeypatch)
        expected = run_reference(name, args)
        for found, wanted in zip(got, expected, strict=True) if isinstance(got, tuple) else [(got, expected)]:
            if wanted is not None:
                error = abs(found - wanted).max() / abs(wanted).max(initial=1)
                assert found.dtype == np.float32 and error < 2e-2, seed
                changed += error > 1e-4
    assert changed


@rounds
def test_a_network_trains_alike_on_rounded_products(rng):
    x, labels = rng.standard_normal((32, 16, 8, 8), np.float32), rng.integers(10, size=32)

    def trained(precision):
        mg.seed(0)
        model = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(1024, 10))
        learner = mg.Learner(model, losses.CrossEntropy(), optim.SGD(lr=0.02))
        with mg.use_matmul_precision(precision):
            for _ in range(10):
                learner.step(x, labels)
        assert all(value.dtype == np.float32 for value in model.state_dict().values())
        return model(x)

    assert 1e-5 < abs(trained("bfloat16") - trained("float32")).max() < 0.05


@pytest.mark.skipif(bool(target.BFLOAT16), reason="this CPU has the instruction")
def test_without_the_instruction_products_stay_float32(rng):
    layer, x = nn.Linear(40, 50), rng.standard_normal((60, 40), np.float32)
    with mg.use_matmul_precision("bfloat16"):
        y = layer(x)
    np.testing.assert_equal(y, layer(x))
