// The error flag records the first bad label or loss. It stays on the device, so that no step waits for a check.

enum FlagField { FLAG_KIND, FLAG_STEP, FLAG_INDEX, FLAG_SIZE };
enum FaultKind { NO_FAULT, BAD_LABEL, BAD_LOSS };

// Of all threads that find a fault, one wins an atomic swap and writes the details.
__device__ inline void set_flag(i64* flag, FaultKind kind, i64 step, i64 index, i64 size) {
    if (atomicCAS((u64*)&flag[FLAG_KIND], (u64)NO_FAULT, (u64)kind) != (u64)NO_FAULT) return;
    flag[FLAG_STEP] = step;
    flag[FLAG_INDEX] = index;
    flag[FLAG_SIZE] = size;
}
