"""Multi-head attention."""

from typing import Any, NamedTuple

from minigrad import init, random
from minigrad.backend.arrays import Array, xp
from minigrad.core import past
from minigrad.core.arguments import check_batch_first, real_number, whole_number
from minigrad.core.checks import as_sequence, repack, tuple_size, unpack
from minigrad.core.module import Module
from minigrad.core.parameter import Parameter, data_of
from minigrad.core.printing import layer_error
from minigrad.core.trees import Grads, flatten, unflatten
from minigrad.errors import ConfigError, ShapeError
from minigrad.nn.linear import Linear
from minigrad.nn.masks import Mask, additive_mask
from minigrad.nn.parts import zeros
from minigrad.nn.positions import RotaryPositions, as_positions
from minigrad.ops.attention import merge_heads, merge_qkv, split_heads
from minigrad.ops.grouped_attention import grouped_attention, grouped_attention_backward
from minigrad.ops.linear import linear, linear_backward
from minigrad.ops.positions import positions

_SEPARATE = ("q_proj_weight", "k_proj_weight", "v_proj_weight")


class HeadsTrace(NamedTuple):
    """The arguments of `grouped_attention_backward` that follow dy."""

    q: Array  # (B, heads, T, D)
    k: Array  # (B, kv_heads, S, D)
    v: Array
    y: Array  # (B, heads, T, D)
    logsumexp: Array  # (B, heads, T)
    mask: Array | None
    causal: bool
    scale: float
    dropout_p: float
    dropout_key: int


class AttentionTrace(NamedTuple):
    inputs: tuple[Array, ...]  # (x,) or (query, key, value)
    heads: HeadsTrace
    out_proj: Any
    tuple_size: int
    rotary: list[Any]  # its traces for q and for k


class MultiheadAttention(Module):
    """Each query takes a weighted mean of the values, by how well it matches their keys; each head in its own way.

        q, k, v = the three projections, each cut into heads of D = embed_dim / num_heads features
        y = out_proj(the heads' softmax(q · kᵀ / √D + mask) · v, side by side)

    The input is x or (x, mask) for self-attention, else (query, key, value[, mask]), with query (B, T, embed_dim),
    key (B, S, kdim), value (B, S, vdim) and an `nn.Mask`. The output is y alone, (B, T, embed_dim).

    With `causal`, no query sees a later key; the last query stands at the last key. A query that sees no key at all
    takes a mean of 0. `dropout` acts on the softmax. `rotary` turns q and k: it is True, a `RotaryPositions`, or
    another layer that takes (heads, positions).

    With fewer `num_kv_heads`, neighbouring heads of queries share one of keys and values: grouped-query attention.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = True,
        causal: bool = False,
        rotary: bool | Module = False,
        num_kv_heads: int | None = None,
    ) -> None:
        check_batch_first(self, batch_first)
        self.embed_dim = whole_number(self, "embed_dim", embed_dim)
        self.num_heads = whole_number(self, "num_heads", num_heads)
        if embed_dim % num_heads:
            raise ConfigError(f"MultiheadAttention needs num_heads, {num_heads}, to divide embed_dim, {embed_dim}.")
        self.head_dim = self.embed_dim // self.num_heads
        self.num_kv_heads = None if num_kv_heads is None else whole_number(self, "num_kv_heads", num_kv_heads)
        if num_heads % self._heads(1):
            raise ConfigError(
                f"MultiheadAttention needs num_kv_heads, {num_kv_heads}, to divide num_heads, {num_heads}."
            )
        self.dropout = real_number(self, "dropout", dropout, 0, 1)
        self.kdim = None if kdim is None else whole_number(self, "kdim", kdim)
        self.vdim = None if vdim is None else whole_number(self, "vdim", vdim)
        self.bias, self.causal = bool(bias), bool(causal)
        self.rotary = self._checked_rotary(rotary)

        rows = [self._heads(which) * self.head_dim for which in range(3)]
        self.in_proj_weight = None
        if len(set(self._input_sizes())) == 1:
            self.in_proj_weight = Parameter(init=init.xavier_uniform(), shape=(sum(rows), embed_dim))
        else:
            for name, outputs, size in zip(_SEPARATE, rows, self._input_sizes(), strict=True):
                setattr(self, name, Parameter(init=init.xavier_uniform(), shape=(outputs, size)))
        self.in_proj_bias = zeros(sum(rows)) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias=False)
        self.out_proj.bias = zeros(embed_dim) if bias else None

    def forward(self, x: Any) -> Array:
        return self.out_proj.forward(merge_heads(self._attend(*self._inputs(x), 0.0, None).y))

    def traced_forward(self, x: Any) -> tuple[Array, AttentionTrace]:
        inputs, mask = self._inputs(x)
        rotary: list[Any] = []
        heads = self._attend(inputs, mask, self.dropout if self.training else 0.0, rotary)
        y, out_proj = self.out_proj.traced_forward(merge_heads(heads.y))
        return y, AttentionTrace(inputs, heads, out_proj, tuple_size(x), rotary)

    def backprop(self, trace: AttentionTrace, dy: Array) -> tuple[Any, Grads]:
        dmerged: Any
        dmerged, out_grads = self.out_proj.backprop(trace.out_proj, dy)
        dq, dk, dv = grouped_attention_backward(split_heads(dmerged, self.num_heads), *trace.heads)
        children = {"out_proj": out_grads}
        if self.rotary is not None:
            dq, dk, children["rotary"] = _turn_backward(self.rotary, trace.rotary, dq, dk)
        dinputs, grads = self._project_backward(trace.inputs, dq, dk, dv)
        return repack(trace.tuple_size, *dinputs), grads | {name: own for name, own in children.items() if own}

    def _attend(self, inputs: tuple[Array, ...], mask: Any, dropout_p: float, traces: list[Any] | None) -> HeadsTrace:
        """In training, the traces of `rotary` are appended to `traces`."""
        memory = self._memory(inputs, mask) if past.is_caching() else ()
        places = (None, None) if self.rotary is None else self._places(inputs, mask, memory)
        if past.is_caching():
            q, k, v = self._project_cached(inputs, places, memory, traces)
        else:
            q, k, v = self._project(inputs, places, traces)
        mask = additive_mask(self, mask, q, k.shape[2])
        settings = mask, self.causal, self.head_dim**-0.5, dropout_p, random.next_key() if dropout_p else 0
        y, logsumexp = grouped_attention(q, k, v, *settings)
        return HeadsTrace(q, k, v, y, logsumexp, *settings)

    def _places(self, inputs: tuple[Array, ...], mask: Any, memory: tuple[Array, ...]) -> tuple[Array, Array]:
        """The positions of the queries and of the new keys."""
        query, key, start = inputs[0], inputs[-1], past.first_position()
        if isinstance(mask, Mask) and mask.positions is not None:
            return as_positions(self, mask.positions, query), as_positions(self, mask.positions, key)
        first_key = 0 if memory else start
        first_query = first_key + key.shape[1] - query.shape[1] if self.causal else start
        return positions(query, 1, first_query), positions(key, 1, first_key)

    def _project(
        self, inputs: tuple[Array, ...], places: tuple[Any, Any], traces: list[Any] | None
    ) -> tuple[Array, Array, Array]:
        """q, k and v by head, with q and k turned. Self-attention gets all three from one product, as views."""
        if len(inputs) == 1 and self.in_proj_weight is not None:
            heads, shared = self.num_heads, self._heads(1)
            qkv = linear(inputs[0], self.in_proj_weight.data, data_of(self.in_proj_bias))
            qkv = split_heads(qkv, heads + 2 * shared)
            q, k, v = qkv[:, :heads], qkv[:, heads : heads + shared], qkv[:, heads + shared :]
        else:
            q, k, v = (self._project_one(x, which) for which, x in enumerate(inputs))
        return self._turned(q, places[0], traces), self._turned(k, places[1], traces), v

    def _project_one(self, x: Array, which: int) -> Array:
        return split_heads(linear(x, *self._projection(which)), self._heads(which))

    def _turned(self, x: Array, places: Any, traces: list[Any] | None) -> Array:
        if self.rotary is None:
            return x
        if traces is None:
            return self.rotary.forward((x, places))
        y, trace = self.rotary.traced_forward((x, places))
        traces.append(trace)
        return y

    def _project_backward(self, inputs: tuple[Array, ...], *dqkv: Array) -> tuple[tuple[Any, ...], Grads]:
        grads: Grads
        if len(inputs) == 1 and self.in_proj_weight is not None:
            dx, dweight, dbias = linear_backward(merge_qkv(*dqkv), inputs[0], self.in_proj_weight.data, True)
            dinputs, grads = (dx,), {"in_proj_weight": dweight}
        else:
            each = (linear_backward(merge_heads(dqkv[i]), inputs[i], self._projection(i)[0], True) for i in range(3))
            dinputs, dweights, dbiases = zip(*each, strict=True)
            join = xp(inputs[0]).concatenate
            packed, dbias = self.in_proj_weight is not None, join(dbiases)
            grads = {"in_proj_weight": join(dweights)} if packed else dict(zip(_SEPARATE, dweights, strict=True))
        return dinputs, grads if self.in_proj_bias is None else {**grads, "in_proj_bias": dbias}

    def _memory(self, inputs: tuple[Array, ...], mask: Any) -> tuple[Array, ...]:
        """Behind a cache: the key and value of cross-attention, or () where each new query brings its own."""
        in_step = self.causal and inputs[0].shape[1] == inputs[-1].shape[1]
        memory = () if in_step or all(x is inputs[0] for x in inputs) else inputs[1:]
        if not memory and not self.causal and getattr(mask, "attn_mask", None) is None:
            problem = "lets tokens see later ones, so it cannot be cached. Pass causal=True."
            raise layer_error(ConfigError, self, problem)
        return memory

    def _project_cached(
        self, inputs: tuple[Array, ...], places: tuple[Any, Any], memory: tuple[Array, ...], traces: list[Any] | None
    ) -> tuple[Array, Array, Array]:
        """`_project` behind a cache: self-attention appends its keys and values, and cross-attention reuses them."""
        if not memory:
            q, k, v = self._project(inputs, places, traces)
            return q, *past.append(self, k, v)
        old = past.recall(self)
        if old is not None and list(map(id, memory)) == list(map(id, old.memory)):
            q, k, v = self._turned(self._project_one(inputs[0], 0), places[0], traces), old.keys, old.values
        else:
            q, k, v = self._project(inputs, places, traces)
        past.remember(past.Entry(self, k, v, memory))
        return q, k, v

    def _heads(self, which: int) -> int:
        """How many heads the queries (0), the keys (1) or the values (2) have."""
        return self.num_kv_heads if which and self.num_kv_heads else self.num_heads

    def _projection(self, which: int) -> tuple[Array, Array | None]:
        """The weight and bias of the queries (0), the keys (1) or the values (2)."""
        first = sum(map(self._heads, range(which))) * self.head_dim
        rows = slice(first, first + self._heads(which) * self.head_dim)
        weight = getattr(self, _SEPARATE[which]).data if self.in_proj_weight is None else self.in_proj_weight.data[rows]
        return weight, None if self.in_proj_bias is None else self.in_proj_bias.data[rows]

    def _input_sizes(self) -> tuple[int, int, int]:
        return self.embed_dim, self.kdim or self.embed_dim, self.vdim or self.embed_dim

    def _inputs(self, x: Any) -> tuple[tuple[Array, ...], Any]:
        """(x,) or (query, key, value), and the mask."""
        like = self._projection(0)[0]
        if self.in_proj_weight is not None and tuple_size(x) <= 2:
            x, mask = unpack(self, x, (1, 2), "x, (x, mask) or (query, key, value[, mask])")
            return (as_sequence(self, x, self.embed_dim, like),), mask
        *given, mask = unpack(self, x, (3, 4), "(query, key, value[, mask])")
        # An array that is given twice is converted once, and so is still known to be the same one.
        converted: dict[int, Array] = {}
        for item, size in zip(given, self._input_sizes(), strict=True):
            converted[id(item)] = as_sequence(self, converted.get(id(item), item), size, like)
        query, key, value = (converted[id(item)] for item in given)
        if key.shape[:2] != value.shape[:2] or len(query) != len(key):
            raise layer_error(
                ShapeError,
                self,
                f"needs one batch size and a value for each key, "
                f"but got query {query.shape}, key {key.shape} and value {value.shape}.",
            )
        return (query, key, value), mask

    def _checked_rotary(self, rotary: bool | Module) -> Module | None:
        if isinstance(rotary, bool):
            return RotaryPositions(self.head_dim) if rotary else None
        if not isinstance(rotary, Module) or getattr(rotary, "head_dim", self.head_dim) != self.head_dim:
            expected = f"True, False or RotaryPositions({self.head_dim})"
            raise ConfigError(f"MultiheadAttention needs rotary to be {expected}, not {rotary!r}.")
        return rotary


def _turn_backward(rotary: Module, traces: list[Any], dq: Array, dk: Array) -> tuple[Array, Array, Grads]:
    """The gradients of q and k before they were turned, and the sum of what `rotary` learns from both."""
    (dq, _), q_grads = rotary.backprop(traces[0], dq)
    (dk, _), k_grads = rotary.backprop(traces[1], dk)
    grads = flatten(q_grads)
    for path, grad in flatten(k_grads).items():
        grads[path] = grads[path] + grad if path in grads else grad
    return dq, dk, unflatten(grads)
