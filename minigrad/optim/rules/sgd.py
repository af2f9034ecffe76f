"""Stochastic gradient descent."""

from dataclasses import dataclass

from minigrad.backend.arrays import Array, all_on_numpy, xp
from minigrad.core.arguments import real_number
from minigrad.errors import ConfigError
from minigrad.ops.op import op
from minigrad.optim.rules.base import LibraryRule, Rule, State


@dataclass
class SGDRule(LibraryRule):
    """Step downhill, along the gradient or along a velocity that remembers earlier ones.

    g ← g + decay · w
    v ← momentum · v + (1 − dampening) · g         (v ← g at the first step)
    w ← w − lr · v                                 (Nesterov looks ahead: g + momentum · v in place of v)
    """

    kind = "sgd"

    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False

    def init(self, weight: Array) -> State:
        return {"step": 0, "velocity": xp(weight).zeros_like(weight)} if self.momentum else {"step": 0}

    def step(self, weight: Array, grad: Array, state: State, lr: float) -> None:
        state["step"] += 1
        if self.weight_decay:
            grad = grad + self.weight_decay * weight
        if self.momentum:
            velocity = state["velocity"]
            velocity[...] = grad if state["step"] == 1 else self.momentum * velocity + (1 - self.dampening) * grad
            grad = grad + self.momentum * velocity if self.nesterov else velocity
        weight -= lr * grad

    def step_all(self, weights: list[Array], grads: list[Array], states: list[State], lrs: list[float]) -> None:
        if all_on_numpy(weights):
            for weight, grad, state, lr in zip(weights, grads, states, lrs, strict=True):
                SGDRule.step(self, weight, grad, state, lr)
        else:
            for state in states:
                state["step"] += 1
            velocities = [state["velocity"] for state in states] if self.momentum else None
            settings = self.momentum, self.dampening, self.weight_decay, self.nesterov
            sgd_step(weights, grads, velocities, lrs, [state["step"] for state in states], *settings)

    def __post_init__(self) -> None:
        self._at_least_zero("momentum", "weight_decay")
        self.dampening = real_number(self, "dampening", self.dampening, 0, 1)
        if self.nesterov and (not self.momentum or self.dampening):
            raise ConfigError("SGD with nesterov=True needs a momentum above 0 and no dampening.")


@op
def sgd_step(
    weights: list[Array],
    grads: list[Array],
    velocities: list[Array] | None,
    lrs: list[float],
    steps: list[int],
    momentum: float,
    dampening: float,
    weight_decay: float,
    nesterov: bool,
) -> None:
    """`SGDRule.step` for each parameter, in the form that one kernel replaces. `steps` counts this step too."""
    states = [{"step": t - 1, "velocity": velocities and velocities[i]} for i, t in enumerate(steps)]
    rule = SGDRule(momentum if velocities else 0.0, dampening, weight_decay)
    rule.nesterov = nesterov  # the constructor refuses it with some settings; the kernels do not
    Rule.step_all(rule, weights, grads, states, lrs)
