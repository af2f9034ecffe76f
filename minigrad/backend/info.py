"""What `minigrad info` reports."""

import importlib
from typing import Any

import minigrad.kernels.host as host
from minigrad.backend import cuda


def describe() -> dict[str, Any]:
    """The backends, the CPU as the kernels see it, the threads and the cache of compiled kernels."""
    target = importlib.import_module("minigrad.kernels.cpu.runtime.target")
    folder = importlib.import_module("minigrad.kernels.cpu.runtime.compiling").cache_folder()
    files = [path for path in folder.rglob("*.nb[ci]") if path.is_file()] if folder else []
    return {
        "backends": {"numpy": "available", "cpu": "available", "cuda": cuda.why_unavailable() or "available"},
        "cpu": target.CPU,
        "vectors": f"{target.NAME}, {target.LANES} floats wide",
        "features": [name for name in ("sse4.2", "avx", "avx2", "fma", "avx512f", "neon") if target.has(name)],
        "threads": host.threads,
        "cache": str(folder) if folder else "none",
        "cached_kernels": sum(path.suffix == ".nbc" for path in files),
        "cache_bytes": sum(path.stat().st_size for path in files),
    }
