// An array of four axes that is read where it lies, whatever its order. The launcher fills this from the array.
#include "common.cuh"

struct Strided {
    const float* data;  // null for None
    i64 samples;
    i64 heads;
    i64 rows;
    i64 columns;
    i64 sample_stride;  // in numbers; 0 along an axis of size 1, which therefore broadcasts
    i64 head_stride;
    i64 row_stride;
    i64 column_stride;
};

// Its last two axes, for one head of one sample.
struct Matrix {
    const float* data;
    i64 rows, columns, row_stride, column_stride;

    __device__ float at(i64 row, i64 column) const { return data[row * row_stride + column * column_stride]; }
};

__device__ inline Matrix matrix(const Strided& x, i64 sample, i64 head) {
    return {x.data + sample * x.sample_stride + head * x.head_stride, x.rows, x.columns, x.row_stride, x.column_stride};
}
