// Bias, activations and dropout. These are bound by memory and by launches, so each reads and writes its array once,
// where array code would make a pass and a launch for every operator. All threads take the same branch of a switch,
// which costs next to nothing.
#include "common.cuh"
#include "dropout.cuh"

enum Activation { RELU, SIGMOID, TANH, GELU, GELU_TANH, SILU, ERF };

#define SQRT_HALF 0.70710678f
#define NORMAL_PEAK 0.39894228f  // 1 / sqrt(2 pi)
#define TANH_SCALE 0.79788456f   // sqrt(2 / pi)
#define TANH_CUBIC 0.044715f

__device__ inline float normal_cdf(float x) { return 0.5f * erfcf(-x * SQRT_HALF); }

// (1 + tanh(u)) / 2 = sigmoid(2u), which does not cancel in the lower tail.
__device__ inline float tanh_cdf(float x) { return sigmoid(2.0f * TANH_SCALE * (x + TANH_CUBIC * x * x * x)); }

__device__ inline float activation(int kind, float x) {
    switch (kind) {
        case RELU: return x < 0.0f ? 0.0f : x;  // fmaxf would swallow NaN
        case SIGMOID: return sigmoid(x);
        case TANH: return tanhf(x);
        case GELU: return x * normal_cdf(x);
        case GELU_TANH: return x * tanh_cdf(x);
        case SILU: return x * sigmoid(x);
        default: return erff(x);
    }
}

// The first three slopes are functions of the output, the others of the input. `kept` is whichever is needed.
__device__ inline float gradient(int kind, float dy, float kept) {
    float x = kept, y = kept;
    switch (kind) {
        case RELU: return y <= 0.0f ? 0.0f : dy;
        case SIGMOID: return dy * y * (1.0f - y);
        case TANH: return dy * (1.0f - y * y);
        case GELU: return dy * (normal_cdf(x) + x * NORMAL_PEAK * expf(-0.5f * x * x));
        case GELU_TANH: {
            float cdf = tanh_cdf(x), bell = cdf * (1.0f - cdf);
            if (bell == 0.0f) return dy * cdf;  // far out, where x * x may be infinite
            return dy * (cdf + x * bell * 2.0f * TANH_SCALE * (1.0f + 3.0f * TANH_CUBIC * x * x));
        }
        default: {  // SILU
            float gate = sigmoid(x);
            return dy * gate * (1.0f + x * (1.0f - gate));
        }
    }
}

// y = f(x + bias), with one bias for each column. `sums` receives x + bias. Either it or y may be x itself.
extern "C" __global__ void activate(const float* x, const float* bias, float* sums, float* y, i64 count, i64 columns,
                                    int kind) {
    FOR_EACH(i, count) {
        float sum = bias ? x[i] + bias[i % columns] : x[i];
        if (sums) sums[i] = sum;
        y[i] = activation(kind, sum);
    }
}

extern "C" __global__ void activate_backward(const float* dy, const float* kept, float* dx, i64 count, int kind) {
    FOR_EACH(i, count) dx[i] = gradient(kind, dy[i], kept[i]);
}

extern "C" __global__ void drop(const float* x, float* y, i64 count, Dropout dropout) {
    FOR_EACH(i, count) y[i] = x[i] * dropout_factor(dropout, i);
}
