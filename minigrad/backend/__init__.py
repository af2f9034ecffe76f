"""Which array library holds the numbers, and which kernels work on them.

| Name    | Arrays | Ops                                  |
|---------|--------|--------------------------------------|
| `numpy` | NumPy  | the reference in `minigrad.ops`      |
| `cpu`   | NumPy  | Numba kernels over the reference     |
| `cuda`  | CuPy   | CUDA kernels over the reference      |
"""
