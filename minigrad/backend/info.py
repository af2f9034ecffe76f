"""What `minigrad info` reports."""

import importlib
from typing import Any

import minigrad.kernels.host as host
from minigrad.backend import cpu, cuda


def describe() -> dict[str, Any]:
    """The backends, the CPU as the kernels see it, the threads and the cache of compiled kernels."""
    folder = host.cache_folder()
    obstacles = {"numpy": None, "cpu": cpu.why_unavailable(), "cuda": cuda.why_unavailable()}
    files = [path for path in folder.rglob(f"*{host.KERNEL_SUFFIX}") if path.is_file()] if folder else []
    return {
        "backends": {name: obstacle or "available" for name, obstacle in obstacles.items()},
        **({} if obstacles["cpu"] else _processor()),
        "threads": host.threads,
        "cache": str(folder) if folder else "none",
        "cached_kernels": len(files),
        "cache_bytes": sum(path.stat().st_size for path in files),
    }


def _processor() -> dict[str, Any]:
    target = importlib.import_module("minigrad.kernels.cpu.runtime.target")
    features = "sse4.2", "avx", "avx2", "fma", "avx512f", "avx512bf16", "neon"
    return {
        "cpu": target.CPU,
        "vectors": f"{target.NAME}, {target.LANES} floats wide",
        "features": [name for name in features if target.has(name)],
        "bfloat16_products": target.BFLOAT16 or "computed in float32, since this CPU lacks AVX-512 BF16",
    }
