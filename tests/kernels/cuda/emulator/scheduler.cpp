// Runs a launch on one CPU thread, the same way every time.
//
// Each CUDA thread is a fiber: a stack of its own, which runs until it reaches a shuffle, a barrier or its end.
// A warp goes as far as it can before the next one starts, and a block ends before the next one starts. That is the
// greatest skew that a GPU allows, so code that relies on threads keeping pace goes wrong here at once.
#include <link.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

#include "runtime.h"

namespace emulator {

Position position;

namespace {

constexpr int MOST_THREADS = 1024;
constexpr size_t STACK_BYTES = (64 << 10) + 192;  // no power of two, or all stacks would share a few cache lines

enum State { RUNNABLE, AT_SHUFFLE, AT_BARRIER, FINISHED };

struct Fiber {
    jmp_buf start, resume;  // swapcontext would cost a system call at every switch
    dim3 thread;
    bool started;
    State state;
    int line;  // of the shuffle or barrier that it waits at
    unsigned long long offer;
};

Fiber fibers[MOST_THREADS];
alignas(64) char stacks[MOST_THREADS][STACK_BYTES];
Fiber* current;
jmp_buf scheduler, failure;
unsigned long long offers[WARP];
char report[256];

const Kernel* kernel;
void** arguments;
bool backwards;  // run lanes, warps and blocks from the last to the first

void fiber_main() {
    if (!_setjmp(current->start)) _longjmp(scheduler, 1);
    kernel->run(arguments);
    current->state = FINISHED;
    _longjmp(scheduler, 1);
}

void create_fiber(int index) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks[index];
    context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, fiber_main, 0);
    current = &fibers[index];
    if (!_setjmp(scheduler)) setcontext(&context);
}

void pause_fiber(State state, int line) {
    current->state = state;
    current->line = line;
    if (!_setjmp(current->resume)) _longjmp(scheduler, 1);
}

dim3 unflatten(unsigned long index, dim3 size) {
    return {unsigned(index % size.x), unsigned(index / size.x % size.y), unsigned(index / size.x / size.y)};
}

long in_order(long k, long count) { return backwards ? count - 1 - k : k; }

void run_fiber(int index) {
    current = &fibers[index];
    position.thread = current->thread;
    if (_setjmp(scheduler)) return;
    if (current->started) _longjmp(current->resume, 1);
    current->started = true;
    _longjmp(current->start, 1);
}

// Until every lane has reached a barrier or its end.
void run_warp(int first, int lanes) {
    while (true) {
        int shuffling = 0;
        for (int k = 0; k < lanes; k++) {
            int index = first + in_order(k, lanes);
            if (fibers[index].state == RUNNABLE) run_fiber(index);
            shuffling += fibers[index].state == AT_SHUFFLE;
        }
        if (shuffling == 0) return;
        if (shuffling < WARP) fail("divergent shuffle: some lanes of the warp do not reach it");
        for (int k = 0; k < WARP; k++) {
            if (fibers[first + k].line != fibers[first].line) fail("divergent shuffle: lanes are at different ones");
            offers[k] = fibers[first + k].offer;
            fibers[first + k].state = RUNNABLE;
        }
    }
}

void run_block(int threads) {
    begin_block();
    for (int i = 0; i < threads; i++) fibers[i].started = false;
    int warps = (threads + WARP - 1) / WARP;
    do {
        for (int i = 0; i < threads; i++) fibers[i].state = RUNNABLE;
        for (int k = 0; k < warps; k++) {
            int first = WARP * in_order(k, warps);
            run_warp(first, threads - first < WARP ? threads - first : WARP);
        }
        for (int i = 1; i < threads; i++) {
            bool together = fibers[i].state == fibers[0].state;
            if (!together || (fibers[i].state == AT_BARRIER && fibers[i].line != fibers[0].line))
                fail("divergent barrier: not all threads of the block reach the same one");
        }
        pass_barrier();
    } while (fibers[0].state != FINISHED);
}

// Called for each loaded library: the one whose thread-local segment holds the probe is the kernel's.
int find_shared_memory(dl_phdr_info* library, size_t, void* probe) {
    char* start = static_cast<char*>(library->dlpi_tls_data);
    for (int i = 0; start && i < library->dlpi_phnum; i++) {
        const auto& segment = library->dlpi_phdr[i];
        if (segment.p_type == PT_TLS && size_t(static_cast<char*>(probe) - start) < segment.p_memsz) {
            begin_launch(start, segment.p_memsz);
            return 1;
        }
    }
    return 0;
}

void run_grid() {
    dim3 grid = position.grid_size, block = position.block_size;
    long threads = long(block.x) * block.y * block.z, blocks = long(grid.x) * grid.y * grid.z;
    if (threads > MOST_THREADS || block.z > 64 || grid.x > 0x7fffffff || grid.y > 65535 || grid.z > 65535)
        fail("invalid launch: the grid or the block is too large");
    static int created = 0;
    while (created < threads) create_fiber(created++);
    for (int i = 0; i < threads; i++) fibers[i].thread = unflatten(i, block);
    dl_iterate_phdr(find_shared_memory, kernel->shared_probe());
    for (long k = 0; k < blocks; k++) {
        position.block = unflatten(in_order(k, blocks), grid);
        run_block(threads);
    }
}

void check_arguments(int count, const size_t* sizes) {
    if (count != kernel->parameter_count) fail("invalid launch: wrong number of arguments");
    if (memcmp(sizes, kernel->parameter_sizes, count * sizeof(size_t))) fail("invalid launch: wrong size of argument");
}

// A guard page gives SIGSEGV; the compiler's checks of array bounds, overflow and division give one of the others.
constexpr int SIGNALS[] = {SIGSEGV, SIGILL, SIGTRAP};
constexpr int SIGNAL_COUNT = sizeof SIGNALS / sizeof *SIGNALS;

void on_signal(int number) {
    fail(number == SIGSEGV ? "illegal address: outside every array"
                           : "undefined behaviour: an index out of bounds, an overflow or a division by zero");
}

}  // namespace

void barrier(int line) { pause_fiber(AT_BARRIER, line); }

const unsigned long long* exchange(unsigned mask, unsigned long long mine, int line) {
    if (mask != ~0u) fail("divergent shuffle: only whole warps are emulated");
    current->offer = mine;
    pause_fiber(AT_SHUFFLE, line);
    return offers;
}

bool on_a_thread_stack(const void* address) {
    return size_t(static_cast<const char*>(address) - stacks[0]) < sizeof stacks;
}

void fail(const char* what) {
    snprintf(report, sizeof report, "%s (block %u, %u; thread %u, %u)", what, position.block.x, position.block.y,
             position.thread.x, position.thread.y);
    _longjmp(failure, 1);
}

// Returns what went wrong, or null.
extern "C" const char* launch(const Kernel* entry, const dim3* grid_and_block, void** values, const size_t* sizes,
                              int count, int reverse) {
    kernel = entry, arguments = values, backwards = reverse;
    position = {{}, {}, grid_and_block[1], grid_and_block[0]};
    report[0] = 0;

    static struct sigaction handler, previous[SIGNAL_COUNT];
    handler.sa_handler = on_signal;
    handler.sa_flags = SA_NODEFER;  // the handler never returns, so the signal must not stay blocked
    for (int i = 0; i < SIGNAL_COUNT; i++) sigaction(SIGNALS[i], &handler, &previous[i]);
    if (!_setjmp(failure)) {
        check_arguments(count, sizes);
        run_grid();
    }
    for (int i = 0; i < SIGNAL_COUNT; i++) sigaction(SIGNALS[i], &previous[i], nullptr);
    return report[0] ? report : nullptr;
}

}  // namespace emulator
