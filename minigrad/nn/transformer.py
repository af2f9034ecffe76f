"""Transformer blocks: attention and a small feed-forward network, each added to the stream that it read."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from minigrad import random
from minigrad.backend.arrays import Array
from minigrad.core.arguments import check_batch_first, child_module, one_of, real_number, whole_number
from minigrad.core.checks import as_sequence, repack, tuple_size, unpack
from minigrad.core.module import Module
from minigrad.core.trees import Grads
from minigrad.nn.activations import GELU, ReLU, SiLU
from minigrad.nn.attention import MultiheadAttention
from minigrad.nn.dropout import Dropout
from minigrad.nn.linear import Linear
from minigrad.nn.norm import LayerNorm
from minigrad.nn.parts import as_gradient
from minigrad.nn.sequential import Sequential
from minigrad.nn.wrapping import first_weight
from minigrad.ops.linear import add
from minigrad.ops.random import dropout

Run: TypeAlias = Callable[[Module, Any], tuple[Any, Any]]  # a child and its input -> its output and its trace

_ACTIVATIONS = {"relu": ReLU, "gelu": GELU, "silu": SiLU}


class SublayerTrace(NamedTuple):
    norm: Any
    branch: Any
    dropout_key: int | None


class BlockTrace(NamedTuple):
    x: Array  # (B, T, d_model)
    sublayers: tuple[SublayerTrace, ...]
    tuple_size: int


def _infer(module: Module, x: Any) -> tuple[Any, None]:
    return module.forward(x), None


def _train(module: Module, x: Any) -> tuple[Any, Any]:
    return module.traced_forward(x)


class TransformerLayer(Module):
    """What the encoder's and the decoder's blocks share: their parts, and the residual sum around each branch."""

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Module = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = True,
        norm_first: bool = False,
        bias: bool = True,
        *,
        causal: bool = False,
        rotary: bool | Module = False,
        num_kv_heads: int | None = None,
    ) -> None:
        check_batch_first(self, batch_first)
        self.d_model = whole_number(self, "d_model", d_model)
        self.nhead = whole_number(self, "nhead", nhead)
        self.dim_feedforward = whole_number(self, "dim_feedforward", dim_feedforward)
        self.dropout = real_number(self, "dropout", dropout, 0, 1)
        self.layer_norm_eps = real_number(self, "layer_norm_eps", layer_norm_eps, least=0)
        self.norm_first, self.bias, self.causal = bool(norm_first), bool(bias), bool(causal)
        self.rotary = rotary is not False
        self.self_attn = MultiheadAttention(
            d_model, nhead, dropout, bias, causal=causal, rotary=rotary, num_kv_heads=num_kv_heads
        )
        self.linear1 = Linear(d_model, dim_feedforward, bias)
        if isinstance(activation, str):
            activation = _ACTIVATIONS[one_of(self, "activation", activation, list(_ACTIVATIONS))]()
        self.activation = child_module(self, activation)
        self.hidden_dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias)
        self.norm1, self.norm2 = (LayerNorm(d_model, layer_norm_eps, bias=bias) for _ in range(2))
        self._add_parts()

    def forward(self, x: Any) -> Any:
        return self._run(_infer, x)[0]

    def traced_forward(self, x: Any) -> tuple[Any, BlockTrace]:
        return self._run(_train, x)

    def _add_parts(self) -> None:
        """Where a subclass builds what only it has."""

    def _run(self, run: Run, given: Any) -> tuple[Any, BlockTrace]:
        raise NotImplementedError

    def _feed_forward(self) -> Sequential:
        """A view of four children in a row. As in any `Sequential`, a tuned backend fuses the first two."""
        idle = type(self.hidden_dropout) is Dropout and not self.hidden_dropout.p
        dropped = {} if idle else {"hidden_dropout": self.hidden_dropout}
        return Sequential(linear1=self.linear1, activation=self.activation, **dropped, linear2=self.linear2)

    def _sublayer(self, run: Run, norm: Module, branch: Module, x: Array, *rest: Any) -> tuple[Array, SublayerTrace]:
        """x + dropout(branch(norm(x))) with `norm_first`, else norm(x + dropout(branch(x)))."""
        read, norm_trace = run(norm, x) if self.norm_first else (x, None)
        y, branch_trace = run(branch, (read, *rest) if rest else read)
        key = random.next_key() if self.dropout and run is _train and self.training else None
        y = add(x, y if key is None else dropout(y, self.dropout, key))
        if not self.norm_first:
            y, norm_trace = run(norm, y)
        return y, SublayerTrace(norm_trace, branch_trace, key)

    def _sublayer_backprop(
        self, trace: SublayerTrace, norm: Module, branch: Module, dy: Array
    ) -> tuple[Array, list[Any], Grads, Grads]:
        """The gradients of x, of the branch's other inputs, of the norm's parameters and of the branch's."""
        if not self.norm_first:
            dy, norm_grads = norm.backprop(trace.norm, dy)
        dbranch = dy if trace.dropout_key is None else dropout(dy, self.dropout, trace.dropout_key)
        dinputs, branch_grads = branch.backprop(trace.branch, dbranch)
        dread, *drest = dinputs if isinstance(dinputs, tuple) else (dinputs,)
        if self.norm_first:
            dread, norm_grads = norm.backprop(trace.norm, dread)
        return add(dy, dread), drest, norm_grads, branch_grads


class TransformerEncoderLayer(TransformerLayer):
    """Tokens exchange what they know by self-attention, and then each is worked on by itself.

    With x of shape (B, T, d_model), and `norm_first` (else each norm comes after its sum):

        x = x + self_attn(norm1(x))
        y = x + linear2(activation(linear1(norm2(x))))

    x gives y, and (x, mask) gives (y, mask), so that blocks stack in a `Sequential`. With `causal` it is a GPT's block.
    `activation` is "relu", "gelu", "silu" or a module. `dropout` acts on the attention weights, after the activation,
    and on each branch before its sum.
    """

    def _run(self, run: Run, given: Any) -> tuple[Any, BlockTrace]:
        x, mask = unpack(self, given, (1, 2), "x or (x, mask)")
        x = as_sequence(self, x, self.d_model, first_weight(self))
        y, attended = self._sublayer(run, self.norm1, self.self_attn, x, mask)
        y, fed = self._sublayer(run, self.norm2, self._feed_forward(), y)
        return repack(tuple_size(given), y, mask), BlockTrace(x, (attended, fed), tuple_size(given))

    def backprop(self, trace: BlockTrace, dy: Any) -> tuple[Any, Grads]:
        dy = as_gradient(self, unpack(self, dy, (1, 2), "the gradient of y or of (y, mask)")[0], trace.x)
        attended, fed = trace.sublayers
        dy, _, norm2, feed_forward = self._sublayer_backprop(fed, self.norm2, self._feed_forward(), dy)
        dx, _, norm1, self_attn = self._sublayer_backprop(attended, self.norm1, self.self_attn, dy)
        return repack(trace.tuple_size, dx), _filled(self_attn=self_attn, **feed_forward, norm1=norm1, norm2=norm2)


class TransformerDecoderLayer(TransformerLayer):
    """An encoder's block with one more branch, which attends to a `memory` (B, S, d_model): the encoder's output.

        x = x + self_attn(norm1(x))
        x = x + multihead_attn(norm2(x), memory, memory)
        y = x + linear2(activation(linear1(norm3(x))))

    (x, memory[, mask, memory_mask]) gives the same tuple with y for x, so that blocks stack in a `Sequential`.
    As in PyTorch, tokens see later ones unless told not to: pass `causal=True` for generation.
    """

    def _add_parts(self) -> None:
        self.multihead_attn = MultiheadAttention(self.d_model, self.nhead, self.dropout, self.bias)
        self.norm3 = LayerNorm(self.d_model, self.layer_norm_eps, bias=self.bias)

    def _run(self, run: Run, given: Any) -> tuple[Any, BlockTrace]:
        x, memory, mask, memory_mask = unpack(self, given, (2, 3, 4), "(x, memory[, mask, memory_mask])")
        x = as_sequence(self, x, self.d_model, first_weight(self))
        y, attended = self._sublayer(run, self.norm1, self.self_attn, x, mask)
        y, consulted = self._sublayer(run, self.norm2, self.multihead_attn, y, memory, memory, memory_mask)
        y, fed = self._sublayer(run, self.norm3, self._feed_forward(), y)
        return (y, *given[1:]), BlockTrace(x, (attended, consulted, fed), len(given))

    def backprop(self, trace: BlockTrace, dy: Any) -> tuple[Any, Grads]:
        dy, dlater, *_ = unpack(self, dy, (1, 2, 3, 4), "the gradient of y or of (y, memory, ...)")
        attended, consulted, fed = trace.sublayers
        dy = as_gradient(self, dy, trace.x)
        dy, _, norm3, feed_forward = self._sublayer_backprop(fed, self.norm3, self._feed_forward(), dy)
        dy, (dkey, dvalue, _), norm2, cross = self._sublayer_backprop(consulted, self.norm2, self.multihead_attn, dy)
        dx, _, norm1, self_attn = self._sublayer_backprop(attended, self.norm1, self.self_attn, dy)
        dmemory = add(dkey, dvalue)
        if dlater is not None:  # the memory was handed on, and later blocks read it too
            dmemory = add(dmemory, as_gradient(self, dlater, dmemory))
        grads = _filled(
            self_attn=self_attn, multihead_attn=cross, **feed_forward, norm1=norm1, norm2=norm2, norm3=norm3
        )
        return repack(trace.tuple_size, dx, dmemory), grads


def _filled(**grads: Grads) -> Grads:
    """Only the children that have gradients: a frozen one has none."""
    return {name: found for name, found in grads.items() if found}
