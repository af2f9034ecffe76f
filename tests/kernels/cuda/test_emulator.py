"""The emulator's own tests: a right kernel passes, and each fault planted in it is caught."""

import numpy as np
import pytest

from tests.kernels.cuda.emulator import KernelFault, Program
from tests.kernels.cuda.emulator.memory import guarded

pytestmark = pytest.mark.usefixtures("emulated")

# Subtracts from each row its sum, and adds all rows' sums into `total`.
RIGHT = """
extern "C" __global__ void centre(const float* x, float* y, float* total, int rows, int columns) {
    __shared__ float of_warp[4];
    for (int row = blockIdx.x; row < rows; row += gridDim.x) {
        float sum = 0.0f;
        for (int c = threadIdx.x; c < columns; c += blockDim.x) sum += x[row * columns + c];
        for (int d = 16; d > 0; d /= 2) sum += __shfl_xor_sync(0xffffffffu, sum, d);
        if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = sum;
        __syncthreads(); /* written */
        sum = 0.0f;
        for (int warp = 0; warp < blockDim.x / 32; warp++) sum += of_warp[warp];
        __syncthreads(); /* read */
        for (int k = threadIdx.x; k < columns; k += blockDim.x) y[row * columns + k] = x[row * columns + k] - sum;
        if (threadIdx.x == 0) atomicAdd(total, sum);
    }
}
"""

PLANTED = {
    "barrier dropped before a read": ("__syncthreads(); /* written */", "", "race|uninitialised"),
    "barrier dropped before a write": ("__syncthreads(); /* read */", "", "race"),
    "plain sum for an atomic one": ("atomicAdd(total, sum)", "*total += sum", "race"),
    "plain read beside atomics": ("atomicAdd(total, sum)", "atomicAdd(total, sum + 0.0f * *total)", "race"),
    "two threads write one value": ("int k = threadIdx.x;", "int k = threadIdx.x / 2 * 2;", "race: two threads"),
    "two blocks take one row": ("row += gridDim.x", "row++", "race: two threads"),
    "shared memory never written": ("warp < blockDim.x / 32", "warp < 4", "uninitialised"),
    "shared memory overrun": ("of_warp[4]", "of_warp[2]", "undefined behaviour"),
    "barrier in a branch": ("/* read */", "if (threadIdx.x < 32) __syncthreads();", "divergent barrier"),
    "shuffle in a branch": ("for (int d = 16;", "if (threadIdx.x < 80) for (int d = 16;", "divergent shuffle"),
    "read past the end": ("c < columns", "c <= columns", "illegal address"),
    "write past the end": ("y[row * columns + k] =", "y[row * columns + k + 1] =", "illegal address"),
    "read before the start": ("sum += x[row * columns + c]", "sum += x[row * columns + c - 1]", "illegal address"),
    "32-bit product overflows": ("sum += x[row * columns + c]", "sum += row * (columns << 23)", "undefined behaviour"),
}


def run(source, reverse, block=(96,), integer=np.int32):
    x, y, total = (guarded(shape, np.float32, at_start=reverse) for shape in [(5, 131), (5, 131), (1,)])
    x[...] = np.random.default_rng(0).integers(10, size=x.shape)
    values = [np.uint64(array.ctypes.data) for array in (x, y, total)] + list(map(integer, x.shape))
    Program(source).launch("centre", (2,), block, [value.tobytes() for value in values], reverse)
    return x, y, total


@pytest.mark.parametrize("reverse", [False, True])
def test_a_right_kernel_passes(reverse):
    x, y, total = run(RIGHT, reverse)
    np.testing.assert_array_equal(y, x - x.sum(1, keepdims=True))
    assert total == x.sum()


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_is_caught(fault):
    right, wrong, report = PLANTED[fault]
    assert RIGHT.count(right) == 1
    with pytest.raises(KernelFault, match=report):
        for reverse in (False, True):
            run(RIGHT.replace(right, wrong), reverse)
    x, _, total = run(RIGHT, False)
    assert total == x.sum(), "the emulator must recover"


def test_a_launch_that_a_gpu_would_refuse_or_misread():
    with pytest.raises(KernelFault, match="block is too large"):
        run(RIGHT, False, block=(1056,))
    with pytest.raises(KernelFault, match="wrong size of argument"):
        run(RIGHT, False, integer=np.int64)
    with pytest.raises(KernelFault, match="divergent shuffle"):
        run(RIGHT, False, block=(80,))
