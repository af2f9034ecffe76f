"""What runs in place of a NumPy function when one of its arguments is a Tensor."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from minigrad.errors import LabelError, ShapeError, UnsupportedError
from minigrad.ops.matrices import MatrixError
from minigrad.ops.op import Op

F = TypeVar("F", bound=Callable[..., Any])

# By NumPy function. Under `Op` and `Module` stand the functions that record a call of one of those.
# Under `np.ufunc` stands the one that takes a ufunc's `where` and `dtype`.
OVERRIDES: dict[Any, Callable[..., Any]] = {}

# The ufuncs of `scipy.special` by name, since SciPy need not be installed.
SCIPY_OVERRIDES: dict[str, Callable[..., Any]] = {}


_OWN_ERRORS = {
    ValueError: ShapeError,
    np.exceptions.AxisError: ShapeError,
    IndexError: LabelError,
    np.linalg.LinAlgError: MatrixError,
}


def override(*functions: Any) -> Callable[[F], F]:
    """Run the decorated function in place of these, on Tensors."""

    def register(replacement: F) -> F:
        OVERRIDES.update(dict.fromkeys(functions, replacement))
        return replacement

    return register


def run_override(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call what stands in for `function`. If nothing does, that is an error, never a dropped gradient."""
    replacement = OVERRIDES.get(function) or (_is_special(function) and SCIPY_OVERRIDES.get(function.__name__))
    if not replacement:
        raise UnsupportedError(
            f"{_name(function)} has no derivative on the tape. Write it with other functions, register one with "
            "autodiff.pair, or pass `tensor.data` if no gradient should flow through it."
        )
    if "out" in kwargs and kwargs["out"] is None:
        kwargs = {name: setting for name, setting in kwargs.items() if name != "out"}
    if kwargs and isinstance(function, np.ufunc) and function.signature is None:
        replacement, args = OVERRIDES[np.ufunc], (replacement, *args)
    if kwargs and isinstance(replacement, Op):
        raise UnsupportedError(f"{_name(function)} cannot take the argument {min(kwargs)!r} on the tape.")
    try:
        return replacement(*args, **kwargs)
    except TypeError as error:
        # Only a call that never began, because of an argument that the override lacks, has no deeper frame.
        if error.__traceback__ is None or error.__traceback__.tb_next is not None:
            raise
        problem = str(error).partition("() ")[2] or error  # without the override's own name
        raise UnsupportedError(f"{_name(function)} cannot take these arguments on the tape: it {problem}.") from None
    except (ValueError, IndexError) as error:
        if type(error) not in _OWN_ERRORS:
            raise
        raise _OWN_ERRORS[type(error)](f"{_name(function)}: {error}") from error


def _is_special(function: Any) -> bool:
    """Whether it is a ufunc of `scipy.special`. The one behind `zeta(s, q)` has an underscore, and no public name."""
    special = sys.modules.get("scipy.special")
    is_ufunc = special is not None and isinstance(function, np.ufunc)
    return is_ufunc and (function.__name__ == "_zeta" or function is getattr(special, function.__name__, None))


def _name(function: Any) -> str:
    if _is_special(function):
        return f"scipy.special.{function.__name__}"
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"numpy.{owner.__name__}.{function.__name__}"
    module = getattr(function, "__module__", "")
    return f"{module}.{function.__name__}" if module[:1].isalpha() else function.__name__
