// All parameters of a model in one launch.
//
// The host uploads a table with a slot for each parameter: its arrays, its own learning rate, and the first of the
// chunks that it is cut into. A block takes one chunk, and finds its slot by binary search. No update runs while
// the error flag is set. The host works out each 1 - beta, which in float32 would lose half its digits.
#include "common.cuh"
#include "error_flag.cuh"

struct Slot {
    i64 first_chunk;
    i64 size;
    const float* grad;
    float* weight;
    float* velocity;
    float* mean;
    float* square;
    float lr;
    float gain;        // SGD: the gradient's share of the velocity. Adam: 1 / (1 - beta1^t)
    float correction;  // SGD: the old velocity's share.              Adam: 1 / sqrt(1 - beta2^t)
};

// Calls visit(slot, i) for each number of this block's chunk.
template <class Visit>
__device__ void for_each_in_chunk(const Slot* slots, int count, i64 chunk, Visit visit) {
    int low = 0, high = count - 1;
    while (low < high) {
        int middle = (low + high + 1) / 2;
        if (slots[middle].first_chunk <= (i64)blockIdx.x) low = middle;
        else high = middle - 1;
    }
    const Slot slot = slots[low];
    i64 start = ((i64)blockIdx.x - slot.first_chunk) * chunk;
    for (i64 i = start + threadIdx.x; i < start + chunk && i < slot.size; i += blockDim.x) visit(slot, i);
}

// 0 * weight would turn an infinite weight into NaN.
__device__ inline float decayed_grad(const Slot& slot, i64 i, float decay) {
    return decay == 0.0f ? slot.grad[i] : slot.grad[i] + decay * slot.weight[i];
}

extern "C" __global__ void sgd(const Slot* slots, int count, i64 chunk, const i64* flag, float momentum, float decay,
                               bool nesterov) {
    if (flag[FLAG_KIND] != NO_FAULT) return;
    for_each_in_chunk(slots, count, chunk, [=](const Slot& slot, i64 i) {
        float direction = decayed_grad(slot, i, decay);
        if (slot.velocity) {
            float velocity = slot.velocity[i] = slot.correction * slot.velocity[i] + slot.gain * direction;
            direction = nesterov ? direction + momentum * velocity : velocity;
        }
        slot.weight[i] -= slot.lr * direction;
    });
}

struct Blend {
    float old_share;
    float new_share;
};

__device__ inline float blend_into(float& average, float value, Blend blend) {
    return average = blend.old_share * average + blend.new_share * value;
}

extern "C" __global__ void adam(const Slot* slots, int count, i64 chunk, const i64* flag, Blend first, Blend second,
                                float eps, float decay, bool decoupled) {
    if (flag[FLAG_KIND] != NO_FAULT) return;
    for_each_in_chunk(slots, count, chunk, [=](const Slot& slot, i64 i) {
        float grad = decayed_grad(slot, i, decoupled ? 0.0f : decay), weight = slot.weight[i];
        float mean = blend_into(slot.mean[i], grad, first);
        float square = blend_into(slot.square[i], grad * grad, second);
        if (decoupled && decay != 0.0f) weight -= slot.lr * decay * weight;
        slot.weight[i] = weight - slot.lr * slot.gain * mean / (sqrtf(square) * slot.correction + eps);
    });
}

extern "C" __global__ void rmsprop(const Slot* slots, int count, i64 chunk, const i64* flag, Blend blend, float eps,
                                   float decay, float momentum) {
    if (flag[FLAG_KIND] != NO_FAULT) return;
    for_each_in_chunk(slots, count, chunk, [=](const Slot& slot, i64 i) {
        float grad = decayed_grad(slot, i, decay);
        float square = blend_into(slot.square[i], grad * grad, blend);
        if (slot.mean) {
            float mean = blend_into(slot.mean[i], grad, blend);
            square -= mean * mean;
            if (square < 0.0f) square = 0.0f;
        }
        float direction = grad / (sqrtf(square) + eps);
        if (slot.velocity) direction = slot.velocity[i] = momentum * slot.velocity[i] + direction;
        slot.weight[i] -= slot.lr * direction;
    });
}

// The sum of each chunk's squares. In double, since it is exploding gradients that get clipped.
extern "C" __global__ void squared_norm(const Slot* slots, int count, i64 chunk, double* sums) {
    double total = 0.0;
    for_each_in_chunk(slots, count, chunk, [&](const Slot& slot, i64 i) {
        double grad = slot.grad[i];
        total += grad * grad;
    });
    total = row_sum(total);
    if (threadIdx.x == 0) sums[blockIdx.x] = total;
}

// Sets the error flag if any number of the slots' gradients is not finite.
extern "C" __global__ void watch_gradients(const Slot* slots, int count, i64 chunk, i64 step, i64* flag) {
    for_each_in_chunk(slots, count, chunk, [=](const Slot& slot, i64 i) {
        if (!isfinite(slot.grad[i])) set_flag(flag, BAD_LOSS, step, 0, 0);
    });
}
