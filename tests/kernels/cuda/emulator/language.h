// As much of CUDA C as the kernels use, in plain C++. Like NVRTC, it offers no <math.h>: a function that is not
// declared here does not compile.
#include "runtime.h"

#define __global__
#define __device__
#define __forceinline__ inline
// Blocks run one after another, so one copy serves them all. Being thread_local gathers every such variable of the
// library into one segment, which is how the runtime knows shared memory from global.
#define __shared__ static thread_local

#define threadIdx (emulator::position.thread)
#define blockIdx (emulator::position.block)
#define blockDim (emulator::position.block_size)
#define gridDim (emulator::position.grid_size)

extern "C" float expf(float), logf(float), log1pf(float), sqrtf(float), tanhf(float), erff(float), erfcf(float),
    fabsf(float), fmaxf(float, float);
inline bool isnan(float x) { return __builtin_isnan(x); }
inline bool isfinite(float x) { return __builtin_isfinite(x); }
inline bool isfinite(double x) { return __builtin_isfinite(x); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }

#define UNWATCHED __attribute__((no_sanitize("thread"), noinline))

namespace emulator {

UNWATCHED inline int lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % WARP; }

template <class T>
UNWATCHED T shuffle_xor(unsigned mask, T value, int distance, int line) {
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    __builtin_memcpy(&value, &exchange(mask, bits, line)[lane() ^ distance], sizeof value);
    return value;
}

UNWATCHED inline unsigned ballot(unsigned mask, bool vote, int line) {
    const unsigned long long* votes = exchange(mask, vote, line);
    unsigned bits = 0;
    for (int k = 0; k < WARP; k++) bits |= unsigned(votes[k]) << k;
    return bits;
}

}  // namespace emulator

#define __syncthreads() emulator::barrier(__LINE__)
#define __shfl_xor_sync(mask, value, distance) emulator::shuffle_xor(mask, value, distance, __LINE__)
#define __ballot_sync(mask, vote) emulator::ballot(mask, vote, __LINE__)

UNWATCHED inline float atomicAdd(float* address, float value) {
    emulator::note_atomic(address, sizeof value);
    float old = *address;
    *address = old + value;
    return old;
}

UNWATCHED inline unsigned long long atomicCAS(unsigned long long* address, unsigned long long expected,
                                              unsigned long long value) {
    emulator::note_atomic(address, sizeof value);
    unsigned long long old = *address;
    if (old == expected) *address = value;
    return old;
}

// A launch hands over one pointer for each argument. `Export` turns them back into a typed call.
namespace emulator {

static void* shared_probe() {
    __shared__ char probe;
    return &probe;
}

template <auto kernel>
struct Export;

template <class... Parameters, void (*kernel)(Parameters...)>
struct Export<kernel> {
    struct Call {
        UNWATCHED Call(Parameters... values) { kernel(values...); }
    };
    // Braces evaluate from left to right, which a plain call would not.
    UNWATCHED static void run(void** arguments) { Call{*static_cast<Parameters*>(*arguments++)...}; }
    static constexpr size_t sizes[] = {sizeof(Parameters)...};
    static constexpr Kernel entry = {run, shared_probe, sizeof...(Parameters), sizes};
};

}  // namespace emulator

#define EXPORT_KERNEL(name) \
    extern "C" __attribute__((visibility("default"))) const Kernel kernel_##name = emulator::Export<name>::entry;
