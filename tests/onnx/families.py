"""One model for each family of operators. Their source is pinned, and their results and gradients are checked."""

import numpy as np

from tests.onnx.graphs import floats, model

FAMILIES = {
    "elementwise": model(
        """g (float[N, 3] a, float[3] b) => (float[N, 3] y, bool[N, 3] big) {
            half = Constant<value_float = 0.5>()
            two = Constant<value_float = 2.0>()
            four = Add(two, two)
            unused = Exp(a)
            s = Sub(a, b)  p = Pow(s, two)  d = Div(p, four)  e = Cos(d)  m = Max(e, b, half)
            big = Less(half, a)
            w = Where(big, m, half)  c = Clip(w, , two)  y = Mul(c, gain)
        }""",
        gain=(3,),
    ),
    "activations": model(
        """g (float[N, 2, 4] x) => (float[N, 2, 4] y) {
            a = LeakyRelu<alpha = 0.1>(x)  b = PRelu(a, slope)  s = Sigmoid(b)  c = Mul(b, s)
            root = Constant<value_float = 1.4142135>()  one = Constant<value_float = 1.0>()
            half = Constant<value_float = 0.5>()
            d = Div(c, root)  e = Erf(d)  f = Add(e, one)  g = Mul(c, f)  h = Mul(g, half)
            i = HardSigmoid(h)  j = Dropout(i)  k = Softmax<axis = 1>(j)  y = LogSoftmax(k)
        }""",
        slope=(2, 1),
    ),
    "dense": model(
        """g (int64[N, T] ids) => (float[N, T, 5] logits, float[N, 2] pooled) {
            e = Gather(table, ids)  m = MatMul(e, w)  h = Add(b, m)
            tied = Transpose(table)  logits = MatMul(h, tied)
            s = Einsum<equation = "btc->bc">(h)  pooled = Gemm<transB = 1>(s, head_weight, head_bias)
        }""",
        table=(5, 4),
        w=(4, 4),
        b=(4,),
        head_weight=(2, 4),
        head_bias=(2,),
    ),
    "attention": model(
        """g (float[N, 2, T, 4] q, float[N, T, 2, 4] k, float[N, 2, T, 3] v, float[N, 1, 1, T] mask)
            => (float[N, 2, T, 3] y) {
            two = Constant<value_float = 2.0>()
            kt = Transpose<perm = [0, 2, 3, 1]>(k)  s = MatMul(q, kt)  d = Div(s, two)  m = Add(d, mask)
            p = Softmax(m)  y = MatMul(p, v)
        }"""
    ),
    "windows": model(
        """g (float[N, 2, H, W] x) => (float[N, 2, 1, 1] y) {
            a = Conv<pads = [1, 1, 1, 1]>(x, stem_weight, stem_bias)
            b = Conv<auto_pad = "SAME_LOWER", strides = [2, 2], group = 2>(a, down_weight)
            c = ConvTranspose<strides = [2, 2], output_padding = [1, 0]>(b, up_weight)
            d = MaxPool<kernel_shape = [2, 2], pads = [0, 1, 1, 0]>(c)
            e = AveragePool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(d)
            y = GlobalAveragePool(e)
        }""",
        stem_weight=(4, 2, 3, 3),
        stem_bias=(4,),
        down_weight=(4, 2, 2, 2),
        up_weight=(4, 2, 2, 2),
    ),
    "norms": model(
        """g (float[N, 4, 2, 5] x) => (float[N, 4, 2, 5] y) {
            a = BatchNormalization<epsilon = 0.001, momentum = 0.99>(x, bn_scale, bn_bias, mean, variance)
            b = GroupNormalization<num_groups = 2>(a, group_scale, group_bias)
            c = InstanceNormalization(b, instance_scale, instance_bias)
            last = Constant<value_ints = [-1]>()  two = Constant<value_float = 2.0>()
            eps = Constant<value_float = 1e-6>()
            m = ReduceMean(c, last)  d = Sub(c, m)  p = Pow(d, two)  v = ReduceMean(p, last)  w = Add(v, eps)
            s = Sqrt(w)  n = Div(d, s)  o = Mul(n, layer_scale)  q = Add(o, layer_bias)
            y = LRN<size = 3>(q)
        }""",
        **{f"{norm}_{role}": (4,) for norm in ("bn", "group", "instance") for role in ("scale", "bias")},
        mean=(4,),
        variance=floats([1, 2, 3, 4]),
        layer_scale=(5,),
        layer_bias=(5,),
    ),
    "shapes": model(
        """g (float[N, T, 6] x) => (float[N, ?] y, int64[T] positions) {
            zero = Constant<value_int = 0>()  one = Constant<value_int = 1>()  first = Constant<value_ints = [0]>()
            rest = Constant<value_ints = [-1, 2, 3]>()  pads = Constant<value_ints = [0, 0, 0, 1, 0, 0, 0, 1]>()
            begin = Constant<value_ints = [1]>()  end = Constant<value_ints = [9223372036854775807]>()
            last = Constant<value_ints = [-1]>()
            shape = Shape(x)  batch = Gather(shape, zero)  length = Gather(shape, one)  lead = Unsqueeze(batch, first)
            target = Concat<axis = 0>(lead, rest)  r = Reshape(x, target)  t = Transpose<perm = [0, 2, 1, 3]>(r)
            p = Pad<mode = "reflect">(t, pads)  s = Slice(p, begin, end, last)
            a, b = Split<axis = 1, num_outputs = 2>(s)  c = Concat<axis = 2>(b, a)  y = Flatten(c)
            positions = Range(zero, length, one)
        }"""
    ),
    "indexing": model(
        """g (float[4, 5] x, int64[2, 5] rows, int64[3, 2] points) => (float[4, 2] y, float[3] z) {
            k = Constant<value_ints = [2]>()  one = Constant<value_int = 1>()
            a = GatherElements(x, rows)  b = ScatterElements<reduction = "add">(x, rows, a)  c = CumSum(b, one)
            y, where = TopK(c, k)  z = GatherND(c, points)
        }"""
    ),
    "reductions": model(
        """g (float[N, 3, 4] x) => (float y, int64[N, 3] best) {
            one = Constant<value_ints = [1]>()  two = Constant<value_ints = [2]>()
            a = ReduceL2(x, one)  b = Div(x, a)  c = ReduceLogSumExp<keepdims = 0>(b, two)  d = ReduceMax(c, one)
            y = ReduceMean<keepdims = 0>(d)  best = ArgMax<axis = 2, keepdims = 0>(x)
        }"""
    ),
    "resampling": model(
        """g (float[N, 2, 3, 4] x, float[N, 2, 3] theta) => (float[N, 2, 6, 8] y) {
            a = Resize<mode = "linear">(x, , scales)  size = Shape(a)  grid = AffineGrid(theta, size)
            y = GridSample<padding_mode = "border">(a, grid)
        }""",
        scales=floats([1, 1, 2, 2]),
    ),
    "recurrent": model(
        """g (float[T, N, 3] x, int32[N] lengths) => (float[1, N, 2] y) {
            shape = Constant<value_ints = [0, 0, -1]>()
            a = LSTM<hidden_size = 2, direction = "bidirectional">(x, encoder_w, encoder_r, encoder_b, lengths)
            b = Transpose<perm = [0, 2, 1, 3]>(a)  c = Reshape(b, shape)
            steps, y = GRU<hidden_size = 2>(c, w, r)
        }""",
        encoder_w=(2, 8, 3),
        encoder_r=(2, 8, 2),
        encoder_b=(2, 16),
        w=(1, 6, 4),
        r=(1, 6, 2),
    ),
    "control": model(
        """g (float[N, 2] x, int64 count) => (float[N, 2] y, float[?, N, 2] history, float[2] total) {
            go = Constant<value = bool {1}>()  zero = Constant<value_float = 0.0>()
            end, history = Loop<body = step (int64 i, bool on, float[N, 2] h)
                => (bool again, float[N, 2] new, float[N, 2] seen) {
                again = Identity(on)  m = MatMul(h, cell_weight)  new = Tanh(m)  seen = Identity(h)
            }>(count, go, x)
            sum = ReduceSum<keepdims = 0>(x)  positive = Greater(sum, zero)
            y = If<
                then_branch = yes () => (float[N, 2] a) { s = Sin(end)  a = Add(s, x) },
                else_branch = no () => (float[N, 2] b) { b = Neg(end) }
            >(positive)
            total = Scan<num_scan_inputs = 1, body = add (float[2] so_far, float[2] row) => (float[2] more) {
                more = Add(so_far, row)
            }>(start, y)
        }""",
        cell_weight=(2, 2),
        start=(2,),
    ),
    "quantization": model(
        """g (float[N, 2] x) => (float[N, 3] y) {
            q = QuantizeLinear(x, step, zero)  d = DequantizeLinear(q, step, zero)
            w = DequantizeLinear(fc_weight, steps)  y = MatMul(d, w)
        }""",
        step=floats(0.05),
        zero=np.uint8(128),
        fc_weight=np.array([[1, -2, 3], [4, 5, -6]], np.int8),
        steps=floats([0.1, 0.2, 0.3]),
    ),
    "sequences": model(
        """g (float[3, 2] x) => (float[?, 2] y) {
            first = Constant<value_int = 0>()
            rows = SplitToSequence(x)  head = SequenceAt(rows, first)  tail = SequenceErase(rows, first)
            twice = Add(head, head)  turned = SequenceInsert(tail, twice)  y = ConcatFromSequence<axis = 0>(turned)
        }"""
    ),
    "signals": model(
        """g (float[N, 8, 1] x) => (float[N, 3, 3, 2] y) {
            two = Constant<value_int = 2>()  four = Constant<value_int = 4>()
            window = HannWindow(four)  y = STFT(x, two, window)
        }"""
    ),
}
