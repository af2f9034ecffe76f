// The checks that leave a note. Of all threads that find a fault, one wins an atomic swap and writes the details.
#include "common.cuh"
#include "notes.cuh"

__device__ inline void leave_note(i64* note, NoteKind kind, i64 step, i64 index, i64 size) {
    if (atomicCAS((u64*)&note[NOTE_KIND], (u64)ALL_WELL, (u64)kind) != (u64)ALL_WELL) return;
    note[NOTE_STEP] = step;
    note[NOTE_INDEX] = index;
    note[NOTE_SIZE] = size;
}

// With `kept`, the grid must be one block, which passes over `ignored` and counts the others.
extern "C" __global__ void watch_indices(const i64* indices, i64 count, i64 size, i64 ignored, i64* kept, i64 step,
                                         i64* note) {
    i64 mine = 0;
    FOR_EACH(i, count) {
        i64 index = indices[i];
        if (kept && index == ignored) continue;
        mine++;
        if (index < 0 || index >= size) leave_note(note, BAD_LABEL, step, index, size);
    }
    if (!kept) return;
    i64 all = row_sum(mine);
    if (threadIdx.x == 0) *kept = all;
}

extern "C" __global__ void watch_loss(const float* losses, i64 count, i64 step, i64* note) {
    FOR_EACH(i, count) {
        if (!isfinite(losses[i])) leave_note(note, BAD_LOSS, step, 0, 0);
    }
}
