"""Low-rank adaptation: fine-tuning a large layer by learning two small matrices beside it."""

import copy
from functools import reduce
from typing import Any, NamedTuple

from minigrad import init, random
from minigrad.backend.arrays import Array, as_features
from minigrad.core.arguments import real_number, whole_number
from minigrad.core.module import Module, walk
from minigrad.core.parameter import Parameter
from minigrad.core.printing import heading
from minigrad.core.trees import Grads
from minigrad.errors import ConfigError
from minigrad.nn.attention import MultiheadAttention
from minigrad.nn.hook import Hook
from minigrad.nn.linear import Linear
from minigrad.nn.parallel import Residual
from minigrad.nn.recompute import Recompute
from minigrad.nn.wrappers import LR, Frozen, Wrapper
from minigrad.nn.wrapping import parameter_like, unwrapped
from minigrad.ops.attention import merge_heads, split_heads
from minigrad.ops.linear import add, linear, linear_backward
from minigrad.ops.random import dropout

_MERGE_THROUGH = (Wrapper, LR, Frozen, Hook, Recompute, Residual)  # adding to the weight inside adds to their output


class LoRATrace(NamedTuple):
    base: Any
    x: Array  # (..., in_features), after dropout
    dropout_key: int | None


class LoRA(Wrapper):
    """Freeze a `Linear` or a `MultiheadAttention`, and learn a correction of low rank to its weight.

    With `lora_A` (rank, in_features), `lora_B` (out_features, rank) and scale = alpha / rank:

        low = scale · x · Aᵀ                dlow = dy · B
        y = layer(x) + low · Bᵀ             dB = dyᵀ · low
                                            dA = scale · dlowᵀ · x
                                            dx = dlayer(dy) + scale · dlow · A

    B starts at zero, so at first the layer computes what it did. `alpha` defaults to `rank`. `dropout` acts on the
    input of a Linear's correction. Attention gets an A and a B for each of its `projections`, some of "qkv"; its
    `out_proj` is a Linear, for a LoRA of its own.
    """

    def __init__(
        self, module: Module, rank: int = 8, alpha: float | None = None, dropout: float = 0.0, projections: str = "qkv"
    ) -> None:
        super().__init__(module)
        self.rank = whole_number(self, "rank", rank)
        self.alpha = None if alpha is None else real_number(self, "alpha", alpha, least=0)
        self.dropout = real_number(self, "dropout", dropout, 0, 1)
        self.projections = projections
        self._check(module)
        if type(module) is MultiheadAttention:
            self.module = AdaptedAttention(module, self.rank, self.scale, projections)
        else:
            self.lora_A, self.lora_B = _factors(self.module.weight.data, self.rank)  # type: ignore[attr-defined]
        for path, parameter in module.parameters().items():
            parameter.frozen = parameter.frozen or not path.endswith(("lora_A", "lora_B"))

    @property
    def scale(self) -> float:
        """alpha / rank."""
        return 1.0 if self.alpha is None else self.alpha / self.rank

    def forward(self, x: Any) -> Array:
        y: Array = self.module.forward(x)
        if isinstance(self.module, AdaptedAttention):
            return y
        return add(y, _correction(as_features(x, self.lora_A.data), self.lora_A, self.lora_B, self.scale))

    def traced_forward(self, x: Any) -> tuple[Array, Any]:
        y, base = self.module.traced_forward(x)
        if isinstance(self.module, AdaptedAttention):
            return y, base
        x = as_features(x, self.lora_A.data)
        key = random.next_key() if self.dropout and self.training else None
        x = x if key is None else dropout(x, self.dropout, key)
        return add(y, _correction(x, self.lora_A, self.lora_B, self.scale)), LoRATrace(base, x, key)

    def backprop(self, trace: Any, dy: Array) -> tuple[Any, Grads]:
        if isinstance(self.module, AdaptedAttention):
            return self.module.backprop(trace, dy)
        through_base, grads = self.module.backprop(trace.base, dy)
        dx, dA, dB = _correction_backward(as_features(dy, trace.x), trace.x, self.lora_A, self.lora_B, self.scale)
        dx = dx if trace.dropout_key is None else dropout(dx, self.dropout, trace.dropout_key)
        return add(through_base, dx), {**grads, "lora_A": dA, "lora_B": dB}

    def merge(self) -> Module:
        """A copy of the layer with the correction added to its weight: the same function, at the layer's own cost.

        For a whole model: `nn.wrap(model, nn.LoRA, nn.LoRA.merge)`. The copy is not frozen, and not tied to anything.
        """
        if not isinstance(self, LoRA):
            raise ConfigError(f"{heading(self)} is no LoRA. To merge all: nn.wrap(model, nn.LoRA, nn.LoRA.merge).")
        for path, inner in walk(self.module):
            if not path and isinstance(inner, Wrapper) and type(inner) not in _MERGE_THROUGH:
                raise ConfigError(f"LoRA cannot be merged through a {type(inner).__name__}, which may use the weight.")
        merged: Any = copy.deepcopy(self.module)
        if isinstance(merged, AdaptedAttention):
            merged = merged.merged()
        else:
            merged.weight.data += self.scale * (self.lora_B.data @ self.lora_A.data)
        adapted = {each for _, inner in walk(merged) if isinstance(inner, LoRA) for each in inner.parameters().values()}
        for parameter in set(merged.parameters().values()) - adapted:
            parameter.frozen = False
        return merged

    def _check(self, module: Module) -> None:
        layer = unwrapped(module)
        if any(isinstance(inner, LoRA | AdaptedAttention) for path, inner in walk(module) if not path):
            raise ConfigError(f"{heading(layer)} has a LoRA already. Merge that one first.")
        if type(module) is MultiheadAttention:
            if not isinstance(self.projections, str) or not set() < set(self.projections) <= set("qkv"):
                raise ConfigError(f'LoRA needs projections to be some of "qkv", not {self.projections!r}.')
            if self.dropout:
                raise ConfigError("LoRA has dropout only for a Linear, not for attention's projections.")
        elif not isinstance(layer, Linear):
            raise ConfigError(
                f"LoRA adapts a Linear, or a MultiheadAttention that is in no wrapper, not {heading(module)}. "
                "To reach the layers inside it: nn.wrap(model, nn.Linear, nn.LoRA)."
            )
        elif self.projections != "qkv":
            raise ConfigError("LoRA has `projections` only for attention, not for a Linear.")


class AdaptedAttention(MultiheadAttention):
    """An attention layer's settings and parameters, with corrections. They go in before the softmax, so inside it."""

    def __init__(self, layer: MultiheadAttention, rank: int, scale: float, projections: str) -> None:
        vars(self).update(vars(layer))
        self._scale = scale
        self.lora_A: dict[str, Parameter] = {}
        self.lora_B: dict[str, Parameter] = {}
        for which, name in enumerate("qkv"):
            if name in projections:
                self.lora_A[name], self.lora_B[name] = _factors(self._projection(which)[0], rank)

    def _project(
        self, inputs: tuple[Array, ...], places: tuple[Any, Any], traces: list[Any] | None
    ) -> tuple[Array, Array, Array]:
        return super()._project((inputs * 3)[:3], places, traces)

    def _project_one(self, x: Array, which: int) -> Array:
        y, name = linear(x, *self._projection(which)), "qkv"[which]
        if name in self.lora_A:
            y = add(y, _correction(x, self.lora_A[name], self.lora_B[name], self._scale))
        return split_heads(y, self._heads(which))

    def _project_backward(self, inputs: tuple[Array, ...], *dqkv: Array) -> tuple[tuple[Any, ...], Grads]:
        three, dys = (inputs * 3)[:3], [merge_heads(each) for each in dqkv]
        grads: Grads = {}
        if all(member.frozen for member in vars(self).values() if isinstance(member, Parameter)):
            dinputs = [linear(dy, self._projection(which)[0].T, None) for which, dy in enumerate(dys)]
        else:
            through_base, grads = super()._project_backward(three, *dqkv)
            dinputs = list(through_base)
        dA, dB = {}, {}
        for name, A in self.lora_A.items():
            which = "qkv".index(name)
            dx, dA[name], dB[name] = _correction_backward(dys[which], three[which], A, self.lora_B[name], self._scale)
            dinputs[which] = add(dinputs[which], dx)
        return tuple(dinputs) if len(inputs) == 3 else (reduce(add, dinputs),), grads | {"lora_A": dA, "lora_B": dB}

    def merged(self) -> MultiheadAttention:
        """Add the corrections to the weights, in place, and give those to a plain layer."""
        for name, A in self.lora_A.items():
            self._projection("qkv".index(name))[0][...] += self._scale * (self.lora_B[name].data @ A.data)
        layer = MultiheadAttention.__new__(MultiheadAttention)
        vars(layer).update({name: item for name, item in vars(self).items() if name not in _ADDED})
        return layer


_ADDED = ("_scale", "lora_A", "lora_B")


def _factors(weight: Array, rank: int) -> tuple[Parameter, Parameter]:
    rows, columns = weight.shape
    A = parameter_like(weight, init.fan_in_uniform(columns), (rank, columns))
    return A, parameter_like(weight, init.constant(0), (rows, rank))


def _correction(x: Array, A: Parameter, B: Parameter, scale: float) -> Array:
    return linear(linear(x, A.data, None) * scale, B.data, None)


def _correction_backward(dy: Array, x: Array, A: Parameter, B: Parameter, scale: float) -> tuple[Array, Array, Array]:
    """dx, dA and dB. `low` is so small that it is computed again, and not kept."""
    dlow, dB, _ = linear_backward(dy, linear(x, A.data, None) * scale, B.data, True)
    dx, dA, _ = linear_backward(dlow * scale, x, A.data, True)
    return dx, dA, dB
