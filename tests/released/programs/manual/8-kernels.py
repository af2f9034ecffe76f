# docs/course/8-kernels.md:10
import numba
import numpy as np

import minigrad as mg
from minigrad import nn

SIZE = 1_000_000
rng = np.random.default_rng(0)
x = rng.standard_normal(SIZE, np.float32)


def softsign(x):
    return x / (1 + abs(x))


def softsign_backward(dy, x):
    return dy / (1 + abs(x)) ** 2

# docs/course/8-kernels.md:38
ONE = np.float32(1)  # a plain 1 would make Numba compute in float64


@numba.njit(error_model="numpy")  # no test for division by zero, so the loop can use vector instructions
def softsign_loop(x, y):
    for i in range(len(x)):
        y[i] = x[i] / (ONE + abs(x[i]))


def softsign_cpu(x):
    y = np.empty(x.shape, x.dtype)
    softsign_loop(x.ravel(), y.ravel())
    return y

# docs/course/8-kernels.md:56
def check(kernel, reference, inputs, xp=np):
    for size in (1, 7, 256, 1001):
        arrays = [rng.standard_normal(size, np.float32) for _ in range(inputs)]
        got = mg.to_numpy(kernel(*map(xp.asarray, arrays)))
        np.testing.assert_allclose(got, reference(*arrays), rtol=1e-5)


check(softsign_cpu, softsign, inputs=1)

print("NumPy:", mg.timeit(lambda: softsign(x)))
print("Numba:", mg.timeit(lambda: softsign_cpu(x)))

# docs/course/8-kernels.md:78
FORWARD = """
extern "C" __global__ void softsign(const float* x, float* y, int size) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < size) y[i] = x[i] / (1.0f + fabsf(x[i]));
}
"""


def on_gpu(source, name):
    """Compile a kernel, and return a function that launches it on float32 arrays of one size."""
    kernel = cupy.RawModule(code=source).get_function(name)

    def launch(*arrays):
        out = cupy.empty(arrays[0].shape, np.float32)
        blocks = (out.size + 255) // 256
        kernel((blocks,), (256,), (*arrays, out, np.int32(out.size)))  # CuPy would pass a plain int as 64 bits
        return out

    return launch


with mg.use_backend("auto"):
    HAS_GPU = mg.get_backend() == "cuda"

if HAS_GPU:
    import cupy

    softsign_gpu = on_gpu(FORWARD, "softsign")
    check(softsign_gpu, softsign, inputs=1, xp=cupy)

    device_x = cupy.asarray(x)
    print("CuPy:", mg.timeit(lambda: softsign(device_x)))
    print("CUDA:", mg.timeit(lambda: softsign_gpu(device_x)))
else:
    print("There is no GPU, so the CUDA kernel is not run.")

# docs/course/8-kernels.md:134
with mg.use_backend("numpy"):
    model = nn.Sequential(nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 10))
    print(mg.profile(model, rng.standard_normal((128, 256), np.float32)))

# docs/course/8-kernels.md:144
@numba.njit(error_model="numpy")
def backward_loop(dy, x, dx):
    pass  # your code


BACKWARD = """
extern "C" __global__ void softsign_backward(const float* dy, const float* x, float* dx, int size) {
    // your code
}
"""


def backward_cpu(dy, x):
    dx = np.zeros(x.shape, x.dtype)
    backward_loop(dy.ravel(), x.ravel(), dx.ravel())
    return dx


class Softsign(nn.Module):
    def traced_forward(self, x):
        return softsign_cpu(x), x

    def backprop(self, x, dy):
        return backward_cpu(dy, x), {}


def mark():
    mg.gradcheck(Softsign(), rng.standard_normal((4, 3)))
    check(backward_cpu, softsign_backward, inputs=2)
    if HAS_GPU:
        check(on_gpu(BACKWARD, "softsign_backward"), softsign_backward, inputs=2, xp=cupy)
    print("Passed." if HAS_GPU else "Passed. The CUDA half was not marked.")

# docs/course/8-kernels.md:182
@numba.njit(error_model="numpy")
def backward_loop(dy, x, dx):
    for i in range(len(x)):
        below = ONE + abs(x[i])
        dx[i] = dy[i] / (below * below)


BACKWARD = """
extern "C" __global__ void softsign_backward(const float* dy, const float* x, float* dx, int size) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= size) return;
    float below = 1.0f + fabsf(x[i]);
    dx[i] = dy[i] / (below * below);
}
"""

mark()
