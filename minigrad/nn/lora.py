"""Low-rank adaptation: fine-tuning a large layer by learning two small matrices beside it."""

import copy
from typing import Any, NamedTuple

from minigrad import init, random
from minigrad.backend.arrays import Array, as_features
from minigrad.core.arguments import real_number, whole_number
from minigrad.core.module import Module
from minigrad.core.printing import heading
from minigrad.core.trees import Grads
from minigrad.errors import ConfigError
from minigrad.nn.linear import Linear
from minigrad.nn.wrappers import Wrapper
from minigrad.nn.wrapping import parameter_like, unwrapped
from minigrad.ops.linear import add, linear, linear_backward
from minigrad.ops.random import dropout


class LoRATrace(NamedTuple):
    base: Any
    x: Array  # (..., in_features), after dropout
    low: Array  # (..., rank): scale · x · Aᵀ
    dropout_key: int | None


class LoRA(Wrapper):
    """Freeze a `Linear`, and learn a correction of low rank to its weight.

    With `lora_A` (rank, in_features), `lora_B` (out_features, rank) and scale = alpha / rank:

        low = scale · x · Aᵀ                dlow = dy · B            dB = dyᵀ · low
        y = layer(x) + low · Bᵀ             dx = dlayer(dy) + scale · dlow · A            dA = scale · dlowᵀ · x

    B starts at zero, so at first the layer computes what it did. `alpha` defaults to `rank`. `dropout` acts on the
    correction's input.
    """

    def __init__(self, module: Module, rank: int = 8, alpha: float | None = None, dropout: float = 0.0) -> None:
        super().__init__(module)
        layer = unwrapped(module)
        if not isinstance(layer, Linear):
            raise ConfigError(f"LoRA adapts a Linear, not {heading(layer)}. To reach those inside, use nn.wrap.")
        self.rank = whole_number(self, "rank", rank)
        self.alpha = None if alpha is None else real_number(self, "alpha", alpha, least=0)
        self.dropout = real_number(self, "dropout", dropout, 0, 1)
        weight, (rows, columns) = layer.weight, layer.weight.shape
        self.lora_A = parameter_like(weight, init.fan_in_uniform(columns), (self.rank, columns))
        self.lora_B = parameter_like(weight, init.constant(0), (rows, self.rank))
        for parameter in module.parameters().values():
            parameter.frozen = True

    @property
    def scale(self) -> float:
        """alpha / rank."""
        return 1.0 if self.alpha is None else self.alpha / self.rank

    def forward(self, x: Array) -> Array:
        y = self.module.forward(x)
        low = linear(as_features(x, self.lora_A.data), self.lora_A.data, None) * self.scale
        return add(y, linear(low, self.lora_B.data, None))

    def traced_forward(self, x: Array) -> tuple[Array, LoRATrace]:
        y, base = self.module.traced_forward(x)
        x = as_features(x, self.lora_A.data)
        key = random.next_key() if self.dropout and self.training else None
        x = x if key is None else dropout(x, self.dropout, key)
        low = linear(x, self.lora_A.data, None) * self.scale
        return add(y, linear(low, self.lora_B.data, None)), LoRATrace(base, x, low, key)

    def backprop(self, trace: LoRATrace, dy: Array) -> tuple[Array, Grads]:
        through_base, grads = self.module.backprop(trace.base, dy)
        dlow, dB, _ = linear_backward(as_features(dy, trace.low), trace.low, self.lora_B.data, True)
        dx, dA, _ = linear_backward(dlow * self.scale, trace.x, self.lora_A.data, True)
        dx = dx if trace.dropout_key is None else dropout(dx, self.dropout, trace.dropout_key)
        return add(through_base, dx), {**grads, "lora_A": dA, "lora_B": dB}

    def merge(self) -> Module:
        """A copy of the layer with the correction added to its weight: the same function, at the layer's own cost.

        For a whole model: `nn.wrap(model, nn.LoRA, nn.LoRA.merge)`. The copy is not frozen, and not tied to anything.
        """
        merged: Any = copy.deepcopy(self.module)
        merged.weight.data += self.scale * (self.lora_B.data @ self.lora_A.data)
        for parameter in merged.parameters().values():
            parameter.frozen = False
        return merged
