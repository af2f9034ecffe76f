// All that lies between attention's matrix products: scale, mask, softmax and dropout, in one launch and in place.
// The threads of a row serve one query. Each keeps to its own columns, so only the sums pass between them.
#include "common.cuh"
#include "dropout.cuh"

// How far apart the mask's numbers lie along each axis; 0 where it is broadcast.
struct MaskStrides {
    i64 sample;
    i64 head;
    i64 query;
    i64 key;
};

struct Attention {
    const float* mask;
    MaskStrides strides;
    i64 heads;
    i64 queries;
    i64 keys;
    Dropout dropout;
    float scale;
    bool causal;
};

// One query's view of the keys.
struct Query {
    const float* mask;
    i64 mask_stride;
    i64 last_seen;
    float scale;

    __device__ float score(float product, i64 key) const {
        if (key > last_seen) return -INF;
        return mask ? product * scale + mask[key * mask_stride] : product * scale;
    }
};

__device__ inline Query query_at(const Attention& a, i64 row) {
    i64 query = row % a.queries, head = row / a.queries % a.heads, sample = row / a.queries / a.heads;
    i64 offset = sample * a.strides.sample + head * a.strides.head + query * a.strides.query;
    return {a.mask ? a.mask + offset : a.mask, a.strides.key, a.causal ? query + a.keys - a.queries : a.keys, a.scale};
}

// Turns the products q . k into weights. They are the rows from `first_row` on, of all (samples, heads, queries).
extern "C" __global__ void attention_weights(float* products, float* logsumexp, i64 first_row, i64 rows, Attention a) {
    FOR_EACH_ROW(row, rows) {
        Query query = query_at(a, first_row + row);
        float* x = products + row * a.keys;
        float peak = -INF, total = 0.0f;
        FOR_EACH_COLUMN(s, a.keys) {
            x[s] = query.score(x[s], s);
            peak = fmaxf(peak, x[s]);
        }
        peak = row_max(peak);
        if (peak == -INF) peak = 0.0f;  // the query sees no key, and -inf - -inf would be NaN
        FOR_EACH_COLUMN(s, a.keys) total += expf(x[s] - peak);
        total = row_sum(total);
        bool blind = total == 0.0f;
        if (threadIdx.x == 0) logsumexp[row] = blind ? INF : peak + logf(total);
        FOR_EACH_COLUMN(s, a.keys) {
            float weight = blind ? 0.0f : expf(x[s] - peak) / total;
            x[s] = weight * dropout_factor(a.dropout, (first_row + row) * a.keys + s);
        }
    }
}

// Turns the products q . k into weights again, and the products dy . v into the gradients of the products q . k.
extern "C" __global__ void attention_weights_backward(float* products, float* gradients, const float* logsumexp,
                                                      i64 first_row, i64 rows, Attention a) {
    FOR_EACH_ROW(row, rows) {
        Query query = query_at(a, first_row + row);
        float* w = products + row * a.keys;
        float* dw = gradients + row * a.keys;
        i64 position = (first_row + row) * a.keys;
        float weights = 0.0f, total = 0.0f;
        FOR_EACH_COLUMN(s, a.keys) {
            w[s] = expf(query.score(w[s], s) - logsumexp[row]);
            weights += w[s];
        }
        weights = row_sum(weights);  // 1, unless a huge logsumexp has rounded log(total) away
        FOR_EACH_COLUMN(s, a.keys) {
            if (weights != 0.0f) w[s] /= weights;
            dw[s] *= dropout_factor(a.dropout, position + s);
            total += w[s] * dw[s];
        }
        total = row_sum(total);
        FOR_EACH_COLUMN(s, a.keys) {
            dw[s] = w[s] * (dw[s] - total) * a.scale;
            w[s] *= dropout_factor(a.dropout, position + s);
        }
    }
}
