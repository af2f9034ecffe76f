"""Every kernel compiles under NVIDIA's own compiler, called as CuPy calls it. That needs no GPU."""

import functools
import io
import re
from pathlib import Path

import pytest

from tests.kernels.cuda.comparing import family
from tests.kernels.cuda.stand_in import require

FILES = sorted(path.stem for path in (Path(__file__).parents[3] / "kernels" / "cuda").glob("*.cu"))
RAW_MODULE_OPTIONS = ("--std=c++17", "-ftz=true", "--device-as-default-execution-space")
IN_DOUBLE = {"squared_norm", "watch_loss"}
MOST_THREADS = 512  # that any launch asks for
REGISTERS_A_BLOCK = 65536


@pytest.fixture(scope="module")
def nvrtc():
    """CuPy's own compile function. As a fixture of wider scope, it imports CuPy before the stand-in takes its name."""
    try:
        from cupy.cuda import compiler

        compiler.nvrtc.getVersion()
    except (ImportError, RuntimeError, OSError):
        compiler = None
    require(compiler, "CuPy and NVRTC (pip install cupy-cuda13x nvidia-cuda-nvrtc)")

    @functools.cache
    def compile_(code, architecture, *more):
        options = (*RAW_MODULE_OPTIONS, f"-arch={architecture}", *more)
        program, log = compiler._NVRTCProgram(code, method="cubin" if "sm" in architecture else "ptx"), io.StringIO()
        return program.compile(options, log)[0], log.getvalue()

    return compile_


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", FILES)
def test_compiles_to_machine_code(name, architecture, nvrtc, gpu):
    source = family(name).SOURCE
    binary, log = nvrtc(source.code, architecture, "--ptxas-options=-v")
    assert binary.startswith(b"\x7fELF")
    assert "warning" not in log
    assert set(re.findall(r"Compiling entry function '(\w+)'", log)) == source.kernels.keys()
    assert max(map(int, re.findall(r"Used (\d+) registers", log))) * MOST_THREADS <= REGISTERS_A_BLOCK
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", log)) == {"0"}


@pytest.mark.parametrize("name", FILES)
def test_the_launcher_and_the_compiler_agree_on_each_parameter(name, nvrtc, gpu):
    launcher, source = family("launcher"), family(name).SOURCE
    ptx = nvrtc(source.code, "compute_80")[0].decode()
    entries = dict(part.split("(", 1) for part in ptx.split(".entry ")[1:])
    assert entries.keys() == source.kernels.keys()
    for kernel, text in entries.items():
        parameters = re.findall(r"\.param .*?\.[a-z](\d+) .*?_param_\d+(?:\[(\d+)\])?", text.partition(")")[0])
        declared = launcher.declarations(source.kernels[kernel], ",")
        sizes = [int(bits) // 8 * int(count or 1) for bits, count in parameters]
        assert sizes == [source.layout(kind).itemsize for kind, _ in declared], kernel
        assert (".f64" in text) == (kernel in IN_DOUBLE), f"{kernel} computes in double"


def test_the_launcher_and_the_compiler_agree_on_the_optimizers_table(nvrtc, gpu):
    source = family("optimizers").SOURCE
    size = source.layout("Slot").itemsize
    assert nvrtc(f"{source.code}\nstatic_assert(sizeof(Slot) == {size});", "compute_80")[0]
