"""Noticing a Tensor that has left a module by another way than its result, such as `self.aux_loss`.

A tape calls a module on arrays, so a tape that starts in there is cut off from it. The variables of the inner tape
carry a bit for their depth in `sources`, and so does all that is computed from them.
"""

from contextvars import ContextVar

from minigrad.errors import UnsupportedError

depth = ContextVar("depth", default=0)  # how many such calls lie around the running code


def bit_of(level: int) -> int:
    """The mark of the variables at a depth. It lies above the other bits of `sources`."""
    return 1 << 8 + level if level else 0


def refuse_escaped(sources: int, level: int) -> None:
    """Refuse a walk at this depth from a Tensor with these sources, if some lie deeper."""
    if sources >= bit_of(level + 1):
        raise UnsupportedError(
            "The result uses a Tensor that a module's `call` stored and did not return, such as `self.aux_loss`. "
            "Its gradient would be lost. Return it, as in `return y, aux_loss`, or store F.stop_gradient of it."
        )
