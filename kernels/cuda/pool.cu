// Pooling: a thread for each output on the way forward, and for each input on the way back (see windows.cuh).
#include "windows.cuh"

// The first maximum wins, NaN beats all, and padding never wins.
extern "C" __global__ void max_pool(const float* x, float* y, int* winner, i64 planes, Window window) {
    FOR_EACH(i, planes * window.outputs) {
        const float* plane = x + i / window.outputs * window.inputs;
        float best = -INF;
        int best_tap = -1;
        for_each_tap(window, (int)(i % window.outputs), [&](int tap, int input) {
            if (input == PADDING) return;
            float value = plane[input];
            if (best_tap < 0 || value > best || (isnan(value) && !isnan(best))) {
                best = value;
                best_tap = tap;
            }
        });
        y[i] = best;
        winner[i] = best_tap < 0 ? 0 : best_tap;
    }
}

extern "C" __global__ void sum_pool(const float* x, float* y, i64 planes, Window window) {
    FOR_EACH(i, planes * window.outputs) {
        const float* plane = x + i / window.outputs * window.inputs;
        float total = 0.0f;
        for_each_tap(window, (int)(i % window.outputs), [&](int, int input) {
            if (input != PADDING) total += plane[input];
        });
        y[i] = total;
    }
}

// An input gets the gradient of each window that it won; or, where `winner` is null, of each that covers it.
extern "C" __global__ void pool_backward(const float* dy, const int* winner, float* dx, i64 planes, Window window) {
    FOR_EACH(i, planes * window.inputs) {
        i64 start = i / window.inputs * window.outputs;
        float total = 0.0f;
        for_each_cover(window, (int)(i % window.inputs), [&](int tap, int output) {
            if (!winner || winner[start + output] == tap) total += dy[start + output];
        });
        dx[i] = total;
    }
}
