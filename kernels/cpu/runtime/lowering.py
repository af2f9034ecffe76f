"""From a Python function to LLVM's instructions: the half of the work that Numba does.

Left to itself, Numba optimises every function that it meets and makes machine code of it, and then does both again for
each caller. Here it only infers types and emits instructions, and LLVM sees each kernel once, with its helpers in it.
"""

import contextlib
import functools
import gc
import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba import _dynfunc, types
from numba.core import compiler, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.types.functions import BaseFunction
from numba.extending import intrinsic

from .pointers import BYTES, argument_types

# Numba's `print` wants an environment to be there, and reads nothing from it.
ENVIRONMENT_SYMBOL, ENVIRONMENT = "minigrad_environment", _dynfunc.Environment({})

_call_types: dict[Any, Any] = {}


def inline(function: Callable[..., Any]) -> Any:
    """A small function for kernels to call. Its code is copied into each of them."""
    parameters = inspect.signature(function)

    def typer(context: Any, *args: Any, **kwargs: Any) -> Any:
        bound = parameters.bind(*args, **kwargs)
        bound.apply_defaults()
        kinds = tuple(each if isinstance(each, types.Type) else context.resolve_value_type(each) for each in bound.args)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            context.add_linking_libs([lowered.library])
            return context.call_internal(builder, lowered.fndesc, lowered.signature, values)

        lowered = _lower(function, kinds)
        return lowered.signature, generate

    first = inspect.Parameter("context", inspect.Parameter.POSITIONAL_ONLY)
    typer.__signature__ = parameters.replace(parameters=[first, *parameters.parameters.values()])  # type: ignore[attr-defined]
    typer.__name__ = function.__name__
    return intrinsic(typer)


class Module:
    """An LLVM module that is being written: C functions that call Python ones."""

    def __init__(self, name: str) -> None:
        self.context = cpu_target.target_context
        self.library = _Library(self.context.codegen(), name)
        self.instructions = self.library.create_ir_module(name)

    def define(self, name: str, result: Any, *arguments: Any) -> Any:
        """A builder at the start of a new function."""
        return ir.IRBuilder(
            ir.Function(self.instructions, ir.FunctionType(result, arguments), name).append_basic_block()
        )

    def call(self, builder: Any, function: Callable[..., None], values: Sequence[Any]) -> None:
        """Emit a call of a Python function, whose annotations give the types."""
        lowered = _lower(function, tuple(argument_types(function)))
        self.library.add_linking_library(lowered.library)
        self.context.call_internal_no_propagate(builder, lowered.fndesc, lowered.signature, values)

    def define_for_python(self, name: str, kinds: Sequence[Any], emit: Callable[..., None]) -> None:
        """A function in CPython's convention: it unpacks its arguments, and runs `emit`'s code without the GIL."""
        self.context.refresh()
        builder = self.define(name, BYTES, BYTES, BYTES)
        python = self.context.get_python_api(builder)
        unpacked = python.to_native_value(types.Tuple(kinds), builder.function.args[1])
        with builder.if_then(unpacked.is_error, likely=False):
            builder.ret(BYTES(None))
        thread = python.save_thread()
        emit(builder, *(builder.extract_value(unpacked.value, i) for i in range(len(kinds))))
        python.restore_thread(thread)
        builder.ret(python.make_none())

    def finish(self) -> tuple[Any, bool]:
        """The module with all that it calls, not yet optimised, and whether it holds addresses of this process."""
        self.library.add_ir_module(self.instructions)
        self.library.finalize()
        linked = self.library.get_function(self.instructions.functions[0].name).module
        return linked, any(value.name.startswith("numba.dynamic.globals") for value in linked.global_variables)


@functools.cache
def _lower(function: Callable[..., Any], kinds: tuple[Any, ...]) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
    flags.nrt, flags.boundscheck, flags.error_model = False, False, "numpy"  # kernels allocate and raise nothing
    context = cpu_target.target_context
    library = _Library(context.codegen(), function.__name__)
    return compiler.compile_extra(context.typing_context, context, function, kinds, None, flags, {}, library, _Pipeline)


@contextlib.contextmanager
def quickly() -> Iterator[None]:
    """Spare Numba two searches for the length of a block, in which the caller holds Numba's lock.

    For each `a + b` it tries dozens of definitions, though a kernel has few kinds of sum, so the answers are kept. And
    it makes objects by the million and keeps most of them, so Python's garbage collector would go through them in vain.
    """
    search, collecting = BaseFunction.get_call_type, gc.isenabled()

    def remembered(function: Any, context: Any, args: Any, kwargs: Any) -> Any:
        if kwargs or getattr(function.typing_key, "__module__", None) != operator.add.__module__:
            return search(function, context, args, kwargs)
        if (key := (function, context, *args)) not in _call_types:
            _call_types[key] = search(function, context, args, kwargs)
        return _call_types[key]

    BaseFunction.get_call_type = remembered
    gc.disable()
    try:
        yield
    finally:
        BaseFunction.get_call_type = search
        if collecting:
            gc.enable()


class _Pipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        needless = [typed_passes.NopythonRewrites]  # it fuses expressions of arrays, which kernels do not have
        if not any(map(inspect.iscode, self.state.func_id.code.co_consts)):
            needless.append(untyped_passes.InlineClosureLikes)
        pipeline.passes = [each for each in pipeline.passes if each[0] not in needless]
        return [pipeline]


class _Library(JITCodeLibrary):
    """Numba's holder of instructions, which here only links them."""

    def add_ir_module(self, module: Any) -> None:
        for value in list(module.global_values):
            if "NumbaEnv" in value.name:
                shared = module.globals.get(ENVIRONMENT_SYMBOL) or ir.GlobalVariable(
                    module, ir.IntType(8), ENVIRONMENT_SYMBOL
                )
                value.linkage, value.initializer = "internal", shared
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
