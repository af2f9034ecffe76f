// Sums over all axes but one, without atomics, so that they come out the same on every run.
//
// An array is seen as (outer, channels, inner). A block is (channels side by side, members of each): 32 channels wide
// where inner is 1, and 1 wide otherwise, so that either way a warp reads consecutive memory. Where a channel has many
// members, several blocks (blockIdx.y) each sum a part, and a second launch sums the parts.
#include "common.cuh"

struct Channels {
    i64 outer;
    i64 count;
    i64 inner;
};

__device__ inline i64 channel_of(Channels shape, i64 i) { return i / shape.inner % shape.count; }

// The sum over threadIdx.y, which is right in the threads where that is 0.
__device__ inline float column_sum(float value) {
    __shared__ float of_warp[WARP][WARP];
    unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
    for (unsigned distance = WARP / 2; distance >= blockDim.x; distance /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    of_warp[thread / WARP][thread % WARP] = value;
    __syncthreads();
    if (threadIdx.y == 0)
        for (unsigned warp = 1; warp < blockDim.x * blockDim.y / WARP; warp++) value += of_warp[warp][threadIdx.x];
    __syncthreads();  // the next call writes of_warp again
    return value;
}

// `add(i, member, channel, totals)` adds item i's share to each of N totals. `sums` is (gridDim.y, N, channels).
template <int N, class Add>
__device__ void sum_channels(Channels shape, float* sums, Add add) {
    i64 channel = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    i64 members = channel < shape.count ? shape.outer * shape.inner : 0;
    float totals[N] = {};
    for (i64 member = (i64)blockIdx.y * blockDim.y + threadIdx.y; member < members; member += gridDim.y * blockDim.y) {
        i64 outer = shape.inner == 1 ? member : member / shape.inner;
        add((outer * shape.count + channel) * shape.inner + member - outer * shape.inner, member, channel, totals);
    }
    for (int n = 0; n < N; n++) {
        float total = column_sum(totals[n]);
        if (threadIdx.y == 0 && members) sums[((i64)blockIdx.y * N + n) * shape.count + channel] = total;
    }
}
