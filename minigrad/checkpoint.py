"""Saving and loading: a model, and with it the optimizer and the random stream, so that a run can resume."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from fnmatch import fnmatchcase
from math import prod
from typing import Any, TypeAlias

import numpy as np

from minigrad import random
from minigrad.backend.arrays import Array, to_numpy
from minigrad.core import state_dict
from minigrad.core.module import Module, walk
from minigrad.core.parameter import Owned
from minigrad.core.trees import join
from minigrad.errors import ConfigError, InputTypeError, StateError
from minigrad.optim.base import BaseOptimizer
from minigrad.records import files, foreign, safetensors_files
from minigrad.records.atomic import PathLike, as_path, atomic_file
from minigrad.records.deferred import Deferred
from minigrad.records.tags import Record, check_tag, count, field

Optimizers: TypeAlias = BaseOptimizer | Mapping[str, BaseOptimizer]  # a dict is keyed by the path of each child
Rename: TypeAlias = Mapping[str, str | None] | Callable[[str], str | None]
Transforms: TypeAlias = Mapping[str, Callable[[Array], Array]]

_MOST_CUT = 64  # an array of an npz is unpacked for a transform if it is at most so many times what the model needs
_PRECISIONS = {"half": np.float16, "full": np.float32, "double": np.float64}
_WEIGHTS_ONLY = {".safetensors": foreign.write_safetensors, ".npz": foreign.write_npz}
_STREAM, _STREAM_VERSION = "splitmix64", 1


def save(
    path: PathLike,
    model: Module,
    optimizer: Optimizers | None = None,
    precision: str | None = None,
    *,
    rename: Rename | None = None,
) -> None:
    """Write a model's parameters and buffers, and with an optimizer also its state and the random stream.

    The file is HDF5, unless its name ends in .safetensors or .npz; those hold a model alone. A failure or a kill
    leaves the previous file whole.

    precision   None keeps each dtype. "full" is float32 and "double" float64. "half" is float16 for the
                parameters only, since Adam's second moment or a small variance would round to 0.
    rename      from the model's paths to the file's names, as for `load`
    """
    writer = _WEIGHTS_ONLY.get(as_path(path).suffix.lower())
    if writer and optimizer is not None:
        raise ConfigError(f"{path} can hold weights only. To save the optimizer too, name the file *.h5.")
    sections = gather(model, optimizer, precision, rename)
    if writer:
        with atomic_file(path) as file:
            writer(file, sections["model"])
    else:
        files.write(path, sections)


def load(
    path: PathLike,
    model: Module,
    optimizer: Optimizers | None = None,
    strict: bool = True,
    rename: Rename | None = None,
    *,
    transform: Transforms | None = None,
) -> state_dict.LoadReport:
    """Load a file of `save`, or any safetensors or npz file. If anything is wrong, nothing changes.

    `path` may also be the .index.json of sharded safetensors, or a model's folder as the Hugging Face hub has it.
    The random stream is restored only if an optimizer is given.

    strict      False loads the paths that both sides have, and reports the `missing` and the `unused` ones
    rename      from the file's names to the model's paths: a function, or a dict of names and leading parts such as
                {"layer1": "body.0", "fc": None}. None leaves an array out.
    transform   functions for the arrays on their way in, by pattern of the model's paths: {"*.weight": np.transpose}
    """
    path = as_path(path)
    shapes = {name: member.shape for name, member in walk(_as_model(model)) if isinstance(member, Owned)}
    functions = _by_path(transform or {}, shapes)

    def is_wanted(name: str, shape: tuple[int, ...]) -> bool:
        new = _new_name(name, rename) or ""
        return shapes.get(new) == shape or (new in functions and prod(shape) <= _MOST_CUT * prod(shapes[new]))

    with ExitStack() as stack:
        if found := safetensors_files.find(path):
            contents = files.Contents(
                "safetensors", None, {"model": stack.enter_context(safetensors_files.opened(found))}
            )
        else:
            contents = files.read(path, is_wanted)
        with files.loading(path):
            weights = files.section(contents, "model")
            for name, array in weights.items():
                if function := functions.get(_new_name(name, rename) or ""):
                    if contents.format == "npz" and not is_wanted(name, array.shape):
                        raise StateError(f"{name} has shape {array.shape}, far more than the model needs.")
                    weights[name] = _transformed(name, array, function)
            return restore(contents, model, optimizer, strict, rename)


def gather(
    model: Module, optimizer: Optimizers | None = None, precision: str | None = None, rename: Rename | None = None
) -> dict[str, Record]:
    """The sections of a checkpoint. The Learner adds one of its own, and hands them to `files.write`."""
    if precision is not None and (not isinstance(precision, str) or precision not in _PRECISIONS):
        raise ConfigError(f"precision is None or one of {', '.join(map(repr, _PRECISIONS))}, not {precision!r}.")
    state_precision = None if precision == "half" else precision
    weights = {path: _cast(to_numpy(p.data), precision, path) for path, p in _as_model(model).parameters().items()}
    weights |= {path: _cast(to_numpy(b.data), state_precision, path) for path, b in model.buffers().items()}
    sections = {"model": _renamed(weights, rename)}
    for name, (child, each) in _with_modules(model, optimizer).items():
        each.check_model(child)
        record = _renamed_state(_cast(each.to_record(), state_precision, "optimizer"), name, rename)
        if isinstance(optimizer, Mapping):
            sections.setdefault("optimizers", {})[name] = record
        else:
            sections["optimizer"] = record
    if optimizer is not None:
        sections["random"] = {"kind": _STREAM, "version": _STREAM_VERSION} | random.get_state()._asdict()
    return sections


def restore(
    contents: files.Contents,
    model: Module,
    optimizer: Optimizers | None = None,
    strict: bool = True,
    rename: Rename | None = None,
) -> state_dict.LoadReport:
    """Check what `files.read` returned against the model and the optimizers, and only then change them."""
    weights = files.section(contents, "model")
    assignments, report = state_dict.match(walk(model), _renamed(weights, rename), strict)
    loads = []
    for name, (child, each) in _with_modules(model, optimizer).items():
        if isinstance(optimizer, Mapping):
            record = field(files.section(contents, "optimizers"), name, Mapping, "the optimizers")
        else:
            record = files.section(contents, "optimizer")
        known = None if strict else {path for path, _ in walk(child)}
        loads.append(each.prepare_load(_renamed_state(record, name, rename, known), child))
    stream = None if optimizer is None else _read_stream(files.section(contents, "random"))

    state_dict.assign(assignments)
    for finish in loads:
        finish()
    if stream is not None:
        random.set_state(stream)
    left_out = [name for name in weights if _new_name(name, rename) is None]
    return state_dict.LoadReport(report.missing, report.unused + left_out)


def _by_path(transform: Transforms, paths: Iterable[str]) -> dict[str, Callable[[Array], Array]]:
    if not isinstance(transform, Mapping) or not all(isinstance(p, str) and callable(f) for p, f in transform.items()):
        raise InputTypeError('`transform` is a dict of functions by pattern, such as {"*.weight": np.transpose}.')
    functions: dict[str, Callable[[Array], Array]] = {}
    for pattern, function in transform.items():
        matches = [path for path in paths if fnmatchcase(path, pattern)]
        if not matches:
            raise ConfigError(f"`transform` has the pattern {pattern!r}, which matches none of the model's paths.")
        for path in matches:
            if functions.setdefault(path, function) is not function:
                raise ConfigError(f"`transform` has two functions for {path!r}.")
    return functions


def _transformed(name: str, array: Any, function: Callable[[Array], Array]) -> Deferred:
    """The function runs now to show what it gives, and again at the end: to keep the results would take memory."""

    def read(rows: Any) -> Array:
        return to_numpy(function(array[...] if isinstance(array, Deferred) else np.array(array)))

    try:
        result = read(...)
    except (ValueError, TypeError, IndexError) as error:
        raise StateError(f"`transform` fails on {name}, of shape {np.shape(array)}: {error}") from error
    return Deferred(result.shape, result.dtype, read, in_blocks=False)


def _as_model(model: Any) -> Module:
    if not isinstance(model, Module):
        raise InputTypeError(f"Expected a module after the name of the file, but got a {type(model).__name__}.")
    return model


def _with_modules(model: Module, optimizer: Optimizers | None) -> dict[str, tuple[Module, BaseOptimizer]]:
    """Each optimizer with the module that it steps, by that module's path."""
    if optimizer is None:
        return {}
    # Reversed, so that a wrapper wins over its child, which has the same path.
    modules = {path: member for path, member in reversed(list(walk(model))) if isinstance(member, Module)}
    pairs = {}
    for name, each in optimizer.items() if isinstance(optimizer, Mapping) else [("", optimizer)]:
        if not isinstance(each, BaseOptimizer):
            raise InputTypeError(f"Expected an optimizer, or a dict of them by child, but got a {type(each).__name__}.")
        if name not in modules:
            raise ConfigError(f"There is an optimizer for {name!r}, but the model has no such child.")
        pairs[name] = modules[name], each
    return pairs


def _read_stream(record: Record) -> random.State:
    check_tag(record, _STREAM, _STREAM_VERSION, "the random stream")
    return random.State(count(record, "seed", "the random stream"), count(record, "draws", "the random stream"))


def _cast(tree: Any, precision: str | None, path: str) -> Any:
    """The tree with its floating-point arrays cast to a precision. Refuses a number that would overflow."""
    if precision is None:
        return tree
    if isinstance(tree, dict):
        branch = {name: _cast(item, precision, join(path, name)) for name, item in tree.items()}
        is_state = {"dtype", "state"} <= tree.keys()  # a parameter's record names the dtype that its state is in
        return branch | {"dtype": np.dtype(_PRECISIONS[precision]).name} if is_state else branch
    if isinstance(tree, list):
        return [_cast(item, precision, join(path, str(i))) for i, item in enumerate(tree)]
    if not isinstance(tree, np.ndarray) or tree.dtype.kind != "f":
        return tree
    with np.errstate(over="ignore", under="ignore"):
        rounded: Array = tree.astype(_PRECISIONS[precision], copy=False)
    overflowed = tree[np.isinf(rounded) & np.isfinite(tree)]
    if overflowed.size:
        raise StateError(
            f"{path} holds {overflowed[0]:g}, which would overflow in {precision} precision ({rounded.dtype}). "
            "Nothing was written: choose a higher precision."
        )
    return rounded


def _new_name(name: str, rename: Rename | None) -> str | None:
    if rename is None or callable(rename):
        return name if rename is None else rename(name)
    if not isinstance(rename, Mapping):
        raise InputTypeError(f"`rename` is a dict or a function, not a {type(rename).__name__}.")
    starts = {old.rstrip("."): new for old, new in rename.items()}
    fitting = [start for start in starts if not start or f"{name}.".startswith(f"{start}.")]
    if not fitting:
        return name
    start = max(fitting, key=len)
    new = starts[start]
    return None if new is None else join(new.rstrip("."), name.removeprefix(start).lstrip("."))


def _renamed(values: Mapping[str, Any], rename: Rename | None) -> dict[str, Any]:
    sources: dict[str, str] = {}
    for old in values:
        new = _new_name(old, rename)
        if new is not None and sources.setdefault(new, old) != old:
            raise StateError(f"`rename` gives both {sources[new]!r} and {old!r} the name {new!r}.")
    return {new: values[old] for new, old in sources.items()}


def _renamed_state(record: Record, child: str, rename: Rename | None, known: set[str] | None = None) -> Record:
    """An optimizer's record with its parameters renamed as the weights are, and only the `known` ones kept."""
    if not isinstance(record.get("parameters"), Mapping):
        return record
    if isinstance(record.get("average"), dict):
        record = record | {"average": _renamed_state(record["average"], child, rename, known)}
    renamed = _renamed({join(child, path): item for path, item in record["parameters"].items()}, rename)
    parameters = {path.removeprefix(f"{child}.") if child else path: item for path, item in renamed.items()}
    return record | {"parameters": {path: item for path, item in parameters.items() if known is None or path in known}}
