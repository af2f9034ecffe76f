// The gradient of a table lookup, where many places may add to one row.
#include "common.cuh"

// A warp owns 32 columns of one row. It tests 32 ids at a time with one ballot, and adds the places that match in
// their order, so the sum is the same on every run. Every warp reads all the ids, which suits a small table.
extern "C" __global__ void embedding_gather(const float* dy, const i64* ids, float* dweight, i64 count, i64 rows,
                                            i64 columns) {
    i64 tiles = (columns + WARP - 1) / WARP;
    FOR_EACH_ROW(task, rows * tiles) {
        i64 row = task / tiles, column = task % tiles * WARP + threadIdx.x;
        float total = 0.0f;
        for (i64 first = 0; first < count; first += WARP) {
            i64 place = first + threadIdx.x;
            unsigned matches = __ballot_sync(ALL_LANES, place < count && ids[place] == row);
            for (; matches && column < columns; matches &= matches - 1)
                total += dy[(first + __ffs((int)matches) - 1) * columns + column];
        }
        if (column < columns) dweight[row * columns + column] = total;
    }
}

// For a large table: each number adds itself to a zeroed `dweight`, in whatever order the threads arrive.
extern "C" __global__ void embedding_scatter(const float* dy, const i64* ids, float* dweight, i64 count, i64 rows,
                                             i64 columns) {
    FOR_EACH(i, count * columns) {
        i64 row = ids[i / columns];
        if (row >= 0 && row < rows) atomicAdd(&dweight[row * columns + i % columns], dy[i]);
    }
}
