"""Benchmarks beside PyTorch, JAX and ONNX Runtime. Run `python -m bench --help` in a checkout."""
