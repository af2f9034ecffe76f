"""Looking through wrappers, and giving them parameters of their own."""

from minigrad.backend.arrays import Array, beside
from minigrad.core.module import Module, walk
from minigrad.core.parameter import Parameter
from minigrad.init import Initializer
from minigrad.nn.wrappers import Wrapper


def unwrapped(module: Module) -> Module:
    """The layer inside any number of wrappers."""
    while isinstance(module, Wrapper):
        module = module.module
    return module


def first_weight(module: Module) -> Array | None:
    """An array with the module's dtype and device, whatever its children have been wrapped in or replaced by."""
    return next((member.data for _, member in walk(module) if isinstance(member, Parameter)), None)


def parameter_like(weight: Array, start: Initializer, shape: tuple[int, ...]) -> Parameter:
    """A new parameter with the dtype and on the device of `weight`."""
    parameter = Parameter(init=start, shape=shape, dtype=weight.dtype)
    parameter.data = beside(parameter.data, weight)
    return parameter
