"""The type of a module's gradients, for annotations."""

from minigrad.core.trees import Grads, flatten, unflatten  # noqa: F401
