"""Benchmarks beside PyTorch, JAX and ONNX Runtime. Run `minigrad bench`, or `python -m bench --help` in a checkout."""
