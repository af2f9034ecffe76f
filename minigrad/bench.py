"""In a checkout the benchmarks stand beside the package. A wheel installs them inside it, and hides this file."""

from pathlib import Path

__path__ = [str(Path(__file__).resolve().parent.parent / "bench")]
