// The data movement that turns a convolution into one matrix product, which cuBLAS computes.
//
// `columns` is (channels * taps, samples * outputs): each column holds what lies under one window. With the samples
// inside the columns, a whole batch is a single product, and its result is (channels, samples, outputs).
// Neighbouring threads take neighbouring places of a plane, in the image and in the columns alike.
#include "windows.cuh"

// Where the row of a plane's first tap begins.
__device__ inline i64 first_tap(i64 plane, i64 samples, i64 channels, const Window& window) {
    i64 sample = plane / channels, channel = plane % channels;
    return (channel * window.taps * samples + sample) * window.outputs;
}

extern "C" __global__ void image_to_columns(const float* x, float* columns, i64 samples, i64 channels, Window window) {
    FOR_EACH(i, samples * channels * window.outputs) {
        i64 plane = i / window.outputs;
        int output = (int)(i % window.outputs);
        float* column = columns + first_tap(plane, samples, channels, window) + output;
        for_each_tap(window, output, [&](int tap, int input) {
            column[tap * samples * window.outputs] = input == PADDING ? 0.0f : x[plane * window.inputs + input];
        });
    }
}

extern "C" __global__ void columns_to_image(const float* columns, float* dx, i64 samples, i64 channels, Window window) {
    FOR_EACH(i, samples * channels * window.inputs) {
        const float* rows = columns + first_tap(i / window.inputs, samples, channels, window);
        float total = 0.0f;
        for_each_cover(window, (int)(i % window.inputs), [&](int tap, int output) {
            total += rows[tap * samples * window.outputs + output];
        });
        dx[i] = total;
    }
}

// From (channels, samples, outputs) to (samples, channels, outputs), adding the bias on the way.
extern "C" __global__ void product_to_image(const float* product, const float* bias, float* y, i64 samples,
                                            i64 channels, i64 outputs) {
    FOR_EACH(i, samples * channels * outputs) {
        i64 plane = i / outputs, sample = plane / channels, channel = plane % channels;
        y[i] = product[(channel * samples + sample) * outputs + i % outputs] + (bias ? bias[channel] : 0.0f);
    }
}
