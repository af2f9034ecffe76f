"""The comparison with the reference ops once more, compiled for the CPUs that this machine is not."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from minigrad.kernels.cpu.runtime import target

SETTINGS = {
    "AVX-512": {},
    "AVX2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"},
    "generic": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
}
# A CPU without AVX-512 cannot run its instructions. It can run its tiles and masks, which LLVM cuts into what it has.
WIDEN = """
import importlib.util
spec = importlib.util.spec_from_file_location("minigrad.kernels.cpu.runtime.target", "kernels/cpu/runtime/target.py")
wide = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(wide)
wide.NAME, wide.LANES, wide.REGISTERS, wide.CPU = "AVX-512", 16, 32, wide.CPU + ", widened"
"""
PROGRAM = """
import sys, pytest
{prepare}
from minigrad.kernels.cpu.simd.vectors import NAME
assert NAME == {name!r}, NAME
sys.exit(pytest.main(["-qx", "-pno:cacheprovider", "tests/kernels/cpu/test_against_reference.py", "-kmatches"]))
"""


@pytest.mark.skipif(not (target.X86 and target.has("avx2")), reason="needs an x86 CPU with AVX2")
@pytest.mark.parametrize("name", [name for name in SETTINGS if name != target.NAME])
def test_kernels_match_their_references_on(name):
    program = PROGRAM.format(prepare=WIDEN if name == "AVX-512" else "", name=name)
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=Path(__file__).parents[3],
        env=os.environ | SETTINGS[name],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
