// Attention in one launch, and its gradients in two. No array of scores is ever made, so memory grows with the length
// and not with its square. The inputs are read through their strides, so the heads of a projection need no copy.
//
// A block takes ROWS queries of one head, a warp for each, and walks along the keys 32 at a time, a lane for each.
// Softmax is computed online: whenever the highest score so far rises, what has been summed is scaled down to match.
// The gradients of the keys and values are the same walk with the roles swapped, so nothing needs an atomic.
#include "common.cuh"
#include "dropout.cuh"
#include "strided.cuh"

#define ROWS 8  // blockDim.y

struct Attention {
    Strided q;
    Strided k;
    Strided v;
    Strided mask;
    Dropout dropout;
    float scale;
    bool causal;
};

// 32 rows by 32 columns of a matrix, which all warps of a block share. The spare column avoids bank conflicts.
typedef float Tile[WARP][WARP + 1];

__device__ inline void load(Tile tile, const Matrix& m, i64 first_row, i64 first_column) {
    __syncthreads();  // the tile before may still be in use
    i64 column = first_column + threadIdx.x;
    for (int row = threadIdx.y; row < WARP; row += ROWS)
        tile[row][threadIdx.x] = first_row + row < m.rows && column < m.columns ? m.at(first_row + row, column) : 0.0f;
    __syncthreads();
}

// In each lane: own[row] . others[first + lane]. The whole block calls this, also a warp whose row does not exist.
__device__ inline float dot(const Matrix& own, i64 row, const Matrix& others, i64 first) {
    __shared__ Tile tile;
    float total = 0.0f;
    for (i64 start = 0; start < own.columns; start += WARP) {
        load(tile, others, first, start);
        if (row >= own.rows) continue;
        for (int c = 0; c < WARP && start + c < own.columns; c++) total += own.at(row, start + c) * tile[threadIdx.x][c];
    }
    return total;
}

// sum = keep * sum + the rows others[first + lane], each times its lane's weight. `sum` is null where there is no row.
__device__ inline void add_rows(float* sum, float keep, float weight, const Matrix& others, i64 first) {
    __shared__ Tile tile;
    __shared__ float weights[ROWS][WARP];
    __syncthreads();  // the weights before may still be in use
    weights[threadIdx.y][threadIdx.x] = weight;
    for (i64 start = 0; start < others.columns; start += WARP) {
        load(tile, others, first, start);
        if (!sum || start + threadIdx.x >= others.columns) continue;
        float total = keep * sum[start + threadIdx.x];
        for (int r = 0; r < WARP; r++) total += weights[threadIdx.y][r] * tile[r][threadIdx.x];
        sum[start + threadIdx.x] = total;
    }
}

// A block's piece of work: ROWS rows of one head of one sample.
struct Piece {
    i64 sample, head, heads, first_row, row, rows;

    __device__ Piece(const Strided& x, i64 number) : heads(x.heads), rows(x.rows) {
        i64 pieces = (rows + ROWS - 1) / ROWS;
        sample = number / pieces / heads, head = number / pieces % heads;
        first_row = number % pieces * ROWS, row = first_row + threadIdx.y;
    }

    __device__ Matrix of(const Strided& x) const { return matrix(x, sample, head); }

    // Where a query of this head stands among all (samples, heads, queries).
    __device__ i64 place(const Attention& a, i64 query) const { return (sample * heads + head) * a.q.rows + query; }

    // This warp's row of a result that lies as (samples, rows, heads, columns), set to zero. Null if it has none.
    // Each row of a sample is followed by `gap` numbers that belong to other arrays.
    __device__ float* zeroed(float* result, i64 columns, i64 gap) const {
        if (row >= rows) return nullptr;
        float* own = result + (sample * rows + row) * (heads * columns + gap) + head * columns;
        FOR_EACH_COLUMN(c, columns) own[c] = 0.0f;
        return own;
    }

    __device__ float score(const Attention& a, float product, i64 query, i64 key) const {
        if (query >= a.q.rows || key >= a.k.rows || (a.causal && key > query + a.k.rows - a.q.rows)) return -INF;
        return a.mask.data ? product * a.scale + of(a.mask).at(query, key) : product * a.scale;
    }

    __device__ float dropped(const Attention& a, i64 query, i64 key) const {
        return dropout_factor(a.dropout, place(a, query) * a.k.rows + key);
    }

    // How many keys, from the first on, any query of this piece sees.
    __device__ i64 keys_seen(const Attention& a) const {
        i64 hidden = a.causal ? a.q.rows - first_row - ROWS : 0;
        return hidden > 0 ? a.k.rows - hidden : a.k.rows;
    }
};

#define FOR_EACH_PIECE(number, of) \
    for (i64 number = blockIdx.x; number < of.samples * of.heads * ((of.rows + ROWS - 1) / ROWS); number += gridDim.x)

extern "C" __global__ void attention(Attention a, float* outputs, float* logsumexp) {
    FOR_EACH_PIECE(number, a.q) {
        Piece p(a.q, number);
        float* y = p.zeroed(outputs, a.v.columns, 0);
        float peak = -INF, total = 0.0f;
        for (i64 first = 0; first < p.keys_seen(a); first += WARP) {
            i64 key = first + threadIdx.x;
            float score = p.score(a, dot(p.of(a.q), p.row, p.of(a.k), first), p.row, key);
            float new_peak = fmaxf(peak, row_max(score));
            float shift = new_peak == -INF ? 0.0f : new_peak;  // no key so far, and -inf - -inf would be NaN
            float keep = expf(peak - shift), weight = expf(score - shift);
            peak = new_peak, total = keep * total + row_sum(weight);
            add_rows(y, keep, weight * p.dropped(a, p.row, key), p.of(a.v), first);
        }
        if (!y) continue;
        if (threadIdx.x == 0) logsumexp[p.place(a, p.row)] = total == 0.0f ? INF : peak + logf(total);
        if (total != 0.0f) FOR_EACH_COLUMN(c, a.v.columns) y[c] /= total;
    }
}

// dq, and two numbers for each query that the keys need: its sum of dy * y, and the sum of its weights. The latter is
// 1, unless a huge logsumexp has rounded log(total) away.
extern "C" __global__ void attention_backward_queries(Attention a, Strided dy, Strided y, const float* logsumexp,
                                                      float* dqueries, i64 gap, float* means, float* totals) {
    FOR_EACH_PIECE(number, a.q) {
        Piece p(a.q, number);
        float* dq = p.zeroed(dqueries, a.q.columns, gap);
        float mean = 0.0f, total = 0.0f, shift = dq ? logsumexp[p.place(a, p.row)] : 0.0f;
        if (dq) FOR_EACH_COLUMN(c, y.columns) mean += p.of(dy).at(p.row, c) * p.of(y).at(p.row, c);
        mean = row_sum(mean);
        for (i64 first = 0; first < p.keys_seen(a); first += WARP) {
            i64 key = first + threadIdx.x;
            float weight = expf(p.score(a, dot(p.of(a.q), p.row, p.of(a.k), first), p.row, key) - shift);
            float dweight = dot(p.of(dy), p.row, p.of(a.v), first) * p.dropped(a, p.row, key);
            total += weight;
            add_rows(dq, 1.0f, weight * (dweight - mean), p.of(a.k), first);
        }
        total = row_sum(total);
        if (!dq) continue;
        if (total == 0.0f) total = 1.0f;
        if (threadIdx.x == 0) means[p.place(a, p.row)] = mean, totals[p.place(a, p.row)] = total;
        FOR_EACH_COLUMN(c, a.q.columns) dq[c] *= a.scale / total;
    }
}

// dk and dv. Here a warp has a key, and a lane has a query.
extern "C" __global__ void attention_backward_keys(Attention a, Strided dy, const float* logsumexp, const float* means,
                                                   const float* totals, float* dkeys, float* dvalues, i64 gap) {
    FOR_EACH_PIECE(number, a.k) {
        Piece p(a.k, number);
        float* dk = p.zeroed(dkeys, a.k.columns, gap);
        float* dv = p.zeroed(dvalues, a.v.columns, gap);
        i64 blind = a.causal ? p.first_row + a.q.rows - a.k.rows : 0;  // queries that see none of these keys
        for (i64 first = blind > 0 ? blind : 0; first < a.q.rows; first += WARP) {
            i64 query = first + threadIdx.x, place = p.place(a, query);
            float score = p.score(a, dot(p.of(a.k), p.row, p.of(a.q), first), query, p.row);
            float kept = p.dropped(a, query, p.row), dweight = dot(p.of(a.v), p.row, p.of(dy), first) * kept;
            float weight = 0.0f, dscore = 0.0f;
            if (query < a.q.rows) {
                weight = expf(score - logsumexp[place]) / totals[place];
                dscore = weight * (dweight - means[place]);
            }
            add_rows(dv, 1.0f, weight * kept, p.of(dy), first);
            add_rows(dk, 1.0f, dscore * a.scale, p.of(a.q), first);
        }
    }
}
