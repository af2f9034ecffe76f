// Softmax and cross-entropy. The threads of a row read it side by side, agree on its peak and on its sum by shuffles,
// and write the result: one launch, and the second and third reading of a row come from the cache.
#include "common.cuh"

struct Normaliser {
    float peak;
    float total;  // of exp(x - peak)
};

__device__ inline Normaliser normaliser(const float* x, i64 columns) {
    float peak = -INF, total = 0.0f;
    FOR_EACH_COLUMN(c, columns) peak = fmaxf(peak, x[c]);
    peak = row_max(peak);
    FOR_EACH_COLUMN(c, columns) total += expf(x[c] - peak);
    return {peak, row_sum(total)};
}

extern "C" __global__ void softmax(const float* x, float* y, i64 rows, i64 columns, bool logarithm) {
    FOR_EACH_ROW(row, rows) {
        i64 start = row * columns;
        Normaliser by = normaliser(x + start, columns);
        float log_total = logf(by.total);
        FOR_EACH_COLUMN(c, columns) {
            float shifted = x[start + c] - by.peak;
            y[start + c] = logarithm ? shifted - log_total : expf(shifted) / by.total;
        }
    }
}

// dx = y (dy - sum(dy y)); of the logarithm, dx = dy - exp(y) sum(dy).
extern "C" __global__ void softmax_backward(const float* dy, const float* y, float* dx, i64 rows, i64 columns,
                                            bool logarithm) {
    FOR_EACH_ROW(row, rows) {
        i64 start = row * columns;
        float total = 0.0f;
        FOR_EACH_COLUMN(c, columns) total += logarithm ? dy[start + c] : dy[start + c] * y[start + c];
        total = row_sum(total);
        FOR_EACH_COLUMN(c, columns) {
            i64 i = start + c;
            dx[i] = logarithm ? dy[i] - expf(y[i]) * total : y[i] * (dy[i] - total);
        }
    }
}

// 1 / count, where a mean of nothing is 0.
__device__ inline float share(i64 count) { return count ? 1.0f / (float)count : 0.0f; }

// The loss and its gradient at once. The scale comes from `scale_on_device` or from `count` where there is one, as when
// it depends on how many labels are ignored. A label that is out of range counts as ignored here: its check has set
// the flag.
extern "C" __global__ void cross_entropy(const float* logits, const i64* labels, float* losses, float* dlogits,
                                         i64 rows, i64 columns, i64 ignored, float scale,
                                         const float* scale_on_device, const i64* count) {
    if (count) scale = share(*count);
    if (scale_on_device) scale = *scale_on_device;
    FOR_EACH_ROW(row, rows) {
        const float* x = logits + row * columns;
        i64 label = labels[row];
        bool kept = label != ignored && label >= 0 && label < columns;
        Normaliser by = normaliser(x, columns);
        if (threadIdx.x == 0) losses[row] = kept ? logf(by.total) - (x[label] - by.peak) : 0.0f;
        FOR_EACH_COLUMN(c, columns) {
            float error = expf(x[c] - by.peak) / by.total - (c == label ? 1.0f : 0.0f);
            dlogits[row * columns + c] = kept ? scale * error : 0.0f;
        }
    }
}

// The mean of those losses. The grid is one block.
extern "C" __global__ void mean_loss(const float* losses, i64 rows, const i64* count, float* mean) {
    float total = 0.0f;
    FOR_EACH_COLUMN(row, rows) total += losses[row];
    total = row_sum(total);
    if (threadIdx.x == 0) *mean = total * share(*count);
}
