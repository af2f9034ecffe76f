"""Guards against mistakes in writing a module, and what to write in place of habits from PyTorch."""

import functools
import inspect
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn, TypeVar

from minigrad.backend.faults import explain_mixed_devices
from minigrad.core.printing import add_path, layer_error
from minigrad.errors import GradientError, InputTypeError, MinigradError, ShapeError

T = TypeVar("T", bound=type)

_NO_MODES = "There is no switch: `model(x)` infers and keeps nothing, and `model.traced_forward(x)` trains."
_NO_GRAD = "Gradients are values that `backprop` returns, and nothing keeps them: see `mg.flatten(grads)[path]`."
_FREEZE = "To freeze a layer, wrap it in nn.Frozen. For one parameter, set its `frozen`, or use nn.freeze."

_NAMES = {
    **dict.fromkeys(["train", "eval", "no_grad"], _NO_MODES),
    **dict.fromkeys(["grad", "zero_grad"], _NO_GRAD),
    **dict.fromkeys(["requires_grad", "requires_grad_"], _FREEZE),
    **dict.fromkeys(["ModuleList", "ModuleDict"], "A plain list or dict holds children."),
    **dict.fromkeys(["TransformerEncoder", "TransformerDecoder"], "Stack the layers in an nn.Sequential."),
    "named_parameters": "Write `model.parameters().items()`.",
    "register_buffer": "Assign one: `self.mean = mg.Buffer(array)`.",
    "param_groups": "Read or assign `optimizer.lr`. For rates that differ, use nn.LR or optim.Group.",
    "state_dict": "Write `optimizer.to_record()`, or `mg.save(path, model, optimizer)`.",
    "Parameter": "It is mg.Parameter.",
    "functional": "It is minigrad.autodiff.functional.",
    "manual_seed": "It is mg.seed.",
}
_ARGUMENTS = {
    "device": "Use `model.to(backend)` or `mg.set_backend`.",
    "dtype": "Use `model.astype(dtype)`.",
    **dict.fromkeys(["foreach", "fused"], "Leave it out: the backend chooses the kernel."),
    "params": "An optimizer takes no parameters: it meets the model in `step`.",
    **dict.fromkeys(["T_max", "T_0"], "It is `num_iters`, and counts updates."),
    "T_mult": "It is `multiplier`.",
    "eta_min": "It is `min_lr`.",
}


class _NoSuchName(MinigradError, AttributeError):
    """An AttributeError, so that `hasattr` still says no."""


def no_such_name(owner: str, name: str) -> NoReturn:
    """Refuse a name that a package or an object lacks, with the remedy if one is known."""
    hint = _NAMES.get(name, "")
    if name.endswith("Loss"):
        hint = "Losses are in minigrad.losses, without the suffix: losses.CrossEntropy, losses.MSE."
    raise (_NoSuchName if hint else AttributeError)(f"{owner} has no attribute {name!r}. {hint}".strip())


class _Absent:
    """Stands in a class for an attribute that it lacks. A `__getattr__` would slow down the look-up of all others."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else no_such_name(owner.__name__, self.name)


def lacks(*names: str) -> Callable[[T], T]:
    """Make a class say what to write in place of these attributes. A subclass or an instance may still have them."""

    def mark(kind: T) -> T:
        for name in names:
            setattr(kind, name, _Absent(name))
        return kind

    return mark


def explain_arguments(kind: type) -> None:
    """Make a class's own constructor refuse arguments that it lacks with a MinigradError, and a remedy if known."""
    if "__init__" not in vars(kind):
        return
    constructor = vars(kind)["__init__"]

    @functools.wraps(constructor)
    def __init__(self: object, /, *args: Any, **kwargs: Any) -> None:
        try:
            constructor(self, *args, **kwargs)
        except TypeError as error:
            if error.__traceback__ is None or error.__traceback__.tb_next is not None:
                raise  # the call began, so its arguments fitted
            problem = str(error).partition("() ")[2] or str(error)
            raise InputTypeError(f"{type(self).__name__}() {problem}. {_remedy(problem)}".strip()) from None

    kind.__init__ = __init__  # type: ignore[misc]


def _remedy(problem: str) -> str:
    if "multiple values for argument 'lr'" in problem:  # Adam(parameters, lr=...)
        return _ARGUMENTS["params"]
    return next((hint for name, hint in _ARGUMENTS.items() if f"argument {name!r}" in problem), "")


def check_subclass(kind: Any, base: Any) -> None:
    """Keep a new subclass of Module from inheriting what no longer fits it."""
    # An inherited shortcut knows nothing of a new `backprop`, and would silently go round it.
    nearest = next(each for each in kind.__mro__ if {"backprop", "backprop_params"} & vars(each).keys())
    if "backprop_params" not in vars(nearest):
        kind.backprop_params = base.backprop_params
    if overrides_forward_alone(kind, base):  # only a warning, since it may mean to change nothing but inference
        warnings.warn(
            f"{kind.__name__} overrides `forward` alone, which training does not run. Write the `call` of an "
            "nn.Taped instead, or `traced_forward` and `backprop` too.",
            stacklevel=3,
        )
    explain_arguments(kind)


def overrides_forward_alone(kind: Any, base: Any) -> bool:
    """Whether a class infers by code of its own, but trains by that of the layer that it inherits from."""
    return (
        "forward" in vars(kind)
        and "traced_forward" not in vars(kind)
        and kind.traced_forward is not base.traced_forward
    )


def is_new_method(kind: type, name: str, base: type) -> bool:
    """Whether a class brings this method itself, or from a mixin that is no Module."""
    owner = next(each for each in kind.__mro__ if name in vars(each))
    method = vars(owner)[name]
    return (
        (owner is kind or not issubclass(owner, base)) and inspect.isfunction(method) and method is not vars(base)[name]
    )


def is_users(method: Callable[..., Any]) -> bool:
    """Whether a method was written outside the library."""
    return not str(getattr(method, "__module__", "")).startswith("minigrad.")


def checking_result(method: Callable[..., Any], name: str) -> Callable[..., Any]:
    """A user's method, made to refuse a result that its caller would unpack wrongly. The library's stay as they are."""
    if name not in _RESULT_CHECKS or not is_users(method):
        return method
    find_problem = _RESULT_CHECKS[name]

    @functools.wraps(method)
    def checked(self: object, /, *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        if problem := find_problem(self, result):
            raise layer_error(GradientError, self, problem)
        return result

    return checked


def _traced_forward_problem(module: object, result: Any) -> str | None:
    if _is_pair(result):  # an array of two rows would unpack as well
        return None
    return (
        f"returned {_described(result)} from `traced_forward`, which must return (y, trace). "
        "The trace is what `backprop` needs, as in `return y, x`. If it needs nothing, write `return y, None`."
    )


def _backprop_problem(module: object, result: Any) -> str | None:
    rule = "from `backprop`, which must return (dx, grads)"
    if not _is_pair(result):
        return f"returned {_described(result)} {rule}. Without parameters, write `return dx, {{}}`."
    dx, grads = result
    if isinstance(grads, Mapping):
        return None
    if isinstance(dx, Mapping) and (grads is not None or dx.keys() & vars(module).keys()):
        return f"returned (grads, dx) {rule}. Swap the two."
    if hasattr(grads, "shape"):
        return f'returned an array as `grads` {rule}. Put it in a dict, by attribute: {{"weight": dweight}}.'
    return None


def _backprop_params_problem(module: object, result: Any) -> str | None:
    if hasattr(result, "shape") or (isinstance(result, tuple) and result):
        return f"returned {_described(result)} from `backprop_params`, which must return the dict `grads` alone."
    return None


_RESULT_CHECKS = {
    "traced_forward": _traced_forward_problem,
    "backprop": _backprop_problem,
    "backprop_params": _backprop_params_problem,
}


def _is_pair(result: Any) -> bool:
    return isinstance(result, tuple | list) and len(result) == 2


def _described(result: Any) -> str:
    if isinstance(result, tuple | list):
        return f"a {type(result).__name__} of {len(result)}"
    return "nothing" if result is None else "one array" if hasattr(result, "shape") else f"a {type(result).__name__}"


def explain_error(error: Exception, members: Iterable[tuple[str, Any]]) -> None:
    """Add the layer's path to an error that leaves a module. If NumPy raised it, look for a reshaped parameter."""
    explain_mixed_devices(error)
    members = list(members)
    add_path(error, members)
    if type(error) is not ValueError:
        return
    for path, member in members:
        if (shape := vars(member).get("built_shape")) is not None and member.shape != shape:
            problem = (
                f"failed, and its {path!r} was built with shape {shape} but now has shape {member.shape}. "
                f"Assign an array of the first shape to its `.data`. The error was: {error}"
            )
            raise layer_error(ShapeError, members[0][1], problem) from error
