"""Wrappers that run a layer with a function of its weight in the weight's place."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minigrad import init, random
from minigrad.autodiff.tape import run_on
from minigrad.backend.arrays import Array, beside
from minigrad.core.arguments import real_number, whole_number
from minigrad.core.module import Module, walk
from minigrad.core.operand import recorder
from minigrad.core.parameter import Buffer, Parameter, operand, substituted
from minigrad.core.printing import heading, layer_error
from minigrad.core.trees import Grads, arrays_in
from minigrad.errors import ConfigError
from minigrad.nn.conv import ConvTranspose
from minigrad.nn.wrappers import Wrapper
from minigrad.nn.wrapping import parameter_like, unwrapped
from minigrad.ops.matrices import matmul
from minigrad.ops.norm import move_towards


class ReparametrizedTrace(NamedTuple):
    layer: Any
    w: Array  # the weight that the layer ran with
    kept: tuple[Array, ...]


class Reparametrized(Wrapper):
    """Runs a layer with w = f(v), where v is its parameter `name`. A subclass writes f and its gradient."""

    def __init__(self, module: Module, name: str) -> None:
        super().__init__(module)
        parameters = {path: member for path, member in walk(module) if isinstance(member, Parameter)}
        if not isinstance(name, str) or "." in name or name not in parameters:
            own = ", ".join(path for path in parameters if "." not in path) or "none"
            raise ConfigError(f"{type(self).__name__} found no parameter {name!r} in {heading(module)}. It has: {own}.")
        if list(parameters.values()).count(parameters[name]) > 1:
            raise ConfigError(f"{type(self).__name__} cannot take {name!r}, which is tied inside {heading(module)}.")
        self.name = name
        if vars(self._v).pop("undrawn", False) and not self._v.data.any():  # the wrapper's own start depends on it
            self._v.redraw(random.generator())

    def _weight(self, v: Array) -> tuple[Array, tuple[Array, ...]]:
        """w, and what its gradient needs."""
        raise NotImplementedError

    def _weight_backward(self, dw: Array | None, trace: ReparametrizedTrace) -> Grads:
        """The gradients of v and of the wrapper's own parameters. `dw` is None where v is frozen."""
        raise NotImplementedError

    def forward(self, x: Any) -> Any:
        return self._run(self._weight(operand(self._v))[0], self.module.forward, x)

    def traced_forward(self, x: Any) -> tuple[Any, ReparametrizedTrace]:
        w, kept = self._weight(operand(self._v))
        y, trace = self._run(w, self.module.traced_forward, x)
        return y, ReparametrizedTrace(trace, w, kept)

    def backprop(self, trace: ReparametrizedTrace, dy: Any) -> tuple[Any, Grads]:
        dx, grads = self._run(trace.w, self.module.backprop, trace.layer, dy)
        return dx, grads | self._weight_backward(grads.get(self.name), trace)

    def backprop_params(self, trace: ReparametrizedTrace, dy: Any) -> Grads:
        grads: Grads = self._run(trace.w, self.module.backprop_params, trace.layer, dy)
        return grads | self._weight_backward(grads.get(self.name), trace)

    def merge(self) -> Module:
        """A copy of the layer that has w as its weight: the same function, at the layer's own cost."""
        merged = copy.deepcopy(self.module)
        getattr(merged, self.name).data[...] = self._weight(self._v.data)[0]
        return merged

    @property
    def _v(self) -> Parameter:
        parameter: Parameter = getattr(self.module, self.name)
        return parameter

    def _axis(self, dim: Any) -> int:
        rank = len(self._v.shape)
        return whole_number(self, f"dim, an axis of {self.name},", dim, -rank, rank - 1) % rank

    def _run(self, w: Array, method: Callable[..., Any], *args: Any) -> Any:
        """Call one of the layer's methods with w for v, which a tape that is recording must be told too."""
        tape: Any = copy.copy(recorder.get())
        if tape is not None:
            tape.tensors = tape.tensors | {self._v: w}
        with substituted({self._v: w}):
            return run_on(tape, method, *args)


class WeightNorm(Reparametrized):
    """Learn the length of each row of a weight apart from its direction.

        w = g · v / ‖v‖                     dg = Σ dw · v / ‖v‖
                                            dv = g / ‖v‖ · (dw − dg · v / ‖v‖)

    v is the layer's parameter `name`, and g a new one, `weight_g`, which starts as ‖v‖ so that nothing changes. There
    is one length for each entry along `dim`, or with None one for the whole weight.
    """

    def __init__(self, module: Module, name: str = "weight", dim: int | None = 0) -> None:
        super().__init__(module, name)
        self.dim = None if dim is None else self._axis(dim)
        if f"{name}_g" in module.parameters():
            raise ConfigError(f"WeightNorm found {name}_g in {heading(module)}: that weight is normalised already.")
        length = np.sqrt(self._sum(self._v.data**2))
        g = parameter_like(self._v.data, init.constant(1), length.shape)
        g.data[...], g.frozen = length, self._v.frozen
        setattr(self, f"{name}_g", g)

    def _weight(self, v: Array) -> tuple[Array, tuple[Array, ...]]:
        squares = self._sum(v * v)
        length = np.sqrt(np.where(squares == 0, 1, squares))  # a row of zeros, such as a padding's, stays zeros
        direction = v / length
        return self._g.data * direction, (direction, length)

    def _weight_backward(self, dw: Array | None, trace: ReparametrizedTrace) -> Grads:
        if dw is None:
            if self._g.frozen:
                return {}
            problem = f"cannot learn {self.name}_g while {self.name} is frozen. Freeze both, or neither."
            raise layer_error(ConfigError, self, problem)
        direction, length = trace.kept
        dg = self._sum(dw * direction)
        return {self.name: self._g.data / length * (dw - dg * direction), f"{self.name}_g": dg}

    def rand_params(self, rng: np.random.Generator, scale: float = 1.0) -> None:
        self.module.rand_params(rng, scale)
        self._g.data[...] = np.sqrt(self._sum(self._v.data**2))

    @property
    def _g(self) -> Parameter:
        parameter: Parameter = vars(self)[f"{self.name}_g"]
        return parameter

    def _sum(self, a: Array) -> Array:
        return a.sum(tuple(axis for axis in range(a.ndim) if axis != self.dim), keepdims=True)


class SpectralNorm(Reparametrized):
    """Divide a weight by its largest singular value σ, so that the layer stretches no input: for a GAN's critic.

    With V the parameter `name` as a matrix whose rows lie along `dim`, and u the buffer `weight_u`:

        σ = ‖Vᵀ · u‖                        dσ = −Σ dw · w / σ
        w = V / σ                           dV = dw / σ + dσ · u · (Vᵀ · u)ᵀ / σ

    u estimates the first singular vector. After each training pass it takes `n_power_iterations` steps of
    u ← V · Vᵀ · u, scaled to length 1. `dim` defaults to the axis of the output's channels.
    """

    def __init__(
        self,
        module: Module,
        name: str = "weight",
        n_power_iterations: int = 1,
        eps: float = 1e-12,
        dim: int | None = None,
    ) -> None:
        super().__init__(module, name)
        self.n_power_iterations = whole_number(self, "n_power_iterations", n_power_iterations)
        self.eps = real_number(self, "eps", eps, least=1e-18)
        self.dim = self._axis(int(isinstance(unwrapped(module), ConvTranspose)) if dim is None else dim)
        if f"{name}_u" in module.buffers():
            raise ConfigError(f"SpectralNorm found {name}_u in {heading(module)}: that weight is normalised already.")
        setattr(self, f"{name}_u", Buffer(np.zeros(0)))
        self._start(random.generator())

    def traced_forward(self, x: Any) -> tuple[Any, ReparametrizedTrace]:
        y, trace = super().traced_forward(x)
        if self.training and all(array.size for array in arrays_in(y)):
            move_towards(self._u.data, self._iterated(self._u.data, self.n_power_iterations), 1.0)
        return y, trace

    def _weight(self, v: Array) -> tuple[Array, tuple[Array, ...]]:
        u = self._u.data.reshape([-1 if axis == self.dim else 1 for axis in range(v.ndim)]).copy()
        image = (v * u).sum(self.dim, keepdims=True)  # Vᵀ · u
        sigma = self._length(image)
        return v / sigma, (u, image, sigma)

    def _weight_backward(self, dw: Array | None, trace: ReparametrizedTrace) -> Grads:
        if dw is None:
            return {}
        u, image, sigma = trace.kept
        return {self.name: (dw - (dw * trace.w).sum() / sigma * image * u) / sigma}

    def rand_params(self, rng: np.random.Generator, scale: float = 1.0) -> None:
        self.module.rand_params(rng, scale)
        self._start(rng)

    @property
    def _u(self) -> Buffer:
        buffer: Buffer = vars(self)[f"{self.name}_u"]
        return buffer

    def _start(self, rng: np.random.Generator) -> None:
        u = beside(rng.standard_normal(self._v.shape[self.dim]).astype(self._v.dtype), self._v.data)
        self._u.data = self._iterated(u / self._length(u), 15)

    def _iterated(self, u: Array, steps: int) -> Array:
        matrix = np.moveaxis(self._v.data, self.dim, 0).reshape(len(u), -1)
        for _ in range(steps):
            image = matmul(u[None], matrix)  # the op, since a replay runs its kernel where `@` would be NumPy's
            new = matmul(image / self._length(image), matrix.T)[0]
            # A weight of zeros must not erase u for good.
            u = np.where((new * new).sum() > self.eps**2, new / self._length(new), u)
        return u

    def _length(self, a: Array) -> Array:
        return np.sqrt(np.maximum((a * a).sum(), self.eps**2))
