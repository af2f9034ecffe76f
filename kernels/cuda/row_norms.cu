// LayerNorm and RMSNorm, which is LayerNorm without the mean: `mean` is null for it. The threads of a row find its
// statistics by shuffles and normalise it in the same launch. The gradients of the weight and the bias run down the
// columns instead, so other blocks of the backward's launch compute them.
#include "channels.cuh"

extern "C" __global__ void row_norm(const float* x, const float* weight, const float* bias, float* y, float* mean,
                                    float* inverse_std, i64 rows, i64 columns, float eps) {
    FOR_EACH_ROW(row, rows) {
        i64 start = row * columns;
        float centre = 0.0f, squares = 0.0f;
        if (mean) {
            // Measured from the first number, so that a row far from 0 keeps the digits in which it varies.
            FOR_EACH_COLUMN(c, columns) centre += x[start + c] - x[start];
            centre = x[start] + row_sum(centre) / (float)columns;
        }
        FOR_EACH_COLUMN(c, columns) squares += (x[start + c] - centre) * (x[start + c] - centre);
        float inverse = 1.0f / sqrtf(row_sum(squares) / (float)columns + eps);
        FOR_EACH_COLUMN(c, columns)
            y[start + c] = (x[start + c] - centre) * inverse * (weight ? weight[c] : 1.0f) + (bias ? bias[c] : 0.0f);
        if (threadIdx.x == 0) {
            inverse_std[row] = inverse;
            if (mean) mean[row] = centre;
        }
    }
}

// With g = dy weight and n = (x - mean) inverse_std:  dx = (g - mean(g) - n mean(g n)) inverse_std, a warp for a row.
// The blocks with blockIdx.z = 0 instead find dweight = sum(dy n) and dbias = sum(dy), over the rows.
extern "C" __global__ void row_norm_backward(Channels shape, float* sums, const float* dy, const float* x,
                                             const float* mean, const float* inverse_std, const float* weight,
                                             float* dx) {
    if (blockIdx.z == 0) {
        sum_channels<2>(shape, sums, [=](i64 i, i64 row, i64, float* totals) {
            totals[0] += dy[i] * (x[i] - (mean ? mean[row] : 0.0f)) * inverse_std[row];
            totals[1] += dy[i];
        });
        return;
    }
    i64 columns = shape.count, layer = (i64)gridDim.x * gridDim.y;
    i64 block = (blockIdx.z - 1) * layer + (i64)blockIdx.y * gridDim.x + blockIdx.x;
    for (i64 row = block * blockDim.y + threadIdx.y; row < shape.outer; row += (gridDim.z - 1) * layer * blockDim.y) {
        i64 start = row * columns;
        float centre = mean ? mean[row] : 0.0f, inverse = inverse_std[row];
        auto g = [=](i64 c) { return weight ? dy[start + c] * weight[c] : dy[start + c]; };
        auto n = [=](i64 c) { return (x[start + c] - centre) * inverse; };
        float shift = 0.0f, stretch = 0.0f;
        FOR_EACH_COLUMN(c, columns) {
            shift += g(c);
            stretch += g(c) * n(c);
        }
        shift = mean ? row_sum(shift) / (float)columns : 0.0f;
        stretch = row_sum(stretch) / (float)columns;
        FOR_EACH_COLUMN(c, columns) dx[start + c] = (g(c) - shift - n(c) * stretch) * inverse;
    }
}
