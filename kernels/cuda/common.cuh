// What every kernel uses: 64-bit indices, loops that fit any grid, and sums across a warp or a block.
//
// NVRTC has no <math.h> and no <stdint.h>. Write float literals with their f: one bare 0.5 makes a whole
// expression double, which most cards compute at a small fraction of their speed.

typedef long long i64;
typedef unsigned long long u64;

#define WARP 32
#define ALL_LANES 0xffffffffu
#define INF __int_as_float(0x7f800000)

// Neighbouring threads take neighbouring items, so that a warp's loads fall into one piece of memory.
#define FOR_EACH(i, count) \
    for (i64 i = (i64)blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += (i64)gridDim.x * blockDim.x)

// The threads of one threadIdx.y share a row. They are one warp, or else the whole block.
#define FOR_EACH_ROW(row, rows) \
    for (i64 row = (i64)blockIdx.x * blockDim.y + threadIdx.y; row < (rows); row += (i64)gridDim.x * blockDim.y)
#define FOR_EACH_COLUMN(column, columns) for (i64 column = threadIdx.x; column < (columns); column += blockDim.x)

// Lanes swap values at distances 16, 8, 4, 2, 1. After that each of them holds the result of all 32.
template <class T, class Combine>
__device__ T warp_reduce(T value, Combine combine) {
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

// Every thread of a row must call this, and each of them gets the result.
template <class T, class Combine>
__device__ T row_reduce(T value, T neutral, Combine combine) {
    value = warp_reduce(value, combine);
    if (blockDim.x == WARP) return value;
    __shared__ T of_warp[WARP];
    unsigned lane = threadIdx.x % WARP;
    if (lane == 0) of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = lane < blockDim.x / WARP ? of_warp[lane] : neutral;
    __syncthreads();  // the next call writes of_warp again
    return warp_reduce(value, combine);
}

template <class T>
__device__ T row_sum(T value) {
    return row_reduce(value, T(0), [](T a, T b) { return a + b; });
}

// Passes over NaN, which still reaches the result through whatever is computed from the row next.
__device__ inline float row_max(float value) {
    return row_reduce(value, -INF, [](float a, float b) { return fmaxf(a, b); });
}

// exp(-x) may overflow to infinity, which gives the right limit, 0.
__device__ inline float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }
