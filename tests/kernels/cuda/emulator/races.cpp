// Finds data races by reasoning, not by luck.
//
// With -fsanitize=thread the compiler puts a call before every load and store. This file supplies those functions in
// place of libtsan, and remembers who last touched each word. Two accesses are ordered only if one thread made both,
// or if a barrier of their common block lies between them. Two that are not ordered are a race, unless both read or
// both are atomic, and whether or not the result came out right this time.
#include <stdint.h>

#include <unordered_map>

#include "runtime.h"

namespace emulator {
namespace {

constexpr size_t WORD = 4, WORDS_A_PAGE = 64;

struct Access {
    unsigned block;  // counted from 1; 0 stands for no access
    unsigned phase;  // how many barriers came before it
    unsigned short thread;
    bool atomic;
};

// Three reads stand for all. Blocks and phases run in turn, so if another block has read the word, it made the first
// read; and if another thread has read it in this phase, it made one of the other two.
struct History {
    Access write, first_read, last_read, read_by_another;
};

struct Page {
    History words[WORDS_A_PAGE];
};

std::unordered_map<uintptr_t, Page> pages;
unsigned block, phase;
char* shared_start;
size_t shared_size;

History& history_of(uintptr_t word) { return pages[word / WORDS_A_PAGE].words[word % WORDS_A_PAGE]; }

bool unordered(const Access& earlier, const Access& now) {
    if (!earlier.block || (earlier.atomic && now.atomic)) return false;
    return earlier.block != now.block || (earlier.phase == now.phase && earlier.thread != now.thread);
}

void read(History& history, const Access& now) {
    if (unordered(history.write, now)) fail("race: a read of what another thread writes");
    if (!history.first_read.block) history.first_read = now;
    if (history.last_read.thread != now.thread) history.read_by_another = history.last_read;
    history.last_read = now;
}

void write(History& history, const Access& now) {
    if (unordered(history.write, now)) fail("race: two threads write to one place");
    for (const Access& earlier : {history.first_read, history.last_read, history.read_by_another})
        if (unordered(earlier, now)) fail("race: a write to what another thread reads");
    history.write = now;
}

bool within(const void* address, const void* start, size_t bytes) {
    return uintptr_t(address) - uintptr_t(start) < bytes;
}

void touch(const void* address, size_t bytes, bool writes, bool atomic = false) {
    if (within(address, &position, sizeof position) || on_a_thread_stack(address)) return;
    bool shared = within(address, shared_start, shared_size);
    dim3 thread = position.thread, size = position.block_size;
    Access now{block, phase, static_cast<unsigned short>(thread.x + size.x * (thread.y + size.y * thread.z)), atomic};
    for (uintptr_t word = uintptr_t(address) / WORD; word * WORD < uintptr_t(address) + bytes; word++) {
        History& history = history_of(word);
        if (shared && history.write.block != block) {  // each block has shared memory of its own
            if (!writes || atomic) fail("uninitialised: a read of shared memory that this block has not written");
            history = {};
        }
        writes ? write(history, now) : read(history, now);
    }
}

}  // namespace

void begin_launch(char* shared, size_t shared_bytes) {
    pages = decltype(pages)();
    block = phase = 0;
    shared_start = shared, shared_size = shared_bytes;
}

void begin_block() { block++; }

void pass_barrier() { phase++; }

void note_atomic(const void* address, size_t bytes) { touch(address, bytes, true, true); }

#define HOOKS(bytes)                                                          \
    void __tsan_read##bytes(void* address) { touch(address, bytes, false); } \
    void __tsan_write##bytes(void* address) { touch(address, bytes, true); }

extern "C" {
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void* address, size_t bytes) { touch(address, bytes, false); }
void __tsan_write_range(void* address, size_t bytes) { touch(address, bytes, true); }
void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}
}

}  // namespace emulator
