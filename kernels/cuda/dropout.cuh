// The hash of `minigrad.ops.random`, bit for bit, so that one seed drops the same numbers on every backend.

struct Dropout {
    u64 key;
    float p;
    float gain;  // 1 / (1 - p)
};

__device__ inline unsigned scramble(unsigned bits) {
    bits = (bits ^ (bits >> 16)) * 0x7FEB352Du;
    bits = (bits ^ (bits >> 15)) * 0x846CA68Bu;
    return bits ^ (bits >> 16);
}

// What the number at `position` is multiplied by: the gain, or 0.
__device__ inline float dropout_factor(Dropout dropout, i64 position) {
    if (dropout.p == 0.0f) return 1.0f;
    unsigned bits = scramble(scramble((unsigned)position + (unsigned)dropout.key) ^ (unsigned)(dropout.key >> 32));
    return (float)(bits >> 8) * (1.0f / (1 << 24)) >= dropout.p ? dropout.gain : 0.0f;
}
