"""Several optimizers as one, each for a child of the model: a GAN's generator and discriminator, say."""

from collections.abc import Mapping
from typing import Any

from minigrad.core.module import Module, members
from minigrad.core.trees import Grads
from minigrad.errors import ConfigError, InputTypeError, StateError, UnsupportedError
from minigrad.optim.base import BaseOptimizer
from minigrad.optim.lbfgs.optimizer import LBFGS


class OptimizerPerChild:
    """Steps each child that has gradients with its own optimizer. The rate that it reports is the first one's."""

    def __init__(self, model: Module, optimizers: Mapping[str, Any]) -> None:
        children = _children(model)
        if not optimizers or not optimizers.keys() <= children.keys():
            raise ConfigError(
                f"A dict of optimizers goes by the names of the model's children, {list(children)}, "
                f"but this one has {list(optimizers)}."
            )
        self.optimizers = {name: _checked(optimizer) for name, optimizer in optimizers.items()}

    @property
    def lr(self) -> float:
        return next(iter(self.optimizers.values())).lr

    @lr.setter
    def lr(self, lr: float) -> None:
        for optimizer in self.optimizers.values():
            optimizer.lr = lr

    def step(self, model: Module, grads: Grads) -> None:
        if strays := [name for name, tree in grads.items() if name not in self.optimizers and _present(tree)]:
            raise StateError(f"There are gradients for {strays[0]!r}, but optimizers only for {list(self.optimizers)}.")
        children = _children(model)
        for name, optimizer in self.optimizers.items():
            if _present(grads.get(name)):
                optimizer.step(children[name], grads[name])


def as_optimizer(model: Module, optimizer: Any) -> Any:
    """One object to step the model, from what a Learner was given."""
    return OptimizerPerChild(model, optimizer) if isinstance(optimizer, Mapping) else _checked(optimizer)


def _checked(optimizer: Any) -> Any:
    if not isinstance(optimizer, BaseOptimizer):
        raise InputTypeError(f"To train, a Learner needs an optimizer such as optim.Adam(lr=1e-3), not {optimizer!r}.")
    if isinstance(optimizer, LBFGS):
        raise UnsupportedError(f"{type(optimizer).__name__} takes a closure and not batches. Call its `step` yourself.")
    return optimizer


def _children(model: Module) -> dict[str, Module]:
    return {name: member for name, member in members(model).items() if isinstance(member, Module) and "." not in name}


def _present(tree: Any) -> bool:
    return tree is not None and len(tree) > 0
