"""The CPU that Numba compiles for. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES choose another than this machine's."""

import os
import platform

import llvmlite.binding
from numba.core import config
from numba.core.codegen import get_host_cpu_features

CPU = config.CPU_NAME or llvmlite.binding.get_host_cpu_name()
FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
X86 = platform.machine().lower() in ("x86_64", "amd64")


def has(feature: str) -> bool:
    return f"+{feature}" in FEATURES.split(",")


# The floats in a vector register, and how many such registers there are.
if has("avx512f"):
    NAME, LANES, REGISTERS = "AVX-512", 16, 32
elif has("avx2"):
    NAME, LANES, REGISTERS = "AVX2", 8, 16
elif platform.machine().lower() in ("aarch64", "arm64"):
    NAME, LANES, REGISTERS = "NEON", 4, 32
else:
    NAME, LANES, REGISTERS = "generic", 4, 16

# Whether products can round to bfloat16. The slow emulation is for tests, and to see what rounding does to a model.
BFLOAT16: str | None = None
if os.environ.get("_MINIGRAD_EMULATE_BFLOAT16") == "1":
    BFLOAT16 = "emulated"
elif has("avx512f") and has("avx512bf16"):
    BFLOAT16 = "native"
