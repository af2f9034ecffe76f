// The LSTM cell, for the steps from `first` up to `last`, with one block for each sequence of the batch.
//
// Sequences do not depend on one another, so a block can walk through all the steps with only barriers between them.
// A small layer therefore takes one launch in place of two for each step: the block computes the product with the
// recurrent weight itself, and reads that weight from the cache. A large layer leaves that product to cuBLAS
// (`weight` is null then), and launches one step at a time.
//
// `product` is (B, 4H) forward and (B, H) backward. `weight` is the recurrent weight transposed, (H, 4H).
#include "common.cuh"

struct Steps {
    const i64* lengths;  // or null
    i64 batch;
    i64 time;
    i64 hidden;
    i64 first;
    i64 last;
};

__device__ inline bool reaches(const Steps& steps, i64 b, i64 t) { return !steps.lengths || t < steps.lengths[b]; }

// A thread for each gate: a warp reads consecutive weights, and all its lanes the same h.
__device__ inline void multiply_state(const float* h, const float* weight, float* product, i64 H) {
    FOR_EACH_COLUMN(j, 4 * H) {
        float total = 0.0f;
#pragma unroll 8
        for (i64 k = 0; k < H; k++) total += h[k] * weight[k * 4 * H + j];
        product[j] = total;
    }
}

// A warp for each unit, with its lanes along that unit's row of the weight.
__device__ inline void multiply_gradient(const float* dsums, const float* weight, float* product, i64 H) {
    for (i64 k = threadIdx.x / WARP; k < H; k += blockDim.x / WARP) {
        float total = 0.0f;
#pragma unroll 8
        for (i64 j = threadIdx.x % WARP; j < 4 * H; j += WARP) total += dsums[j] * weight[k * 4 * H + j];
        total = warp_reduce(total, [](float a, float b) { return a + b; });
        if (threadIdx.x % WARP == 0) product[k] = total;
    }
}

// `gates` comes in as x times its weight and goes out activated. `h` and `c` are the running state.
extern "C" __global__ void lstm(Steps steps, const float* weight, float* product, const float* bias, float* gates,
                                float* h, float* c, float* outputs, float* cells) {
    i64 H = steps.hidden;
    for (i64 b = blockIdx.x; b < steps.batch; b += gridDim.x) {
        for (i64 t = steps.first; t < steps.last; t++) {
            i64 step = b * steps.time + t;
            float* gate = gates + step * 4 * H;
            float* from_h = product + b * 4 * H;
            bool real = reaches(steps, b, t);
            if (weight && real) multiply_state(h + b * H, weight, from_h, H);
            __syncthreads();
            FOR_EACH_COLUMN(k, H) {
                auto sum = [=](i64 j) { return gate[j] + from_h[j] + (bias ? bias[j] : 0.0f); };
                float i = 0.0f, f = 0.0f, g = 0.0f, o = 0.0f, new_c = 0.0f, new_h = 0.0f;
                if (real) {
                    i = sigmoid(sum(k)), f = sigmoid(sum(H + k)), g = tanhf(sum(2 * H + k)), o = sigmoid(sum(3 * H + k));
                    c[b * H + k] = new_c = f * c[b * H + k] + i * g;
                    h[b * H + k] = new_h = o * tanhf(new_c);
                }
                gate[k] = i, gate[H + k] = f, gate[2 * H + k] = g, gate[3 * H + k] = o;
                cells[step * H + k] = new_c;
                outputs[step * H + k] = new_h;
            }
            __syncthreads();
        }
    }
}

// `dsums` receives the gradient of the gates before their activation. The gradient of the state is `dh` + `product`:
// what has come through steps past a sequence's end unchanged, and what has come through the recurrent weight.
extern "C" __global__ void lstm_backward(Steps steps, const float* weight, float* product, const float* doutputs,
                                         const float* gates, const float* cells, const float* c0, float* dh, float* dc,
                                         float* dsums) {
    i64 H = steps.hidden;
    for (i64 b = blockIdx.x; b < steps.batch; b += gridDim.x) {
        for (i64 t = steps.last - 1; t >= steps.first; t--) {
            i64 step = b * steps.time + t;
            const float* gate = gates + step * 4 * H;
            float* dsum = dsums + step * 4 * H;
            FOR_EACH_COLUMN(k, H) {
                i64 unit = b * H + k;
                float di = 0.0f, df = 0.0f, dg = 0.0f, d_o = 0.0f;
                if (reaches(steps, b, t)) {
                    float i = gate[k], f = gate[H + k], g = gate[2 * H + k], o = gate[3 * H + k];
                    float squashed = tanhf(cells[step * H + k]), old_c = t ? cells[(step - 1) * H + k] : c0[unit];
                    float dnew_h = dh[unit] + product[unit] + doutputs[step * H + k];
                    float dnew_c = dc[unit] + dnew_h * o * (1.0f - squashed * squashed);
                    di = dnew_c * g * i * (1.0f - i);
                    df = dnew_c * old_c * f * (1.0f - f);
                    dg = dnew_c * i * (1.0f - g * g);
                    d_o = dnew_h * squashed * o * (1.0f - o);
                    dc[unit] = dnew_c * f;
                    dh[unit] = 0.0f;
                }
                dsum[k] = di, dsum[H + k] = df, dsum[2 * H + k] = dg, dsum[3 * H + k] = d_o;
            }
            __syncthreads();
            if (weight) multiply_gradient(dsum, weight, product + b * H, H);
            __syncthreads();
        }
    }
}
