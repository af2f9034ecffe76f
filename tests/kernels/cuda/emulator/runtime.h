// What the emulator's runtime offers to a compiled kernel, and what its two halves offer each other.
#pragma once
#include <stddef.h>

struct dim3 {
    unsigned x, y, z;
};

// Where the running thread stands. The scheduler rewrites it at every switch.
struct Position {
    dim3 thread, block, block_size, grid_size;
};

struct Kernel {
    void (*run)(void** arguments);
    void* (*shared_probe)();  // the address of one __shared__ variable of the kernel's library
    int parameter_count;
    const size_t* parameter_sizes;
};

#pragma GCC visibility push(default)
namespace emulator {

constexpr int WARP = 32;

// scheduler.cpp
extern Position position;
void barrier(int line);
const unsigned long long* exchange(unsigned mask, unsigned long long mine, int line);  // what each lane offered
bool on_a_thread_stack(const void* address);
[[noreturn]] void fail(const char* what);

// races.cpp
void begin_launch(char* shared, size_t shared_bytes);
void begin_block();
void pass_barrier();
void note_atomic(const void* address, size_t bytes);

}  // namespace emulator
#pragma GCC visibility pop
