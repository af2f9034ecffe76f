// What stands in for CUDA's driver and runtime. Memory is the host's and copies work. A kernel does nothing.
// Each function has the signature that CuPy's Cython code expects, less the trailing arguments that it ignores.
#include <Python.h>
#include <stdint.h>
#include <string.h>

enum { ALIGNMENT = 256 };
enum { TO_DEVICE = 1, TO_HOST = 2 };  // cudaMemcpyKind
enum { MOST_THREADS = 1, MOST_X = 5, MOST_Y = 6, MOST_Z = 7, SHARED_BYTES = 8, WARP = 10, PROCESSORS = 16 };
enum { MAJOR = 75, MINOR = 76 };  // cudaDeviceAttr

long kernels, copies, uploads, waits, pinned_bytes;
long capability = 90;

int zero(void) { return 0; }
int one(void) { return 1; }
int version(void) { return 13000; }
int major_version(void) { return 13; }
PyObject* nothing(void) { Py_RETURN_NONE; }
PyObject* finished(void) { return PyLong_FromLong(0); }
PyObject* memory_info(void) { return Py_BuildValue("LL", 8LL << 30, 8LL << 30); }
PyObject* properties(void) { return Py_BuildValue("{sisy}", "warpSize", 32, "name", "null device"); }
int function_attribute(int which) { return which == 0 ? 1024 : 0; }

intptr_t handle(void) {
    static intptr_t last = 64;
    return last += 64;
}

// Zeros, so that what a kernel should have written reads the same on every run. The block's start is kept before it.
intptr_t allocate(size_t bytes) {
    void* block = calloc(bytes + 2 * ALIGNMENT, 1);
    if (!block) return 0;
    intptr_t address = ((intptr_t)block / ALIGNMENT + 2) * ALIGNMENT;
    ((void**)address)[-1] = block;
    return address;
}

PyObject* release(intptr_t address) {
    if (address) free(((void**)address)[-1]);
    Py_RETURN_NONE;
}

intptr_t allocate_pinned(size_t bytes) {
    pinned_bytes += bytes;
    return allocate(bytes);
}

PyObject* copy(intptr_t to, intptr_t from, size_t bytes, int kind) {
    ++*(kind == TO_HOST ? &waits : kind == TO_DEVICE ? &uploads : &copies);
    memmove((void*)to, (void*)from, bytes);
    Py_RETURN_NONE;
}

PyObject* fill(intptr_t to, int value, size_t bytes) {
    copies++;
    memset((void*)to, value, bytes);
    Py_RETURN_NONE;
}

PyObject* launch(void) {
    kernels++;
    Py_RETURN_NONE;
}

PyObject* synchronize(void) {
    waits++;
    Py_RETURN_NONE;
}

int device_attribute(int which) {
    switch (which) {
        case MAJOR: return capability / 10;
        case MINOR: return capability % 10;
        case MOST_THREADS: return 1024;
        case MOST_X: return INT32_MAX;
        case MOST_Y: case MOST_Z: return 65535;
        case SHARED_BYTES: return 49152;
        case WARP: return 32;
        case PROCESSORS: return 132;
        default: return 0;
    }
}
