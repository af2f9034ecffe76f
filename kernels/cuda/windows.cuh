// A window that slides over a plane of up to three axes; a plane with fewer has leading axes of size 1.
//
// Forward kernels give each output a thread, which visits the inputs under its window. Backward kernels give each
// input a thread, which visits the outputs whose windows cover it. Both only gather, so neither needs an atomic.
// Places within one plane are 32-bit, because a GPU divides those far faster; offsets into an array are 64-bit.
#include "common.cuh"

struct Axis {
    int input;
    int output;
    int kernel;
    int stride;
    int before;  // padding; what comes after is implied by `output`
    int dilation;
};

struct Window {
    Axis d;
    Axis h;
    Axis w;
    int inputs;  // the size of a plane
    int outputs;
    int taps;  // the size of the window
};

#define PADDING (-1)

// The input under a tap of an output's window, or PADDING.
__device__ inline int input_under(Axis axis, int output, int tap) {
    int input = output * axis.stride + tap * axis.dilation - axis.before;
    return input >= 0 && input < axis.input ? input : PADDING;
}

// The output whose window has that tap on an input, or -1.
__device__ inline int output_over(Axis axis, int input, int tap) {
    int start = input + axis.before - tap * axis.dilation;
    int output = axis.stride == 1 ? start : start / axis.stride;
    return start >= 0 && output * axis.stride == start && output < axis.output ? output : -1;
}

// Calls visit(tap, input) for every tap in row-major order.
template <class Visit>
__device__ void for_each_tap(const Window& window, int output, Visit visit) {
    int line = output / window.w.output, tap = 0;
    for (int i = 0; i < window.d.kernel; i++) {
        int d = input_under(window.d, line / window.h.output, i);
        for (int j = 0; j < window.h.kernel; j++) {
            int h = input_under(window.h, line % window.h.output, j);
            for (int k = 0; k < window.w.kernel; k++) {
                int w = input_under(window.w, output % window.w.output, k);
                bool inside = d != PADDING && h != PADDING && w != PADDING;
                visit(tap++, inside ? (d * window.h.input + h) * window.w.input + w : PADDING);
            }
        }
    }
}

// Calls visit(tap, output) for every window that covers the input.
template <class Visit>
__device__ void for_each_cover(const Window& window, int input, Visit visit) {
    int line = input / window.w.input;
    for (int i = 0; i < window.d.kernel; i++) {
        int d = output_over(window.d, line / window.h.input, i);
        for (int j = 0; d >= 0 && j < window.h.kernel; j++) {
            int h = output_over(window.h, line % window.h.input, j);
            for (int k = 0; h >= 0 && k < window.w.kernel; k++) {
                int w = output_over(window.w, input % window.w.input, k);
                if (w < 0) continue;
                visit((i * window.h.kernel + j) * window.w.kernel + k, (d * window.h.output + h) * window.w.output + w);
            }
        }
    }
}
