// Work by channel: the gradient of a bias, and BatchNorm. Statistics are sums (see channels.cuh); the rest is one
// elementwise pass.
#include "channels.cuh"

extern "C" __global__ void channel_sums(Channels shape, float* sums, const float* x) {
    sum_channels<1>(shape, sums, [=](i64 i, i64, i64, float* totals) { totals[0] += x[i]; });
}

// How far each channel's mean lies from its first number. Far from 0, a sum of x itself would round away the digits
// in which the numbers differ. `share` is 1 / members.
extern "C" __global__ void channel_offsets(Channels shape, float* sums, const float* x, float share) {
    sum_channels<1>(shape, sums, [=](i64 i, i64, i64 c, float* totals) {
        totals[0] += (x[i] - x[c * shape.inner]) * share;
    });
}

// The variance about the mean, which this also writes: mean(x x) - mean(x) mean(x) would cancel to noise.
extern "C" __global__ void channel_variances(Channels shape, float* sums, const float* x, float share,
                                             const float* offsets, float* mean) {
    sum_channels<1>(shape, sums, [=](i64 i, i64 member, i64 c, float* totals) {
        float centre = x[c * shape.inner] + offsets[c];
        if (member == 0) mean[c] = centre;
        totals[0] += (x[i] - centre) * (x[i] - centre) * share;
    });
}

extern "C" __global__ void batch_norm(Channels shape, const float* x, const float* mean, const float* inverse_std,
                                      const float* weight, const float* bias, bool rectify, float* y) {
    FOR_EACH(i, shape.outer * shape.count * shape.inner) {
        i64 c = channel_of(shape, i);
        float value = (x[i] - mean[c]) * inverse_std[c] * (weight ? weight[c] : 1.0f) + (bias ? bias[c] : 0.0f);
        y[i] = rectify && value < 0.0f ? 0.0f : value;
    }
}

// dweight = sum(dy normalised), dbias = sum(dy).
extern "C" __global__ void batch_norm_sums(Channels shape, float* sums, const float* dy, const float* x,
                                           const float* mean, const float* inverse_std) {
    sum_channels<2>(shape, sums, [=](i64 i, i64, i64 c, float* totals) {
        totals[0] += dy[i] * (x[i] - mean[c]) * inverse_std[c];
        totals[1] += dy[i];
    });
}

// Where the statistics were the batch's own, x also acts through them, and those two paths are dbias and dweight.
extern "C" __global__ void batch_norm_backward(Channels shape, const float* dy, const float* x, const float* mean,
                                               const float* inverse_std, const float* weight, const float* dweight,
                                               const float* dbias, bool from_batch, float* dx) {
    float members = (float)(shape.outer * shape.inner);
    FOR_EACH(i, shape.outer * shape.count * shape.inner) {
        i64 c = channel_of(shape, i);
        float slope = dy[i];
        if (from_batch) slope -= (dbias[c] + (x[i] - mean[c]) * inverse_std[c] * dweight[c]) / members;
        dx[i] = slope * inverse_std[c] * (weight ? weight[c] : 1.0f);
    }
}
