// The cells of LSTM, GRU and RNN, for the steps from `first` up to `last`, with a block for each sequence of the batch.
//
// Sequences do not depend on one another, so a block can walk through all the steps with only barriers between them.
// A small layer therefore takes one launch in place of two for each step: the block computes the product with the
// recurrent weight itself, and reads that weight from the cache. A large layer leaves that product to cuBLAS
// (`weight` is null then), and launches one step at a time.
//
// `product` is (B, G) forward and (B, H) backward, where G is 4H, 3H or H. `weight` is the recurrent weight
// transposed, (H, G).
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
__device__ inline void multiply_state(const float* h, const float* weight, float* product, i64 H, i64 G) {
    FOR_EACH_COLUMN(j, G) {
        float total = 0.0f;
#pragma unroll 8
        for (i64 k = 0; k < H; k++) total += h[k] * weight[k * G + j];
        product[j] = total;
    }
}

// A warp for each unit, with its lanes along that unit's row of the weight.
__device__ inline void multiply_gradient(const float* dsums, const float* weight, float* product, i64 H, i64 G) {
    for (i64 k = threadIdx.x / WARP; k < H; k += blockDim.x / WARP) {
        float total = 0.0f;
#pragma unroll 8
        for (i64 j = threadIdx.x % WARP; j < G; j += WARP) total += dsums[j] * weight[k * G + j];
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
            if (weight && real) multiply_state(h + b * H, weight, from_h, H, 4 * H);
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
            if (weight) multiply_gradient(dsum, weight, product + b * H, H, 4 * H);
            __syncthreads();
        }
    }
}

// As `lstm`. `from_x` is (B, T, 3H) and has its bias. `gates` receives r, z, n and the state's share of n.
extern "C" __global__ void gru(Steps steps, const float* weight, float* product, const float* bias,
                               const float* from_x, float* h, float* outputs, float* gates) {
    i64 H = steps.hidden;
    for (i64 b = blockIdx.x; b < steps.batch; b += gridDim.x) {
        for (i64 t = steps.first; t < steps.last; t++) {
            i64 step = b * steps.time + t;
            const float* x = from_x + step * 3 * H;
            float* gate = gates + step * 4 * H;
            bool real = reaches(steps, b, t);
            if (weight && real) multiply_state(h + b * H, weight, product + b * 3 * H, H, 3 * H);
            __syncthreads();
            FOR_EACH_COLUMN(k, H) {
                auto from_h = [=](i64 j) { return product[b * 3 * H + j] + (bias ? bias[j] : 0.0f); };
                float r = 0.0f, z = 0.0f, n = 0.0f, h_n = 0.0f, new_h = 0.0f;
                if (real) {
                    r = sigmoid(x[k] + from_h(k)), z = sigmoid(x[H + k] + from_h(H + k));
                    h_n = from_h(2 * H + k), n = tanhf(x[2 * H + k] + r * h_n);
                    h[b * H + k] = new_h = n + z * (h[b * H + k] - n);
                }
                gate[k] = r, gate[H + k] = z, gate[2 * H + k] = n, gate[3 * H + k] = h_n;
                outputs[step * H + k] = new_h;
            }
            __syncthreads();
        }
    }
}

// As `lstm_backward`. `previous` holds the state before each step.
extern "C" __global__ void gru_backward(Steps steps, const float* weight, float* product, const float* doutputs,
                                        const float* gates, const float* previous, float* dh, float* dfrom_x,
                                        float* dfrom_h) {
    i64 H = steps.hidden;
    for (i64 b = blockIdx.x; b < steps.batch; b += gridDim.x) {
        for (i64 t = steps.last - 1; t >= steps.first; t--) {
            i64 step = b * steps.time + t;
            const float* gate = gates + step * 4 * H;
            float* through_x = dfrom_x + step * 3 * H;
            float* through_h = dfrom_h + step * 3 * H;
            FOR_EACH_COLUMN(k, H) {
                i64 unit = b * H + k;
                float dr = 0.0f, dz = 0.0f, dn = 0.0f, dh_n = 0.0f;
                if (reaches(steps, b, t)) {
                    float r = gate[k], z = gate[H + k], n = gate[2 * H + k], h_n = gate[3 * H + k];
                    float dnew_h = dh[unit] + product[unit] + doutputs[step * H + k];
                    dn = dnew_h * (1.0f - z) * (1.0f - n * n);
                    dz = dnew_h * (previous[step * H + k] - n) * z * (1.0f - z);
                    dr = dn * h_n * r * (1.0f - r);
                    dh_n = dn * r;
                    dh[unit] = dnew_h * z;
                }
                through_x[k] = dr, through_x[H + k] = dz, through_x[2 * H + k] = dn;
                through_h[k] = dr, through_h[H + k] = dz, through_h[2 * H + k] = dh_n;
            }
            __syncthreads();
            if (weight) multiply_gradient(through_h, weight, product + b * H, H, 3 * H);
            __syncthreads();
        }
    }
}

// As `lstm`. `outputs` comes in as x times its weight.
extern "C" __global__ void rnn(Steps steps, const float* weight, float* product, const float* bias, bool rectify,
                               float* h, float* outputs) {
    i64 H = steps.hidden;
    for (i64 b = blockIdx.x; b < steps.batch; b += gridDim.x) {
        for (i64 t = steps.first; t < steps.last; t++) {
            float* output = outputs + (b * steps.time + t) * H;
            bool real = reaches(steps, b, t);
            if (weight && real) multiply_state(h + b * H, weight, product + b * H, H, H);
            __syncthreads();
            FOR_EACH_COLUMN(k, H) {
                float new_h = 0.0f;
                if (real) {
                    float sum = output[k] + product[b * H + k] + (bias ? bias[k] : 0.0f);
                    h[b * H + k] = new_h = !rectify ? tanhf(sum) : sum < 0.0f ? 0.0f : sum;
                }
                output[k] = new_h;
            }
            __syncthreads();
        }
    }
}

// As `lstm_backward`.
extern "C" __global__ void rnn_backward(Steps steps, const float* weight, float* product, const float* doutputs,
                                        const float* outputs, bool rectify, float* dh, float* dsums) {
    i64 H = steps.hidden;
    for (i64 b = blockIdx.x; b < steps.batch; b += gridDim.x) {
        for (i64 t = steps.last - 1; t >= steps.first; t--) {
            i64 step = b * steps.time + t;
            FOR_EACH_COLUMN(k, H) {
                i64 unit = b * H + k;
                float dsum = 0.0f;
                if (reaches(steps, b, t)) {
                    float y = outputs[step * H + k], dnew_h = dh[unit] + product[unit] + doutputs[step * H + k];
                    dsum = !rectify ? dnew_h * (1.0f - y * y) : y <= 0.0f ? 0.0f : dnew_h;
                    dh[unit] = 0.0f;
                }
                dsums[step * H + k] = dsum;
            }
            __syncthreads();
            if (weight) multiply_gradient(dsums + step * H, weight, product + b * H, H, H);
            __syncthreads();
        }
    }
}
