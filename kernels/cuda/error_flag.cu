// The checks that set the error flag.
#include "common.cuh"
#include "error_flag.cuh"

// With `kept`, the grid must be one block, which passes over `ignored` and counts the others.
extern "C" __global__ void watch_indices(const i64* indices, i64 count, i64 size, i64 ignored, i64* kept, i64 step,
                                         i64* flag) {
    i64 mine = 0;
    FOR_EACH(i, count) {
        i64 index = indices[i];
        if (kept && index == ignored) continue;
        mine++;
        if (index < 0 || index >= size) set_flag(flag, BAD_LABEL, step, index, size);
    }
    if (!kept) return;
    i64 all = row_sum(mine);
    if (threadIdx.x == 0) *kept = all;
}

// The losses are floats or doubles, and the other pointer is null.
extern "C" __global__ void watch_loss(const float* floats, const double* doubles, i64 count, i64 step, i64* flag) {
    FOR_EACH(i, count) {
        if (floats ? !isfinite(floats[i]) : !isfinite(doubles[i])) set_flag(flag, BAD_LOSS, step, 0, 0);
    }
}
